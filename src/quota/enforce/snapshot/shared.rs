//! Takes the snapshot of a SharedQuota. Each namespace is counted from the cache if that is new
//! enough there, and else from the server.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use futures::{StreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use tokio::time::{Instant, timeout_at};

use super::usage::{CATCH_UP, Source, UsageSnapshot};
use crate::{
    cache::{self, Entry, Query, State, View},
    quota::{
        census::Census,
        enforce::reservations::Reservations,
        evaluators::{EvaluatorId, Registry},
        shared::{SharedCensus, SharedTable},
    },
};

const LIVE_READS_AT_ONCE: usize = 16;

/// One count of a SharedQuota's namespaces.
struct Count<'a> {
    table: &'a SharedTable,
    registry: Registry,
    reservations: &'a Reservations,
    keys: &'a [&'a str],
    /// Those of the keys' evaluators.
    views: Vec<View>,
    /// The keys that anything counts. The server would know no more about the others.
    counted: Vec<&'a str>,
    /// No view is waited for after this.
    patience: Instant,
}

impl UsageSnapshot {
    /// `asking` has the Namespace objects of the batch's requests. They are counted even if the cache
    /// has not seen them join. It fails if the namespaces cannot be listed.
    pub async fn of_shared(
        table: &SharedTable,
        name: &str,
        asking: Vec<Entry>,
        reservations: &Reservations,
        keys: &[&str],
    ) -> Result<Self, cache::Error> {
        let began = Timestamp::now();
        let count = Count::new(table, reservations, keys);
        let mut members = count.members(name).await?;
        for namespace in asking {
            members.entry(namespace.name().into()).or_insert(namespace);
        }

        // Only the server can tell that a write never landed.
        let expired = reservations
            .open
            .iter()
            .filter(|open| open.is_expired(began));
        let in_doubt = BTreeSet::from_iter(expired.map(|open| &open.namespace));
        let mut namespaces = BTreeMap::new();
        let mut uncached = Vec::new();
        for (name, member) in &members {
            if !in_doubt.contains(name)
                && let Some(census) = count.cached(name).await
            {
                namespaces.insert(name.clone(), census);
            } else {
                uncached.push(member.clone());
            }
        }
        let mut read_live = BTreeSet::new();
        let reads = stream::iter(uncached).map(|member| count.live(member));
        let mut reads = reads.buffer_unordered(LIVE_READS_AT_ONCE);
        while let Some((name, census)) = reads.next().await {
            if count.is_answered(&census) {
                read_live.insert(name.clone());
            }
            namespaces.insert(name, census);
        }

        let versions = members
            .into_iter()
            .map(|(name, member)| (name, member.resource_version()));
        let source = Source::Namespaces {
            members: versions.collect(),
            read_live,
            began,
        };
        let registry = count.registry.clone();
        let keys = Vec::from_iter(keys.iter().map(ToString::to_string));
        let open = reservations.open.clone();
        let look = move || {
            let keys = Vec::from_iter(keys.iter().map(String::as_str));
            let census = SharedCensus::new(&registry, &keys, namespaces);
            Self::of_members(census, source, &registry, &keys, &open)
        };
        let workers = table.counter.workers();
        Ok(workers.run(&format!("shared.{name}"), look).await)
    }
}

impl<'a> Count<'a> {
    fn new(table: &'a SharedTable, reservations: &'a Reservations, keys: &'a [&'a str]) -> Self {
        let registry = table.counter.registry();
        let mut views = HashMap::new();
        let mut counted = Vec::new();
        for key in keys {
            let evaluators = registry.for_key(key);
            if !evaluators.is_empty() {
                counted.push(*key);
            }
            for evaluator in evaluators {
                views.insert(EvaluatorId::of(&evaluator), table.counter.view(&evaluator));
            }
        }
        Self {
            table,
            registry,
            reservations,
            keys,
            views: views.into_values().flatten().collect(),
            counted,
            patience: Instant::now() + CATCH_UP,
        }
    }

    /// By name, the Namespace objects that a SharedQuota selects. They include each one in which
    /// another replica has settled a reservation.
    async fn members(&self, name: &str) -> Result<BTreeMap<String, Entry>, cache::Error> {
        let Some(shared) = self.table.get(name) else {
            return Ok(BTreeMap::new());
        };
        let view = self.table.namespaces();
        let all = match self.is_current(&view, "").await {
            true => view.entries(&Query::all())?,
            false => view.live().read(&Query::all()).await?,
        };
        let members = all
            .into_iter()
            .filter(|namespace| shared.selects(namespace));
        Ok(members
            .map(|member| (member.name().into(), member))
            .collect())
    }

    /// `None` if the cache cannot answer for a namespace.
    async fn cached(&self, namespace: &str) -> Option<Census> {
        for view in &self.views {
            if !self.is_current(view, namespace).await {
                return None;
            }
        }
        let counter = &self.table.counter;
        let census = counter.census_in_turn(&self.registry, namespace, self.keys);
        Some(census.await).filter(|census| self.is_answered(census))
    }

    async fn live(&self, member: Entry) -> (String, Census) {
        let census = self.table.live_census(&self.registry, &member, self.keys);
        (member.name().into(), census.await)
    }

    fn is_answered(&self, census: &Census) -> bool {
        self.counted.iter().all(|key| census.charges(key).is_ok())
    }

    /// Whether a view is confirmed in a namespace, and reaches its mark there in good time.
    async fn is_current(&self, view: &View, namespace: &str) -> bool {
        let mark = self.reservations.mark(view.resource().as_str(), namespace);
        if !view.is_confirmed(namespace) {
            // A resource that is not served has no objects, unless another replica has seen one.
            return mark.is_none() && view.status().state == State::NotFound;
        }
        match mark {
            Some(mark) => timeout_at(self.patience, view.reached(namespace, mark))
                .await
                .is_ok(),
            None => true,
        }
    }
}
