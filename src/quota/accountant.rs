//! The public face of quota. It puts the parts together, and passes on to each what has changed in
//! another.
//!
//! | part | owns |
//! | --- | --- |
//! | [`Zones`] | where quota is looked after, and the view of the quotas there |
//! | [`QuotaTable`] | the history of each quota |
//! | [`Counter`] | the evaluators, and the views that they count from |
//! | [`Replenisher`] | nothing: it reads the three above, and writes to the server |
//!
//! Lock order: `Inner::zones`, `Parts::following`, then the zones' or one of the counter's, then a
//! usage cache's, then the table's or the object cache's. No lock is held across an `await`.

use std::{sync::Arc, time::Duration};

use futures::{Stream, StreamExt, channel::mpsc, stream};
use k8s_openapi::api::core::v1::ResourceQuota;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    census::{Census, Counter, Watchlist},
    evaluators::{Charge, Evaluator, EvaluatorId, Registry},
    replenish::{Doubt, FollowedZone, QuotaTable, Replenisher, Zone, Zones},
    values::Limits,
};
use crate::{
    cache::{Change, Changes, View},
    cluster::Cluster,
    controller::{Controller, Key, Leadership, Runnable, predicate},
};

/// Quotas and statuses change in bursts, and each look at them covers all.
const SETTLE: Duration = Duration::from_millis(100);
/// In a large cluster the pause between two looks grows with their cost, so that a long burst of
/// new zones spends no greater share of its time on them: 1 s at 10,000 namespaces with quotas.
const SETTLE_A_NAMESPACE: Duration = Duration::from_micros(100);
const LONGEST_SETTLE: Duration = Duration::from_secs(2);

/// Looks after the quotas of one cluster. Every replica counts, and only the leader writes.
///
/// ```no_run
/// # fn demo(accountant: watchkeeper::quota::Accountant) {
/// for quota in accountant.limits("team") {
///     let census = accountant.census("team", quota.hard.keys().map(String::as_str));
///     for balance in census.balances(&quota) {
///         println!("{}: {:?} recorded, {:?} in use", balance.key, balance.recorded, balance.actual);
///     }
/// }
/// # }
/// ```
#[derive(Clone)]
pub struct Accountant(Arc<Inner>);

struct Inner {
    parts: Arc<Parts>,
    replenisher: Replenisher,
    /// What [`Accountant::set_zones`] was given last.
    zones: Mutex<Vec<(Zone, ZoneShare)>>,
    /// They end with the last clone of the accountant, of which its controller holds one.
    _tasks: [AbortOnDropHandle<()>; 3],
}

/// One zone of an accountant, until it is dropped. Its coming and going recounts only its own quotas.
#[must_use]
pub(crate) struct ZoneShare {
    parts: Arc<Parts>,
    /// `None` only while it is dropped.
    zone: Option<FollowedZone>,
    _listener: AbortOnDropHandle<()>,
}

/// What the accountant shares with its tasks.
struct Parts {
    zones: Arc<Zones>,
    table: Arc<QuotaTable>,
    counter: Arc<Counter>,
    watchlist: Arc<Watchlist>,
    /// Held from reading what is needed until the counter follows it, so that the last to do so
    /// has read the latest.
    following: Mutex<()>,
    /// Told when the keys, the zones or the evaluators have changed.
    needs_changed: Arc<Notify>,
    /// Told after that, and after a change of a view's status.
    coverage_changed: watch::Sender<()>,
}

impl Accountant {
    /// An accountant with no zones yet, and the controller that does its work, which is named
    /// `quota`. It writes as the field manager `manager`. Call it inside a tokio runtime.
    pub fn new(cluster: &Cluster, leadership: Leadership, manager: &str) -> (Self, Runnable) {
        let (recount_sender, recounts) = mpsc::unbounded();
        let parts = Arc::new(Parts::new(cluster, recount_sender));
        let tasks = [
            tokio::spawn(parts.table.clone().listen(parts.zones.quotas().changes())),
            tokio::spawn(parts.clone().keep_following()),
            tokio::spawn(parts.clone().listen_to_versions(cluster.clone())),
        ];
        let replenisher = Replenisher {
            cluster: cluster.clone(),
            leadership,
            manager: manager.into(),
            writer: cluster.writer(manager),
            zones: parts.zones.clone(),
            table: parts.table.clone(),
            counter: parts.counter.clone(),
        };
        let inner = Arc::new(Inner {
            parts,
            replenisher,
            zones: Mutex::default(),
            _tasks: tasks.map(AbortOnDropHandle::new),
        });

        // An update wakes the reconciler through the table, once that has taken it in.
        let primary = predicate::when(inner.parts.zones.quotas(), |_, _| false);
        let reconcile =
            |key: Key, inner: Arc<Inner>| async move { inner.replenisher.reconcile(&key).await };
        let controller = Controller::new("quota", primary)
            .triggers(recounts)
            .on_every_replica()
            .concurrency(Replenisher::WORKERS)
            .timeout(Duration::from_secs(60))
            .backoff(Duration::from_millis(250), Duration::from_secs(20))
            .reconcile_keys(reconcile, inner.clone());
        (Self(inner), controller)
    }

    /// Says where to look after quota. No zones means nowhere, and no watches.
    pub fn set_zones(&self, zones: Vec<Zone>) {
        let mut present = self.0.zones.lock();
        if present.iter().map(|(zone, _)| zone).eq(&zones) {
            return;
        }
        let shares = zones
            .into_iter()
            .map(|zone| (zone.clone(), self.add_zone(zone)));
        *present = shares.collect();
        self.0.parts.follow_at_once();
    }

    /// Looks after quota in one more zone. To replace a zone, add the new one first: what both
    /// have is then not listed again.
    pub(crate) fn add_zone(&self, zone: Zone) -> ZoneShare {
        let parts = self.0.parts.clone();
        let zone = parts.zones.add(zone);
        let listener = parts.clone().recount_crossings(zone.quotas.changes());
        parts.needs_changed.notify_one();
        ZoneShare {
            parts,
            zone: Some(zone),
            _listener: AbortOnDropHandle::new(tokio::spawn(listener)),
        }
    }

    /// Replaces the evaluators that count beside the built-in ones. Keys that are not Kubernetes'
    /// own are published in `status.used` in either mode, at once, and rounded up.
    pub fn set_evaluators(&self, added: Vec<Arc<dyn Evaluator>>) {
        let parts = &self.0.parts;
        let before = parts.counter.replace_added(added.clone());
        if before
            .iter()
            .map(EvaluatorId::of)
            .eq(added.iter().map(EvaluatorId::of))
        {
            return;
        }
        parts.follow_at_once();
        parts.table.recount_keys(|key| {
            before
                .iter()
                .chain(&added)
                .any(|evaluator| evaluator.counts(key))
        });
    }

    /// The view of quotas in all zones.
    pub fn quotas(&self) -> &View<ResourceQuota> {
        self.0.parts.zones.quotas()
    }

    /// The quotas of a namespace.
    pub fn limits(&self, namespace: &str) -> Vec<Arc<Limits>> {
        self.0.parts.table.limits_in(namespace)
    }

    /// What the cache says that these keys count in a namespace. Objects that have not been
    /// evaluated yet are evaluated on the caller's thread.
    pub fn census<'a>(&self, namespace: &str, keys: impl IntoIterator<Item = &'a str>) -> Census {
        self.0.parts.counter.census(namespace, keys)
    }

    /// The evaluators in use.
    pub fn registry(&self) -> Registry {
        self.0.parts.counter.registry()
    }

    /// The view that an evaluator counts from. An added one always has one, and a built-in one
    /// while a quota names one of its keys.
    pub fn view(&self, evaluator: &Arc<dyn Evaluator>) -> Option<View> {
        self.0.parts.counter.view(evaluator)
    }

    /// Every view that it counts from.
    #[cfg(feature = "operator")]
    pub(crate) fn views(&self) -> Vec<View> {
        self.0.parts.counter.views()
    }

    /// The objects that an evaluator fails on, in the namespaces whose quotas name one of its keys.
    pub fn unreadable(&self, evaluator: &Arc<dyn Evaluator>) -> Vec<Charge> {
        let namespaces = self.0.parts.table.namespaces_of(&**evaluator);
        self.0.parts.counter.unreadable(evaluator, &namespaces)
    }

    /// How often this process has corrected a key of a quota.
    pub fn replenishments(&self, quota: &Limits, key: &str) -> u64 {
        self.0.parts.table.replenishments(quota, key)
    }
}

#[cfg(feature = "operator")]
impl Accountant {
    /// Yields after a change of which quotas there are, of their keys or scopes, of the evaluators,
    /// or of the status of a view behind them. A change of a usage or a limit is none of those.
    pub(crate) fn coverage_changes(&self) -> stream::BoxStream<'static, ()> {
        crate::ticks(&self.0.parts.coverage_changed).boxed()
    }

    /// Whether an evaluator has found any usage, in the namespaces whose quotas name one of its keys.
    pub(crate) fn counts_any(&self, evaluator: &Arc<dyn Evaluator>) -> bool {
        let namespaces = self.0.parts.table.namespaces_of(&**evaluator);
        self.0.parts.counter.counts_any(evaluator, &namespaces)
    }

    /// Whether an added evaluator has objects there that it has not come to yet, or was late on.
    pub(crate) fn is_counting(&self, evaluator: &Arc<dyn Evaluator>) -> bool {
        let namespaces = self.0.parts.table.namespaces_of(&**evaluator);
        self.0.parts.counter.is_counting(evaluator, &namespaces)
    }

    /// Like [`census`](Self::census), as far as the added evaluators have come. It runs none of them.
    pub(crate) fn census_so_far<'a>(
        &self,
        namespace: &str,
        keys: impl IntoIterator<Item = &'a str>,
    ) -> Census {
        self.0.parts.counter.census_so_far(namespace, keys)
    }

    /// Ends once an added evaluator has taken in every change that its view has now.
    pub(crate) async fn catch_up(&self, evaluator: &Arc<dyn Evaluator>) {
        let parts = &self.0.parts;
        let namespaces = parts.table.namespaces_of(&**evaluator);
        let counts = namespaces.iter().map(|namespace| async {
            // Why it cannot be read shows in the status of the view.
            let _ = parts.counter.count_in_turn(evaluator, namespace).await;
        });
        futures::future::join_all(counts).await;
    }

    /// Like [`unreadable`](Self::unreadable), as far as the evaluator has come. It does not run it.
    pub(crate) fn unreadable_so_far(&self, evaluator: &Arc<dyn Evaluator>) -> Vec<Charge> {
        let parts = &self.0.parts;
        let namespaces = parts.table.namespaces_of(&**evaluator);
        parts.counter.unreadable_so_far(evaluator, &namespaces)
    }

    /// Yields when the answer of [`unreadable_so_far`](Self::unreadable_so_far) may have changed.
    pub(crate) fn unreadable_changes(&self) -> stream::BoxStream<'static, ()> {
        self.0.parts.counter.unreadable_changes()
    }

    /// The threads that added evaluators run on.
    pub(crate) fn workers(&self) -> &super::workers::Workers {
        self.0.parts.counter.workers()
    }

    /// SharedQuotas that go by this accountant's counts. Call it once.
    pub(crate) fn shared_table(&self) -> super::shared::SharedTable {
        let parts = &self.0.parts;
        super::shared::SharedTable::new(
            self.0.replenisher.cluster.cache(),
            parts.counter.clone(),
            parts.zones.clone(),
            parts.watchlist.clone(),
        )
    }

    /// Has these keys counted in these namespaces too, and their resources followed in every zone.
    pub(crate) fn set_reported(&self, namespaces: &[String], keys: &[&str]) {
        let keys = Arc::new(std::collections::BTreeSet::from_iter(
            keys.iter().map(ToString::to_string),
        ));
        let namespaces = namespaces.iter().cloned().chain([String::new()]);
        let reported = namespaces.map(|namespace| (namespace, keys.clone()));
        self.0.parts.watchlist.set_reported(reported.collect());
    }
}

impl std::fmt::Debug for Accountant {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Accountant").field(self.quotas()).finish()
    }
}

impl Drop for ZoneShare {
    fn drop(&mut self) {
        let Some(zone) = self.zone.take() else {
            return;
        };
        let quotas = zone.quotas.held();
        // A recount that came before this would still go by the zone's terms.
        drop(zone);
        for quota in &quotas {
            self.parts.table.recount_unless_settled(&Key::from(quota));
        }
        self.parts.needs_changed.notify_one();
    }
}

impl Parts {
    fn new(cluster: &Cluster, recounts: mpsc::UnboundedSender<Key>) -> Self {
        let needs_changed = Arc::new(Notify::new());
        let connection = cluster.connection().clone();
        let table = Arc::new(QuotaTable::new(connection, recounts, needs_changed.clone()));
        let watchlist = Arc::new(Watchlist::new(table.clone(), needs_changed.clone()));
        Self {
            zones: Arc::new(Zones::new(cluster)),
            counter: Arc::new(Counter::new(cluster, watchlist.clone())),
            watchlist,
            table,
            following: Mutex::default(),
            needs_changed,
            coverage_changed: watch::Sender::new(()),
        }
    }

    /// Has the counter follow what the quotas need, as far as the zones reach.
    fn follow(&self) {
        let _following = self.following.lock();
        let keys = self.watchlist.added_to(self.table.keys_by_namespace());
        self.counter.follow(&keys, self.zones.reach());
    }

    /// Recounts the quotas that enter or leave one zone, as other terms may hold for them then.
    async fn recount_crossings(self: Arc<Self>, mut changes: Changes<ResourceQuota>) {
        while let Some(change) = changes.next().await {
            if let Change::Added(quota) | Change::Unfollowed(quota) = &change {
                self.table.recount_unless_settled(&Key::from(quota));
            }
        }
    }

    /// For callers that rely on the new views being there. The task still has to hear of them.
    fn follow_at_once(&self) {
        self.follow();
        self.needs_changed.notify_one();
    }

    /// Follows what is needed, and recounts the quotas that wait for a view when its status changes.
    async fn keep_following(self: Arc<Self>) {
        loop {
            // Subscribing first means that a change is either seen by the recount, or wakes us.
            let mut statuses = self.status_changes();
            self.table.recount_awaiting_views();
            self.coverage_changed.send_replace(());
            sleep(self.settle()).await;
            tokio::select! {
                biased;
                () = self.needs_changed.notified() => self.follow(),
                Some(()) = statuses.next() => {}
            }
        }
    }

    fn settle(&self) -> Duration {
        let namespaces = self.table.keys_by_namespace().len();
        SETTLE_A_NAMESPACE
            .mul_f64(namespaces as f64)
            .clamp(SETTLE, LONGEST_SETTLE)
    }

    /// Yields when the status of a view that is held now changes.
    fn status_changes(&self) -> impl Stream<Item = ()> + use<> {
        let mut views = self.counter.views();
        views.push(self.zones.quotas().cast());
        stream::select_all(views.iter().map(View::status_changes))
    }

    /// The evaluators, and which keys may be corrected, go by the server's version.
    async fn listen_to_versions(self: Arc<Self>, cluster: Cluster) {
        let connection = cluster.connection();
        let mut probes = connection.probe_changes();
        let mut known_minor = None;
        let mut known_doubt = Some(Doubt::NoAnswer);
        loop {
            let minor = connection.minor_version();
            let doubt = Doubt::about(connection);
            if minor != known_minor || doubt != known_doubt {
                known_minor = minor;
                known_doubt = doubt;
                if let Some(doubt) = doubt
                    && doubt != Doubt::NoAnswer
                {
                    tracing::warn!(
                        cluster = cluster.name(),
                        "{doubt}; without an opt-in, only counts of objects are corrected"
                    );
                }
                self.follow_at_once();
                self.table.recount_all();
            }
            if probes.next().await.is_none() {
                return;
            }
        }
    }
}
