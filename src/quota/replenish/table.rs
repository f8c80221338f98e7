//! The state of every quota. It takes in the changes of quotas and of counted objects, and asks
//! for the recounts that they make necessary.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::{StreamExt, channel::mpsc};
use k8s_openapi::{api::core::v1::ResourceQuota, jiff::Timestamp};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::state::QuotaState;
use crate::{
    cache::{Change, Changes},
    connection::Connection,
    controller::Key,
    quota::{
        census::{KeysByNamespace, Observer, UsageChange},
        evaluators::Evaluator,
        values::{Limits, Usage},
    },
};

/// How far an API server's clock may be ahead of ours, beyond the lead that its replies show.
const CLOCK_SKEW: Duration = Duration::from_secs(1);

/// The quotas of one cluster. Each state has seen every version of its quota in order, or knows of
/// the gap, and each change of a quota is followed by a recount of it.
///
/// Nothing else of ours is locked while `states` is held.
pub(in crate::quota) struct QuotaTable {
    connection: Connection,
    /// By namespace, then by name. No namespace is empty.
    states: Mutex<BTreeMap<String, BTreeMap<String, QuotaState>>>,
    recounts: mpsc::UnboundedSender<Key>,
    needs_changed: Arc<Notify>,
}

impl QuotaTable {
    /// The quotas to recount are sent to `recounts`. `needs_changed` is told when a quota comes,
    /// goes or changes its keys or scopes, and when keys get other evaluators.
    pub fn new(
        connection: Connection,
        recounts: mpsc::UnboundedSender<Key>,
        needs_changed: Arc<Notify>,
    ) -> Self {
        Self {
            connection,
            states: Mutex::default(),
            recounts,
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
        let states = self.states.lock();
        let in_namespace = states.get(namespace).into_iter().flat_map(BTreeMap::values);
        in_namespace.map(|state| state.limits().clone()).collect()
    }

    pub fn keys_by_namespace(&self) -> KeysByNamespace {
        let mut keys = KeysByNamespace::new();
        let states = self.states.lock();
        for (namespace, in_namespace) in states.iter() {
            let named = in_namespace
                .values()
                .flat_map(|state| state.limits().hard.keys());
            keys.insert(namespace.clone(), named.cloned().collect());
        }
        keys
    }

    /// The namespaces whose quotas name one of an evaluator's keys.
    pub fn namespaces_of(&self, evaluator: &dyn Evaluator) -> Vec<String> {
        let states = self.states.lock();
        states
            .iter()
            .filter(|(_, in_namespace)| {
                in_namespace
                    .values()
                    .any(|state| counts_in(evaluator, state))
            })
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

    /// Recounts the quotas that name such a key.
    pub fn recount_keys(&self, is_affected: impl Fn(&str) -> bool) {
        self.recount_where(|state| state.limits().hard.keys().any(|key| is_affected(key)));
    }

    /// Recounts the quotas that a view was not ready for.
    pub fn recount_awaiting_views(&self) {
        self.recount_where(|state| state.awaits_views);
    }

    /// The present version of a quota, for a count that starts now. Until that count says
    /// otherwise the quota awaits views, so that one which syncs meanwhile is not missed.
    pub(super) fn begin_count(&self, key: &Key) -> Option<Arc<Limits>> {
        let mut states = self.states.lock();
        let state = states.get_mut(&key.namespace)?.get_mut(&key.name)?;
        state.awaits_views = true;
        Some(state.limits().clone())
    }

    /// Runs `access` under the lock, on whatever version the quota has now. `None` if it is gone.
    pub(super) fn with_state<T>(
        &self,
        quota: &Limits,
        access: impl FnOnce(&mut QuotaState) -> T,
    ) -> Option<T> {
        let mut states = self.states.lock();
        let state = states.get_mut(&quota.namespace)?.get_mut(&quota.name)?;
        Some(access(state))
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
        let key = Key::from(entry);
        let now = Instant::now();

        let mut states = self.states.lock();
        let in_namespace = states.entry(entry.namespace().into()).or_default();
        if let Some(state) = in_namespace.get_mut(entry.name()) {
            let before = state.limits();
            if !before.hard.keys().eq(limits.hard.keys()) || before.scopes != limits.scopes {
                self.needs_changed.notify_one();
            }
            state.update(entry.clone(), limits, now);
        } else {
            in_namespace.insert(
                entry.name().into(),
                QuotaState::new(entry.clone(), limits, now),
            );
            self.needs_changed.notify_one();
        }
        self.send(key);
    }

    fn remove(&self, namespace: &str, name: &str) {
        let mut states = self.states.lock();
        let Some(in_namespace) = states.get_mut(namespace) else {
            return;
        };
        in_namespace.remove(name);
        if in_namespace.is_empty() {
            states.remove(namespace);
        }
        self.needs_changed.notify_one();
    }

    fn note_gap(&self) {
        let now = Instant::now();
        let mut states = self.states.lock();
        for state in states.values_mut().flat_map(BTreeMap::values_mut) {
            state.note_gap(now);
        }
    }

    fn recount_where(&self, is_wanted: impl Fn(&QuotaState) -> bool) {
        let states = self.states.lock();
        for state in states.values().flat_map(BTreeMap::values) {
            if is_wanted(state) {
                self.recount(state.limits());
            }
        }
    }

    fn recount(&self, quota: &Limits) {
        self.send(Key::new(&*quota.namespace, &*quota.name));
    }

    fn send(&self, key: Key) {
        // It fails only when the controller is gone, and then nobody would count.
        let _ = self.recounts.unbounded_send(key);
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

impl Observer for QuotaTable {
    fn wants(&self, namespace: &str, evaluator: &dyn Evaluator) -> bool {
        let states = self.states.lock();
        let mut in_namespace = states.get(namespace).into_iter().flat_map(BTreeMap::values);
        in_namespace.any(|state| counts_in(evaluator, state))
    }

    /// Recounts the quotas for which a change of an object makes a difference.
    fn usage_changed(&self, namespace: &str, evaluator: &dyn Evaluator, change: &UsageChange<'_>) {
        let mut states = self.states.lock();
        let in_namespace = states
            .get_mut(namespace)
            .into_iter()
            .flat_map(BTreeMap::values_mut);
        for state in in_namespace.filter(|state| counts_in(evaluator, state)) {
            match change {
                UsageChange::Updated {
                    old: Some(old),
                    new: Some(new),
                } if is_same_for(state.limits(), old, new) => continue,
                UsageChange::Added {
                    object,
                    usage: Some(usage),
                } => {
                    // An object that has been edited since may not have been charged what it uses now.
                    if object.generation() <= 1
                        && state.limits().covers(usage)
                        && let Some(created) = self.earliest_creation(object.created())
                    {
                        state.note_created(object.uid(), created, usage);
                    }
                }
                _ => {}
            }
            self.recount(state.limits());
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
    state.limits().hard.keys().any(|key| evaluator.counts(key))
}

fn is_same_for(quota: &Limits, old: &Usage, new: &Usage) -> bool {
    match (quota.covers(old), quota.covers(new)) {
        (true, true) => {
            old.changes_at == new.changes_at
                && old.claim_link == new.claim_link
                && quota.hard.keys().all(|key| old.agrees_on(new, key))
        }
        (false, false) => true,
        _ => false,
    }
}
