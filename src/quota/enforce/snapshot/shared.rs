//! Takes the snapshot of a SharedQuota. Each key of each namespace is counted from the cache if that is
//! new enough there, and else from the server.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use tokio::time::{Instant, timeout_at};

use super::usage::{CATCH_UP, Source, UsageSnapshot};
use crate::{
    cache::{self, Entry, Query, State, View},
    quota::{
        census::Census,
        enforce::reservations::Reservations,
        evaluators::Registry,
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
    /// The keys that anything counts, with the views of their evaluators. The server would know no
    /// more about the others.
    counted: Vec<(&'a str, Vec<View>)>,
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
            let (census, missing) = match in_doubt.contains(name) {
                true => (Census::default(), keys.to_vec()),
                false => count.cached(name).await,
            };
            if missing.is_empty() {
                namespaces.insert(name.clone(), census);
            } else {
                uncached.push(count.complete(member, census, missing));
            }
        }
        let mut read_live = BTreeSet::new();
        let mut reads = stream::iter(uncached).buffer_unordered(LIVE_READS_AT_ONCE);
        while let Some((name, census)) = reads.next().await {
            if in_doubt.contains(&name) && count.is_answered(&census) {
                read_live.insert(name.clone());
            }
            namespaces.insert(name, census);
        }

        let versions = members
            .iter()
            .map(|(name, member)| (name.clone(), member.resource_version()));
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
        let mut counted = Vec::new();
        for key in keys {
            let evaluators = registry.for_key(key);
            if !evaluators.is_empty() {
                let views = evaluators
                    .iter()
                    .filter_map(|evaluator| table.counter.view(evaluator));
                counted.push((*key, views.collect()));
            }
        }
        Self {
            table,
            registry,
            reservations,
            keys,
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

    /// What the cache says of a namespace, and the keys that the server has to be asked for instead.
    /// One that RBAC forbids stays unknown, as asking in every namespace would hold up the others.
    async fn cached(&self, namespace: &str) -> (Census, Vec<&'a str>) {
        let mut missing = BTreeSet::new();
        let mut forbidden = Vec::new();
        for (key, views) in &self.counted {
            for view in views {
                if let Err(error @ cache::Error::Forbidden { .. }) = view.entry(namespace, "") {
                    forbidden.push((*key, error));
                } else if !self.is_current(view, namespace).await {
                    missing.insert(*key);
                }
            }
        }
        let counter = &self.table.counter;
        let mut census = counter
            .census_in_turn(&self.registry, namespace, self.keys)
            .await;
        let counted = self.counted.iter().map(|(key, _)| *key);
        missing.extend(counted.filter(|key| census.charges(key).is_err()));
        for (key, error) in forbidden {
            missing.remove(key);
            census.set_unknown(key, error);
        }
        (census, Vec::from_iter(missing))
    }

    async fn complete(
        &self,
        member: &Entry,
        mut census: Census,
        missing: Vec<&str>,
    ) -> (String, Census) {
        census.extend(
            self.table
                .live_census(&self.registry, member, &missing)
                .await,
        );
        (member.name().into(), census)
    }

    fn is_answered(&self, census: &Census) -> bool {
        self.counted
            .iter()
            .all(|(key, _)| census.charges(key).is_ok())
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
