//! Counts from the cache, and follows just the resources that the keys in use are counted from.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use futures::StreamExt;
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{
    interner::KeysByNamespace,
    live::LiveRead,
    observer::Observer,
    totals::{Census, Count},
    usage_cache::{Offload, UsageCache},
};
use crate::{
    cache::{self, Changes, JointReach, Namespaces, Query, Scope, View},
    cluster::Cluster,
    connection::ResourceName,
    quota::{
        evaluators::{Builtin, Charge, Evaluator, EvaluatorId, Registry, cache_mode},
        values::DeviceClasses,
        workers::Workers,
    },
};

/// Owns the evaluators of one cluster, and the views that they count from.
///
/// After [`follow`](Self::follow) there is a usage cache for exactly the added evaluators and those
/// of the keys that it was given. Until then, a new key or evaluator is unknown.
///
/// An added evaluator may be costly, so the counter's own tasks run it only on [`Workers`]. Of the
/// three ways to take a census, only [`census`](Self::census) runs it on the caller's thread.
///
/// No two of its locks are ever held together. A usage cache's and the object cache's come after them.
pub(in crate::quota) struct Counter {
    cluster: Cluster,
    observer: Arc<dyn Observer>,
    offload: Offload,
    evaluators: Mutex<Evaluators>,
    caches: Mutex<HashMap<EvaluatorId, Running>>,
    /// Followed while a quota names a key that they bear on.
    device_classes: Mutex<Option<FollowedClasses>>,
}

struct Evaluators {
    /// The version of Kubernetes that the built-in ones are for.
    minor: u32,
    registry: Registry,
}

struct Running {
    cache: Arc<UsageCache>,
    _listener: AbortOnDropHandle<()>,
}

struct FollowedClasses {
    view: View,
    _listener: AbortOnDropHandle<()>,
}

impl Counter {
    /// One that follows nothing yet.
    pub fn new(cluster: &Cluster, observer: Arc<dyn Observer>) -> Self {
        let minor = server_minor(cluster);
        Self {
            cluster: cluster.clone(),
            observer,
            offload: Offload {
                workers: Workers::default(),
                unreadable_changed: watch::Sender::new(()),
            },
            evaluators: Mutex::new(Evaluators {
                minor,
                registry: Registry::builtin(minor),
            }),
            caches: Mutex::default(),
            device_classes: Mutex::default(),
        }
    }

    /// The evaluators for the version that the server has now.
    pub fn registry(&self) -> Registry {
        let minor = server_minor(&self.cluster);
        let mut evaluators = self.evaluators.lock();
        if evaluators.minor != minor {
            let mut registry = Registry::builtin(minor);
            registry.added = std::mem::take(&mut evaluators.registry.added);
            *evaluators = Evaluators { minor, registry };
            self.observer.evaluators_changed();
        }
        evaluators.registry.clone()
    }

    /// Replaces the evaluators beside the built-in ones, and returns the previous ones.
    pub fn replace_added(&self, added: Vec<Arc<dyn Evaluator>>) -> Vec<Arc<dyn Evaluator>> {
        let mut evaluators = self.evaluators.lock();
        std::mem::replace(&mut evaluators.registry.added, added)
    }

    /// What the cache says that these keys count in a namespace, with every change that it has
    /// taken in so far. Only the objects that have changed since the last census are evaluated.
    pub fn census<'a>(&self, namespace: &str, keys: impl IntoIterator<Item = &'a str>) -> Census {
        Census::take(
            &self.registry(),
            keys,
            |evaluator| self.count(evaluator, namespace),
            || self.read_device_classes(),
        )
    }

    /// Like [`census`](Self::census), with added evaluators as far as they have come. It waits for
    /// no evaluation. The observer hears of whatever it lacks.
    pub fn census_so_far<'a>(
        &self,
        namespace: &str,
        keys: impl IntoIterator<Item = &'a str>,
    ) -> Census {
        Census::take(
            &self.registry(),
            keys,
            |evaluator| self.count_so_far(evaluator, namespace),
            || self.read_device_classes(),
        )
    }

    fn count_so_far(&self, evaluator: &Arc<dyn Evaluator>, namespace: &str) -> Count {
        match self.cache_of(evaluator) {
            Some(cache) => cache.count_so_far(namespace),
            None => Err(starting(evaluator.resource())),
        }
    }

    /// The objects in these namespaces that an evaluator fails on.
    pub fn unreadable(&self, evaluator: &Arc<dyn Evaluator>, namespaces: &[String]) -> Vec<Charge> {
        let mut unreadable = Vec::new();
        for namespace in namespaces {
            // Why a whole namespace cannot be read shows in the status of the view.
            if let Ok(tally) = self.count(evaluator, namespace) {
                unreadable.extend(tally.unreadable().cloned());
            }
        }
        unreadable
    }

    /// Whether an evaluator has found any usage in these namespaces.
    #[cfg(feature = "operator")]
    pub fn counts_any(&self, evaluator: &Arc<dyn Evaluator>, namespaces: &[String]) -> bool {
        let nothing = crate::quota::values::Usage::default();
        let is_used = |charge: &Charge| charge.usage.as_ref().is_ok_and(|usage| **usage != nothing);
        namespaces.iter().any(|namespace| {
            let tally = self.count_so_far(evaluator, namespace);
            tally.is_ok_and(|tally| tally.charges().any(is_used))
        })
    }

    /// A read of a namespace from the server. None of it begins before this call.
    pub fn live_read<'a>(&'a self, namespace: &'a str) -> LiveRead<'a> {
        self.live_read_by(self.registry(), namespace)
    }

    /// The same, with the evaluators that the caller has taken.
    pub fn live_read_by<'a>(&'a self, registry: Registry, namespace: &'a str) -> LiveRead<'a> {
        let workers = self.offload.workers.clone();
        LiveRead::new(self.cluster.cache(), registry, workers, namespace)
    }

    pub fn view(&self, evaluator: &Arc<dyn Evaluator>) -> Option<View> {
        Some(self.cache_of(evaluator)?.view.clone())
    }

    /// Every view that a census may read.
    pub fn views(&self) -> Vec<View> {
        let mut views = Vec::from_iter(self.device_classes_view());
        let caches = self.caches.lock();
        views.extend(caches.values().map(|running| running.cache.view.clone()));
        views
    }

    /// Follows what these keys are counted from as far as `reach` allows, and nothing else. The
    /// caller has to keep two calls from overlapping, or the one with the older keys could win.
    pub fn follow(&self, keys: &KeysByNamespace, reach: &JointReach) {
        let registry = self.registry();
        let all_keys: HashSet<&str> = keys
            .values()
            .flat_map(|named| named.iter().map(String::as_str))
            .collect();
        let needed = needs(&registry, &all_keys);

        // New views come before old ones go, so that a watch which both share is not restarted.
        let mut caches = self.caches.lock();
        for (id, need) in &needed {
            let running = caches.entry(*id).or_insert_with(|| self.start(need));
            set_namespaces(&running.cache, need, keys, reach);
        }
        caches.retain(|id, _| needed.contains_key(id));
        drop(caches);

        if all_keys
            .iter()
            .any(|key| registry.builtin.is_fed_by_claims(key))
        {
            self.follow_device_classes(&registry, reach);
        } else {
            // Even a view of no namespace would report a server that does not serve them.
            *self.device_classes.lock() = None;
        }
    }

    fn follow_device_classes(&self, registry: &Registry, reach: &JointReach) {
        let resource = DeviceClasses::resource();
        // They are in no namespace, so any reach at all lets them be followed.
        let namespaces = if reach.allows(&resource) {
            Namespaces::all()
        } else {
            Namespaces::none()
        };
        let mut followed = self.device_classes.lock();
        let followed = followed.get_or_insert_with(|| {
            let view = self
                .cluster
                .cache()
                .follow_resource(resource, Scope::namespaces(Namespaces::none()));
            let listener = listen_to_device_classes(
                view.changes(),
                registry.builtin.clone(),
                self.observer.clone(),
            );
            FollowedClasses {
                view,
                _listener: AbortOnDropHandle::new(tokio::spawn(listener)),
            }
        });
        followed.view.set_namespaces(namespaces);
    }

    fn device_classes_view(&self) -> Option<View> {
        let followed = self.device_classes.lock();
        Some(followed.as_ref()?.view.clone())
    }

    pub fn read_device_classes(&self) -> Result<Arc<DeviceClasses>, cache::Error> {
        let view = self
            .device_classes_view()
            .ok_or_else(|| starting(DeviceClasses::resource()))?;
        DeviceClasses::decode(&view.entries(&Query::all())?)
    }

    fn start(&self, need: &Need<'_>) -> Running {
        let evaluator = &need.evaluator;
        let scope = Scope::namespaces(Namespaces::none()).mode(cache_mode(&**evaluator));
        let view = self
            .cluster
            .cache()
            .follow_resource(evaluator.resource(), scope);
        let mut cache = UsageCache::new(evaluator.clone(), view, self.observer.clone());
        if need.is_added {
            cache.offload = Some(self.offload.clone());
        }
        let cache = Arc::new(cache);
        let listener = tokio::spawn(cache.clone().listen());
        Running {
            cache,
            _listener: AbortOnDropHandle::new(listener),
        }
    }

    fn count(&self, evaluator: &Arc<dyn Evaluator>, namespace: &str) -> Count {
        match self.cache_of(evaluator) {
            Some(cache) => cache.count(namespace, Timestamp::now()),
            None => Err(starting(evaluator.resource())),
        }
    }

    fn cache_of(&self, evaluator: &Arc<dyn Evaluator>) -> Option<Arc<UsageCache>> {
        let caches = self.caches.lock();
        Some(caches.get(&EvaluatorId::of(evaluator))?.cache.clone())
    }
}

#[cfg(feature = "operator")]
impl Counter {
    pub fn workers(&self) -> &Workers {
        &self.offload.workers
    }

    /// As new as [`census`](Self::census), with added evaluators run in the namespace's turns.
    pub async fn census_in_turn(
        &self,
        registry: &Registry,
        namespace: &str,
        keys: &[&str],
    ) -> Census {
        let mut counts = HashMap::new();
        for evaluator in &registry.added {
            if keys.iter().any(|key| evaluator.counts(key)) {
                let count = self.count_in_turn(evaluator, namespace).await;
                counts.insert(EvaluatorId::of(evaluator), count);
            }
        }
        let count =
            |evaluator: &Arc<dyn Evaluator>| match counts.remove(&EvaluatorId::of(evaluator)) {
                Some(count) => count,
                None => self.count(evaluator, namespace),
            };
        Census::take(registry, keys.iter().copied(), count, || {
            self.read_device_classes()
        })
    }

    pub async fn count_in_turn(&self, evaluator: &Arc<dyn Evaluator>, namespace: &str) -> Count {
        match self.cache_of(evaluator) {
            Some(cache) => cache.count_in_turn(namespace).await,
            None => Err(starting(evaluator.resource())),
        }
    }

    /// Whether one of these namespaces can be read, and has no total yet.
    pub fn is_counting(&self, evaluator: &Arc<dyn Evaluator>, namespaces: &[String]) -> bool {
        let Some(cache) = self.cache_of(evaluator) else {
            return false;
        };
        namespaces
            .iter()
            .any(|namespace| match cache.count_so_far(namespace) {
                Ok(tally) => tally.any_late().is_some(),
                Err(_) => super::backlog::require_readable(&cache.view, namespace).is_ok(),
            })
    }

    /// Like [`unreadable`](Self::unreadable), as far as the evaluator has come.
    pub fn unreadable_so_far(
        &self,
        evaluator: &Arc<dyn Evaluator>,
        namespaces: &[String],
    ) -> Vec<Charge> {
        let mut unreadable = Vec::new();
        for namespace in namespaces {
            if let Ok(tally) = self.count_so_far(evaluator, namespace) {
                unreadable.extend(tally.unreadable().cloned());
            }
        }
        unreadable
    }

    /// Yields when the answer of [`unreadable_so_far`](Self::unreadable_so_far) may have changed.
    pub fn unreadable_changes(&self) -> futures::stream::BoxStream<'static, ()> {
        crate::ticks(&self.offload.unreadable_changed).boxed()
    }
}

/// The error for a resource that is not followed yet.
fn starting(resource: ResourceName) -> cache::Error {
    cache::Error::NotSynced {
        resource,
        cause: "starting".into(),
    }
}

/// A device class decides what the claims of every namespace count towards.
async fn listen_to_device_classes(
    mut changes: Changes,
    builtin: Builtin,
    observer: Arc<dyn Observer>,
) {
    while changes.next().await.is_some() {
        observer.keys_changed(&|key| builtin.is_fed_by_claims(key));
    }
}

/// A server that does not tell its version is counted as the newest is.
fn server_minor(cluster: &Cluster) -> u32 {
    cluster
        .connection()
        .minor_version()
        .unwrap_or(Registry::NEWEST_MINOR)
}

/// One evaluator that is needed, and those of the keys in use that it counts.
struct Need<'a> {
    evaluator: Arc<dyn Evaluator>,
    is_added: bool,
    keys: HashSet<&'a str>,
}

/// The added evaluators, and those of these keys. However many namespaces name a key, it is looked
/// up once.
fn needs<'a>(registry: &Registry, keys: &HashSet<&'a str>) -> HashMap<EvaluatorId, Need<'a>> {
    let mut needs = HashMap::new();
    let mut add = |evaluator: Arc<dyn Evaluator>, key: Option<&'a str>| {
        let need = needs.entry(EvaluatorId::of(&evaluator)).or_insert(Need {
            evaluator,
            is_added: key.is_none(),
            keys: HashSet::new(),
        });
        need.keys.extend(key);
    };
    for evaluator in &registry.added {
        add(evaluator.clone(), None);
    }
    for key in keys {
        for evaluator in registry.for_key(key) {
            add(evaluator, Some(key));
        }
    }
    needs
}

fn set_namespaces(cache: &UsageCache, need: &Need<'_>, keys: &KeysByNamespace, reach: &JointReach) {
    let is_counted =
        |named: &Arc<BTreeSet<String>>| named.iter().any(|key| need.keys.contains(key.as_str()));
    let resource = need.evaluator.resource();
    // One quota on Secrets is no reason to watch them everywhere.
    if resource.is_secrets() {
        let counted_in: Vec<&str> = keys
            .iter()
            .filter(|(_, named)| is_counted(named))
            .map(|(namespace, _)| namespace.as_str())
            .collect();
        let namespaces = reach.namespaces_for(&resource).among(counted_in);
        cache.view.set_namespaces(namespaces);
    } else {
        reach.lead(&cache.view);
    }
    cache.retain_namespaces(|namespace| keys.get(namespace).is_some_and(is_counted));
}
