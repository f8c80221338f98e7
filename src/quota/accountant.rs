//! Follows the quotas of one cluster and what they count, and says which to recount when.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, Weak},
    time::Duration,
};

use futures::{StreamExt, channel::mpsc};
use k8s_openapi::api::core::v1::ResourceQuota;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use crate::quota::{
    Census, Charge, Doubt, Evaluator, Limits, Registry, Zone,
    census::totals::identity,
    census::usage_cache::UsageCache,
    evaluators::extended::DeviceClasses,
    replenish,
    replenish::state::QuotaState,
    replenish::table::{keep_books, listen, listen_to_device_classes, listen_to_versions},
    replenish::zone::Terms,
};
use crate::{
    cache::{self, Namespaces, Query, Reach, Scope, View},
    cluster::{Cluster, Writer},
    connection::ResourceName,
    controller::{Controller, Key, Leadership, Runnable},
};

/// Quotas and statuses change in bursts, and each look at them covers all.
const SETTLE: Duration = Duration::from_millis(100);

/// Looks after the quotas of one cluster. Every replica counts, and only the leader writes.
#[derive(Clone)]
pub struct Accountant(Arc<Shared>);

/// A meter, and the task that listens to its view.
type Running = (Arc<UsageCache>, AbortOnDropHandle<()>);

pub(in crate::quota) struct Shared {
    pub cluster: Cluster,
    pub leadership: Leadership,
    pub writer: Writer,
    pub manager: String,
    pub quotas: View<ResourceQuota>,
    /// Followed while a quota names a key that they bear on.
    device_classes: View,
    zones: Mutex<Vec<(Zone, View<ResourceQuota>)>>,
    /// The built-in evaluators with the minor version that they are for, and the added ones.
    evaluators: Mutex<(u32, Registry)>,
    /// By namespace, then by name.
    pub books: Mutex<BTreeMap<String, BTreeMap<String, QuotaState>>>,
    /// By the identity of the evaluator.
    meters: Mutex<HashMap<usize, Running>>,
    recount: mpsc::UnboundedSender<Key>,
    /// Told when the keys that quotas name may have changed.
    pub rearrange: Arc<Notify>,
    tasks: Mutex<Vec<AbortOnDropHandle<()>>>,
}

impl Accountant {
    /// An accountant with no zones yet, and the controller that does its work, which is named
    /// `quota`. It writes as the field manager `manager`. Call it inside a tokio runtime.
    pub fn new(cluster: &Cluster, leadership: Leadership, manager: &str) -> (Self, Runnable) {
        let (quotas, (recount, recounts)) = (
            cluster
                .cache()
                .follow(Scope::namespaces(Namespaces::none())),
            mpsc::unbounded(),
        );
        let (zones, books, meters, rearrange, tasks) = Default::default();
        let (cluster, writer) = (cluster.clone(), cluster.writer(manager));
        let device_classes = cluster.cache().follow_resource(
            DeviceClasses::resource(),
            Scope::namespaces(Namespaces::none()),
        );
        let evaluators = Mutex::new((0, Registry::builtin(0)));
        let shared = Arc::new(Shared {
            cluster,
            leadership,
            writer,
            manager: manager.into(),
            quotas,
            device_classes,
            zones,
            evaluators,
            books,
            meters,
            recount,
            rearrange,
            tasks,
        });
        let keeping = tokio::spawn(keep_books(Arc::downgrade(&shared), shared.quotas.changes()));
        let arranging = tokio::spawn(keep_arranged(
            Arc::downgrade(&shared),
            shared.cluster.clone(),
            shared.rearrange.clone(),
        ));
        let classes = tokio::spawn(listen_to_device_classes(
            Arc::downgrade(&shared),
            shared.device_classes.changes(),
        ));
        let versions = tokio::spawn(listen_to_versions(
            Arc::downgrade(&shared),
            shared.cluster.connection().clone(),
        ));
        shared
            .tasks
            .lock()
            .extend([keeping, arranging, classes, versions].map(AbortOnDropHandle::new));
        // An update wakes the reconciler through the books, once they have taken it in.
        let primary = crate::controller::predicate::when(&shared.quotas, |_, _| false);
        let controller = Controller::new("quota", primary)
            .triggers(recounts)
            .on_every_replica();
        let controller = controller
            .timeout(Duration::from_secs(60))
            .backoff(Duration::from_millis(250), Duration::from_secs(20));
        (
            Self(shared.clone()),
            controller.reconcile_keys(replenish::replenisher::reconcile, shared),
        )
    }

    /// Says where to look after quota. No zones means nowhere, and no watches.
    pub fn set_zones(&self, zones: Vec<Zone>) {
        let mut current = self.0.zones.lock();
        if current.iter().map(|(zone, _)| zone).eq(&zones) {
            return;
        }
        let resource = self.0.quotas.resource();
        let follow = |zone: Zone| {
            (
                self.0
                    .cluster
                    .cache()
                    .follow(Scope::namespaces(zone.reach.namespaces_for(resource))),
                zone,
            )
        };
        *current = zones
            .into_iter()
            .map(follow)
            .map(|(view, zone)| (zone, view))
            .collect();
        drop(current);
        self.0
            .quotas
            .set_namespaces(self.0.reach().namespaces_for(resource));
        self.0.arrange();
        self.0.recount_where(|_| true);
    }

    /// Replaces the evaluators that count beside the built-in ones. Keys that are not Kubernetes'
    /// own are published in `status.used` in either mode, at once, and rounded up.
    pub fn set_evaluators(&self, added: Vec<Arc<dyn Evaluator>>) {
        let before = std::mem::replace(&mut self.0.evaluators.lock().1.added, added.clone());
        if !before.iter().map(identity).eq(added.iter().map(identity)) {
            self.0.arrange();
            self.0.recount_where(|book| {
                book.limits
                    .hard
                    .keys()
                    .any(|key| before.iter().chain(&added).any(|e| e.counts(key)))
            });
        }
    }

    /// The view of quotas in all zones.
    pub fn quotas(&self) -> &View<ResourceQuota> {
        &self.0.quotas
    }

    /// The quotas of a namespace.
    pub fn limits(&self, namespace: &str) -> Vec<Arc<Limits>> {
        self.0
            .books
            .lock()
            .get(namespace)
            .into_iter()
            .flat_map(BTreeMap::values)
            .map(|book| book.limits.clone())
            .collect()
    }

    /// What the cache says that these keys count in a namespace.
    pub fn census<'a>(&self, namespace: &str, keys: impl IntoIterator<Item = &'a str>) -> Census {
        self.0.census(namespace, keys)
    }

    /// The evaluators in use.
    pub fn registry(&self) -> Registry {
        self.0.registry()
    }

    /// The view that an evaluator counts from. An added one always has one, and a built-in one
    /// while a quota names one of its keys.
    pub fn view(&self, evaluator: &Arc<dyn Evaluator>) -> Option<View> {
        self.0.meter(evaluator).map(|meter| meter.view.clone())
    }

    /// The objects that an evaluator fails on, in the namespaces whose quotas name one of its keys.
    pub fn unreadable(&self, evaluator: &Arc<dyn Evaluator>) -> Vec<Charge> {
        let Some(meter) = self.0.meter(evaluator) else {
            return Vec::new();
        };
        let counts = self
            .0
            .namespaces_of(&**evaluator)
            .into_iter()
            .filter_map(|namespace| meter.count(&namespace).ok());
        counts
            .flat_map(|charges| {
                charges
                    .iter()
                    .filter(|charge| charge.usage.is_err())
                    .cloned()
                    .collect::<Vec<_>>()
            })
            .collect()
    }

    /// How often this process has corrected a key of a quota.
    pub fn replenishments(&self, quota: &Limits, key: &str) -> u64 {
        self.0
            .with_book(&Key::new(&*quota.namespace, &*quota.name), |book| {
                book.replenishments.get(key).copied()
            })
            .flatten()
            .unwrap_or(0)
    }
}

impl Shared {
    pub fn with_book<T>(&self, key: &Key, change: impl FnOnce(&mut QuotaState) -> T) -> Option<T> {
        self.books
            .lock()
            .get_mut(&key.namespace)?
            .get_mut(&key.name)
            .map(change)
    }

    /// `None` outside every zone.
    pub fn terms(&self, namespace: &str) -> Option<Terms> {
        let zones = self.zones.lock();
        let here = zones.iter().filter(|(_, view)| {
            view.status_in(namespace)
                .is_some_and(|status| status.state.is_ready())
        });
        Terms::of(
            here.map(|(zone, _)| zone),
            Doubt::about(self.cluster.connection()),
        )
    }

    pub fn registry(&self) -> Registry {
        let (minor, mut evaluators) = (
            self.cluster
                .connection()
                .minor_version()
                .unwrap_or(Registry::NEWEST_MINOR),
            self.evaluators.lock(),
        );
        if evaluators.0 != minor {
            *evaluators = (
                minor,
                evaluators
                    .1
                    .added
                    .iter()
                    .cloned()
                    .fold(Registry::builtin(minor), Registry::with),
            );
            self.rearrange.notify_one();
        }
        evaluators.1.clone()
    }

    pub fn census<'a>(&self, namespace: &str, keys: impl IntoIterator<Item = &'a str>) -> Census {
        let unknown = |evaluator: &Arc<dyn Evaluator>| cache::Error::NotSynced {
            resource: evaluator.resource(),
            cause: "starting".into(),
        };
        Census::take(
            &self.registry(),
            keys,
            |evaluator| {
                self.meter(evaluator)
                    .ok_or_else(|| unknown(evaluator))?
                    .count(namespace)
            },
            || DeviceClasses::decode(&self.device_classes.entries(&Query::all())?),
        )
    }

    fn meter(&self, evaluator: &Arc<dyn Evaluator>) -> Option<Arc<UsageCache>> {
        self.meters
            .lock()
            .get(&identity(evaluator))
            .map(|(meter, _)| meter.clone())
    }

    fn reach(&self) -> Reach {
        self.zones
            .lock()
            .iter()
            .fold(Reach::default(), |all, (zone, _)| {
                all.union(zone.reach.clone())
            })
    }

    fn namespaces_of(&self, evaluator: &dyn Evaluator) -> BTreeSet<String> {
        let books = self.books.lock();
        let concerned = books
            .iter()
            .filter(|(_, books)| books.values().any(|book| concerns(book, evaluator)));
        concerned.map(|(namespace, _)| namespace.clone()).collect()
    }

    pub fn recount_where(&self, wanted: impl Fn(&QuotaState) -> bool) {
        self.books
            .lock()
            .values()
            .flat_map(BTreeMap::values)
            .filter(|book| wanted(book))
            .for_each(|book| self.recount(book));
    }

    pub fn recount(&self, book: &QuotaState) {
        let _ = self.recount.unbounded_send(Key::from(&book.entry));
    }

    /// Has exactly the evaluators that are needed running, over the right namespaces.
    pub fn arrange(self: &Arc<Self>) {
        let mut meters = self.meters.lock();
        let (registry, reach) = (self.registry(), self.reach());
        let keys: BTreeSet<String> = self
            .books
            .lock()
            .values()
            .flat_map(BTreeMap::values)
            .flat_map(|book| book.limits.hard.keys())
            .cloned()
            .collect();
        let needed = keys
            .iter()
            .flat_map(|key| registry.for_key(key))
            .chain(registry.added.iter().cloned());
        let needed: HashMap<_, _> = needed
            .map(|evaluator| (identity(&evaluator), evaluator))
            .collect();
        for (id, evaluator) in &needed {
            let (resource, concerned): (ResourceName, _) =
                (evaluator.resource(), self.namespaces_of(&**evaluator));
            let (meter, _) = meters.entry(*id).or_insert_with(|| {
                let mode = if evaluator.needs_body() {
                    cache::Mode::Full
                } else {
                    cache::Mode::Metadata
                };
                let view = self.cluster.cache().follow_resource(
                    resource.clone(),
                    Scope::namespaces(Namespaces::none()).mode(mode),
                );
                let meter = Arc::new(UsageCache::new(evaluator.clone(), view));
                (
                    meter.clone(),
                    AbortOnDropHandle::new(tokio::spawn(listen(Arc::downgrade(self), meter))),
                )
            });
            let allowed = reach.namespaces_for(&resource);
            // One quota on Secrets is no reason to watch them everywhere.
            meter.view.set_namespaces(if resource.is_secrets() {
                allowed.among(concerned.iter().map(String::as_str))
            } else {
                allowed
            });
            meter.retain_namespaces(|namespace| concerned.contains(namespace));
        }
        meters.retain(|id, _| needed.contains_key(id));
        let needs_classes = keys
            .iter()
            .any(|key| registry.builtin.is_fed_by_claims(key));
        let allowed = reach.namespaces_for(self.device_classes.resource());
        // They are in no namespace, so any reach at all lets them be followed.
        let follows_classes = needs_classes && !allowed.is_none();
        self.device_classes.set_namespaces(if follows_classes {
            Namespaces::all()
        } else {
            Namespaces::none()
        });
    }
}

pub(in crate::quota) fn concerns(book: &QuotaState, evaluator: &dyn Evaluator) -> bool {
    book.limits.hard.keys().any(|key| evaluator.counts(key))
}

async fn keep_arranged(shared: Weak<Shared>, cluster: Cluster, rearrange: Arc<Notify>) {
    let mut statuses = cluster.cache().status_changes();
    loop {
        let keys_changed = tokio::select! {
            () = rearrange.notified() => true,
            _ = statuses.next() => false,
        };
        let Some(shared) = shared.upgrade() else {
            return;
        };
        if keys_changed {
            shared.arrange();
        }
        shared.recount_where(|book| book.has_unknown);
        drop(shared);
        tokio::time::sleep(SETTLE).await;
    }
}

impl std::fmt::Debug for Accountant {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Accountant").field(&self.0.quotas).finish()
    }
}
