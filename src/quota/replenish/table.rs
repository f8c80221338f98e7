//! The state of every quota. It takes in the changes of quotas and of counted objects, and asks
//! for the recounts that they make necessary.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::{StreamExt, channel::mpsc};
use k8s_openapi::{api::core::v1::ResourceQuota, jiff::Timestamp};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::state::{NamespaceState, QuotaState};
use crate::{
    cache::{Change, Changes},
    connection::Connection,
    controller::Key,
    quota::{
        census::{KeysByNamespace, Observer, UsageChange, share_with_neighbour},
        evaluators::Evaluator,
        values::{Limits, PackedLimits, Usage},
    },
};

/// How far an API server's clock may be ahead of ours, beyond the lead that its replies show.
const CLOCK_SKEW: Duration = Duration::from_secs(1);

/// In the controller's queue, this name stands for all quotas of a namespace. No object can have it.
pub(super) const WHOLE_NAMESPACE: &str = "*";

/// The quotas of one cluster. Each state has seen every version of its quota in order, or knows of
/// the gap, and each change of a quota is followed by a recount of it.
///
/// Nothing else of ours is locked while `contents` is held.
pub(in crate::quota) struct QuotaTable {
    connection: Connection,
    contents: Mutex<Contents>,
    turns: mpsc::UnboundedSender<Key>,
    needs_changed: Arc<Notify>,
}

#[derive(Default)]
struct Contents {
    /// None is without a quota.
    namespaces: BTreeMap<String, NamespaceState>,
    /// The keys of `namespaces`, but for those in `rekeyed`.
    keys: Arc<KeysByNamespace>,
    rekeyed: BTreeSet<String>,
}

impl Contents {
    fn quotas_in(&self, namespace: &str) -> impl Iterator<Item = &QuotaState> {
        let in_namespace = self.namespaces.get(namespace).into_iter();
        in_namespace.flat_map(|in_namespace| in_namespace.quotas.values().map(|quota| &**quota))
    }
}

impl QuotaTable {
    /// The namespaces with quotas to recount are sent to `turns`. `needs_changed` is told when a
    /// quota comes, goes or changes its keys or scopes, and when keys get other evaluators.
    pub fn new(
        connection: Connection,
        turns: mpsc::UnboundedSender<Key>,
        needs_changed: Arc<Notify>,
    ) -> Self {
        Self {
            connection,
            contents: Mutex::default(),
            turns,
            needs_changed,
        }
    }

    /// Keeps the table equal to a view of quotas.
    pub async fn listen(self: Arc<Self>, mut changes: Changes<ResourceQuota>) {
        let mut merged = 0;
        while let Some(change) = changes.next().await {
            // A merged change may hide a rise. The gap is noted first, so that no proposal sees the
            // new version without it.
            let merged_now = changes.merged();
            if merged_now != merged {
                merged = merged_now;
                self.note_gap();
            }
            self.apply(&change);
        }
    }

    /// The quotas of a namespace.
    pub fn limits_in(&self, namespace: &str) -> Vec<Arc<Limits>> {
        let contents = self.contents.lock();
        let quotas = contents.quotas_in(namespace);
        quotas.map(QuotaState::limits).collect()
    }

    /// It costs only the namespaces whose keys have changed since the last call, unless the answer
    /// to that is still held.
    pub fn keys_by_namespace(&self) -> Arc<KeysByNamespace> {
        let mut contents = self.contents.lock();
        for namespace in std::mem::take(&mut contents.rekeyed) {
            let named: BTreeSet<String> = contents
                .quotas_in(&namespace)
                .flat_map(|state| state.packed_limits().keys().map(String::from))
                .collect();
            let keys = Arc::make_mut(&mut contents.keys);
            if named.is_empty() {
                keys.remove(&namespace);
            } else {
                let named = share_with_neighbour(keys, &namespace, named);
                keys.insert(namespace, named);
            }
        }
        contents.keys.clone()
    }

    /// The namespaces whose quotas name one of an evaluator's keys.
    pub fn namespaces_of(&self, evaluator: &dyn Evaluator) -> Vec<String> {
        self.keys_by_namespace()
            .iter()
            .filter(|(_, keys)| keys.iter().any(|key| evaluator.counts(key)))
            .map(|(namespace, _)| namespace.clone())
            .collect()
    }

    /// How often this process has corrected a key of a quota.
    pub fn replenishments(&self, quota: &Limits, key: &str) -> u64 {
        self.with_state(quota, |state| state.replenishments(key))
            .unwrap_or(0)
    }

    pub fn recount_all(&self) {
        self.recount_where(|_| true);
    }

    /// Recounts a quota if a mode or a grace period can make a difference to it.
    pub fn recount_unless_settled(&self, quota: &Key) {
        let is_settled = |in_namespace: &mut NamespaceState| {
            let state = in_namespace.quotas.get(&quota.name);
            state.is_some_and(|state| state.is_settled())
        };
        if self.with_namespace(&quota.namespace, is_settled) == Some(false) {
            self.recount(quota);
        }
    }

    /// Recounts the quotas that name such a key.
    pub fn recount_keys(&self, is_affected: impl Fn(&str) -> bool) {
        self.recount_where(|state| state.packed_limits().keys().any(&is_affected));
    }

    /// Recounts the quotas that a view was not ready for.
    pub fn recount_awaiting_views(&self) {
        self.recount_where(QuotaState::awaits_views);
    }

    pub(super) fn recount(&self, quota: &Key) {
        let now = Instant::now();
        let ask = |in_namespace: &mut NamespaceState| in_namespace.ask_for(&quota.name, now);
        if self.with_namespace(&quota.namespace, ask) == Some(true) {
            self.queue(&quota.namespace);
        }
    }

    /// Has the controller come to a namespace.
    pub(super) fn queue(&self, namespace: &str) {
        // It fails only when the controller is gone, and then nobody would count.
        let _ = self
            .turns
            .unbounded_send(Key::new(namespace, WHOLE_NAMESPACE));
    }

    /// Runs `access` under the lock. `None` if the namespace has no quota.
    pub(super) fn with_namespace<T>(
        &self,
        namespace: &str,
        access: impl FnOnce(&mut NamespaceState) -> T,
    ) -> Option<T> {
        let mut contents = self.contents.lock();
        contents.namespaces.get_mut(namespace).map(access)
    }

    /// Runs `access` under the lock, on whatever version the quota has now. `None` if it is gone.
    pub(super) fn with_state<T>(
        &self,
        quota: &Limits,
        access: impl FnOnce(&mut QuotaState) -> T,
    ) -> Option<T> {
        self.with_namespace(&quota.namespace, |in_namespace| {
            in_namespace
                .quotas
                .get_mut(&quota.name)
                .map(|state| access(state))
        })?
    }

    fn apply(&self, change: &Change<ResourceQuota>) {
        let entry = change.entry();
        if change.is_removal() {
            return self.remove(entry.namespace(), entry.name());
        }
        let limits = match entry.decode::<ResourceQuota>() {
            Ok(quota) => Limits::from(&quota),
            Err(error) => {
                tracing::warn!(%error, "leaving a quota alone");
                return self.remove(entry.namespace(), entry.name());
            }
        };
        let namespace = entry.namespace();
        let now = Instant::now();

        let mut contents = self.contents.lock();
        let in_namespace = contents.namespaces.entry(namespace.into()).or_default();
        let mut has_new_needs = true;
        if let Some(state) = in_namespace.quotas.get_mut(entry.name()) {
            let before = state.packed_limits();
            has_new_needs =
                !before.keys().eq(limits.hard.keys()) || before.scopes() != limits.scopes;
            state.update(entry.clone(), limits, now);
        } else {
            let state = QuotaState::new(entry.clone(), limits, now);
            in_namespace
                .quotas
                .insert(entry.name().into(), state.into());
        }
        if in_namespace.ask_for(entry.name(), now) {
            self.queue(namespace);
        }
        if has_new_needs {
            contents.rekeyed.insert(namespace.into());
            self.needs_changed.notify_one();
        }
    }

    fn remove(&self, namespace: &str, name: &str) {
        let mut contents = self.contents.lock();
        let Some(in_namespace) = contents.namespaces.get_mut(namespace) else {
            return;
        };
        in_namespace.quotas.remove(name);
        if in_namespace.quotas.is_empty() {
            contents.namespaces.remove(namespace);
        }
        contents.rekeyed.insert(namespace.into());
        self.needs_changed.notify_one();
    }

    fn note_gap(&self) {
        let now = Instant::now();
        let mut contents = self.contents.lock();
        for in_namespace in contents.namespaces.values_mut() {
            for state in in_namespace.each_quota() {
                state.note_gap(now);
            }
        }
    }

    fn recount_where(&self, is_wanted: impl Fn(&QuotaState) -> bool) {
        let now = Instant::now();
        let mut contents = self.contents.lock();
        for (namespace, in_namespace) in &mut contents.namespaces {
            if in_namespace.ask(now, |state| is_wanted(state)) {
                self.queue(namespace);
            }
        }
    }

    /// The objects among these changes that may end the flight of a charge.
    fn arrivals<'a>(&self, changes: &'a [UsageChange<'a>]) -> Vec<Arrival<'a>> {
        let mut arrivals = Vec::new();
        for change in changes {
            // An object that has been edited since may not have been charged what it uses now.
            if let UsageChange::Added {
                object,
                usage: Some(usage),
            } = change
                && object.generation() <= 1
                && let Some(created) = self.earliest_creation(object.created())
            {
                arrivals.push(Arrival {
                    uid: object.uid(),
                    created,
                    usage,
                });
            }
        }
        arrivals
    }

    /// The earliest time on our clock at which an object with this creationTimestamp was created.
    fn earliest_creation(&self, created: Timestamp) -> Option<Instant> {
        let now = Instant::now();
        let latest_server_time = SystemTime::now() + CLOCK_SKEW + self.connection.clock_lead();
        // One that lies in the future shows a clock further ahead than allowed for, and earns no credit.
        let greatest_age = latest_server_time.duration_since(created.into()).ok()?;
        now.checked_sub(greatest_age)
    }
}

struct Arrival<'a> {
    uid: &'a str,
    created: Instant,
    usage: &'a Usage,
}

impl Observer for QuotaTable {
    fn wants(&self, namespace: &str, evaluator: &dyn Evaluator) -> bool {
        let contents = self.contents.lock();
        contents
            .quotas_in(namespace)
            .any(|state| counts_in(evaluator, state))
    }

    /// Recounts the quotas for which the changes make a difference.
    fn usage_changed(
        &self,
        namespace: &str,
        evaluator: &dyn Evaluator,
        changes: &[UsageChange<'_>],
    ) {
        let arrivals = self.arrivals(changes);
        let take_in = |state: &mut QuotaState| {
            if !counts_in(evaluator, state) {
                return false;
            }
            for arrival in &arrivals {
                if state.packed_limits().covers(arrival.usage) {
                    state.note_created(arrival.uid, arrival.created, arrival.usage);
                }
            }
            changes
                .iter()
                .any(|change| matters_to(state.packed_limits(), change))
        };
        let now = Instant::now();
        let ask = |in_namespace: &mut NamespaceState| in_namespace.ask(now, take_in);
        if self.with_namespace(namespace, ask) == Some(true) {
            self.queue(namespace);
        }
    }

    fn keys_changed(&self, is_affected: &dyn Fn(&str) -> bool) {
        self.recount_keys(is_affected);
    }

    fn evaluators_changed(&self) {
        self.needs_changed.notify_one();
    }
}

fn counts_in(evaluator: &dyn Evaluator, state: &QuotaState) -> bool {
    state
        .packed_limits()
        .keys()
        .any(|key| evaluator.counts(key))
}

fn matters_to(quota: &PackedLimits, change: &UsageChange<'_>) -> bool {
    match change {
        UsageChange::Updated {
            old: Some(old),
            new: Some(new),
        } => !is_same_for(quota, old, new),
        _ => true,
    }
}

fn is_same_for(quota: &PackedLimits, old: &Usage, new: &Usage) -> bool {
    match (quota.covers(old), quota.covers(new)) {
        (true, true) => {
            old.changes_at == new.changes_at
                && old.claim_link == new.claim_link
                && quota.keys().all(|key| old.agrees_on(new, key))
        }
        (false, false) => true,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        cache::Query,
        quota::{evaluators::Registry, replenish::state::Ended},
        testing::Memory,
    };

    struct Scene {
        memory: Memory,
        table: QuotaTable,
        turns: mpsc::UnboundedReceiver<Key>,
        version: u64,
    }

    impl Scene {
        fn new() -> Self {
            let memory = Memory::new();
            let (sender, turns) = mpsc::unbounded();
            let connection = memory.cluster().connection().clone();
            Self {
                table: QuotaTable::new(connection, sender, Arc::default()),
                memory,
                turns,
                version: 0,
            }
        }

        fn put(&mut self, name: &str, spec: &str) {
            self.version += 1;
            let version = self.version;
            let yaml = format!(
                "metadata: {{namespace: team, name: {name}, resourceVersion: '{version}'}}\nspec: {spec}"
            );
            let quota: ResourceQuota = serde_saphyr::from_str(&yaml).unwrap();
            let entries = self.memory.view(&[quota]).entries(&Query::all()).unwrap();
            self.table.apply(&Change::Added(entries[0].clone()));
        }

        /// The quotas in a turn that leaves nothing to do.
        fn turn(&self) -> Vec<String> {
            let now = Instant::now();
            let quotas = self
                .table
                .with_namespace("team", |state| state.begin_turn(now));
            let mut names = Vec::new();
            for quota in quotas.unwrap() {
                let ended = Ended::Done { again_at: None };
                self.table
                    .with_state(&quota, |state| state.end_look(ended, now));
                names.push(quota.name.clone());
            }
            names
        }

        fn keys(&self) -> Vec<String> {
            let keys = self.table.keys_by_namespace();
            let named = keys.iter().flat_map(|(namespace, keys)| {
                keys.iter().map(move |key| format!("{namespace}: {key}"))
            });
            named.collect()
        }

        fn pod_changes(&self, change: UsageChange<'_>) {
            let pods = Registry::builtin(34).builtin.pods;
            self.table.usage_changed("team", &*pods, &[change]);
        }
    }

    fn cpus(count: i64) -> Option<Arc<Usage>> {
        let mut usage = Usage::default();
        usage.add("pods", 1);
        usage.add("cpu", count);
        Some(usage.into())
    }

    #[tokio::test]
    async fn a_change_recounts_only_the_quotas_that_it_makes_a_difference_to() {
        let mut scene = Scene::new();
        scene.put("cpu", "{hard: {cpu: '9'}}");
        scene.put("pods", "{hard: {pods: '9'}}");
        scene.put("scoped", "{hard: {cpu: '9'}, scopes: [Terminating]}");
        scene.put("secrets", "{hard: {secrets: '9'}}");
        assert_eq!(scene.turn().len(), 4);

        scene.pod_changes(UsageChange::Updated {
            old: cpus(1),
            new: cpus(2),
        });
        assert_eq!(scene.turn(), ["cpu"]);
        scene.pod_changes(UsageChange::Removed);
        assert_eq!(scene.turn(), ["cpu", "pods", "scoped"]);
    }

    #[tokio::test]
    async fn many_changes_of_many_quotas_ask_for_one_turn() {
        let mut scene = Scene::new();
        for name in 0..20 {
            scene.put(&format!("q{name}"), "{hard: {pods: '9'}}");
            scene.pod_changes(UsageChange::Removed);
        }
        scene.table.recount_all();
        drop(scene.table);
        assert_eq!(
            scene.turns.collect::<Vec<_>>().await,
            [Key::new("team", "*")]
        );
    }

    #[tokio::test]
    async fn the_keys_in_use_follow_the_quotas() {
        let mut scene = Scene::new();
        scene.put("a", "{hard: {cpu: '9', pods: '9'}}");
        scene.put("b", "{hard: {pods: '9'}}");
        assert_eq!(scene.keys(), ["team: cpu", "team: pods"]);
        scene.put("a", "{hard: {memory: '9'}}");
        assert_eq!(scene.keys(), ["team: memory", "team: pods"]);
        scene.table.remove("team", "a");
        assert_eq!(scene.keys(), ["team: pods"]);
        scene.table.remove("team", "b");
        assert!(scene.table.keys_by_namespace().is_empty());
    }
}
