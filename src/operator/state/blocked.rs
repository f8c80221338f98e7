//! The workloads that want more than they have, and the series of those that a quota blocks.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::chains::Labels;
use crate::{
    cache::{Cache, Changes, Entry, JointReach, Mode, Namespaces, Query, Scope, View},
    connection::ResourceName,
    operator::{
        blocked::{Constraint, Need, Surroundings, Wish, workload_resources},
        rules::Rule,
    },
    owners::Resolver,
    quota::{Accountant, Limits, shared::SharedCensus},
};

/// Keeps those few workloads apart, so that a scrape decodes no other.
pub(super) struct Wanting {
    limit_ranges: View,
    /// By UID. Nothing else is locked while it is.
    workloads: Arc<Mutex<HashMap<String, Entry>>>,
    _listener: AbortOnDropHandle<()>,
}

/// What can block a workload in one cluster.
pub(super) struct Quotas<'a> {
    pub accountant: &'a Accountant,
    pub rules: &'a [Arc<Rule>],
    /// The SharedQuotas that deny.
    pub shared: Vec<(&'a Limits, &'a SharedCensus)>,
}

impl Wanting {
    pub fn new(cache: &Cache, reach: &JointReach) -> Self {
        let follow = |resource| {
            let nowhere = Scope::namespaces(Namespaces::none()).mode(Mode::Full);
            let view = cache.follow_resource(resource, nowhere);
            reach.lead(&view);
            view
        };
        let views = workload_resources().map(follow);
        let workloads = Arc::default();
        let changes = views.each_ref().map(View::changes);
        let listener = tokio::spawn(listen(views, changes, Arc::clone(&workloads)));
        Self {
            limit_ranges: follow(ResourceName::new("", "limitranges")),
            workloads,
            _listener: AbortOnDropHandle::new(listener),
        }
    }

    /// Each as its namespace, its top-level workload and the key. `is_spared` is about SharedQuotas.
    pub fn blocked(
        &self,
        quotas: &Quotas<'_>,
        resolver: &Resolver,
        is_spared: impl Fn(&str) -> bool,
    ) -> BTreeSet<(String, Labels, String)> {
        let mut by_namespace = BTreeMap::<String, Vec<Entry>>::new();
        for workload in self.workloads.lock().values() {
            let own = by_namespace.entry(workload.namespace().into()).or_default();
            own.push(workload.clone());
        }
        let mut blocked = BTreeSet::new();
        for (namespace, workloads) in by_namespace {
            let mut shared = quotas.shared.clone();
            shared.retain(|(_, census)| {
                census.namespaces.contains_key(&namespace) && !is_spared(&namespace)
            });
            for (workload, key) in self.blocked_in(&namespace, &workloads, quotas, &shared) {
                let top = Labels::from(&resolver.resolve_cached(&workload).workload);
                blocked.insert((namespace.clone(), top, key));
            }
        }
        blocked
    }

    fn blocked_in(
        &self,
        namespace: &str,
        workloads: &[Entry],
        quotas: &Quotas<'_>,
        shared: &[(&Limits, &SharedCensus)],
    ) -> Vec<(Entry, String)> {
        let own = quotas.accountant.limits(namespace);
        let all = own
            .iter()
            .map(|limits| &**limits)
            .chain(shared.iter().map(|(limits, _)| *limits));
        let keys = Vec::from_iter(all.flat_map(|limits| limits.hard.keys().map(String::as_str)));
        if keys.is_empty() {
            return Vec::new();
        }
        let keys = keys.into_iter().chain(Surroundings::KEYS);
        let census = quotas.accountant.census_so_far(namespace, keys);
        let limit_ranges = self.limit_ranges.entries(&Query::namespace(namespace));
        let around = Surroundings::new(&census, limit_ranges.ok());
        let registry = quotas.accountant.registry();

        let own = own.iter().map(|limits| (&**limits, &census, false));
        let shared = shared
            .iter()
            .map(|(limits, census)| (*limits, &census.whole, true));
        let constraints = Vec::from_iter(own.chain(shared));
        let mut blocked = Vec::new();
        for wish in workloads.iter().filter_map(Wish::of) {
            let need = Need::of(&wish, &around, &registry);
            for &(limits, census, is_shared) in &constraints {
                let constraint = Constraint {
                    limits,
                    is_shared,
                    actual: &|key| census.amount(limits, key),
                };
                for finding in need.findings(&constraint, quotas.rules) {
                    blocked.push((wish.workload.clone(), finding.key));
                }
            }
        }
        blocked
    }
}

async fn listen(
    _held: [View; 6],
    changes: [Changes; 6],
    workloads: Arc<Mutex<HashMap<String, Entry>>>,
) {
    let mut changes = stream::select_all(changes);
    while let Some(change) = changes.next().await {
        let workload = change.entry();
        if !change.is_removal() && Wish::of(workload).is_some() {
            workloads
                .lock()
                .insert(workload.uid().into(), workload.clone());
        } else {
            workloads.lock().remove(workload.uid());
        }
    }
}
