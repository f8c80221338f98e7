//! Clusters by key, each built once and rebuilt when its credentials change.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::{StreamExt, stream::BoxStream};
use parking_lot::Mutex;
use tokio::{sync::watch, time};
use tokio_util::task::AbortOnDropHandle;

use super::{
    factory::Factory,
    handle::{Cluster, ClusterChange},
    key::ClusterKey,
    slot::{Error, Loader, PolicyOf, Slot},
};
use crate::cache::Policy;

const DEFAULT_RECHECK: Duration = Duration::from_secs(5);

/// A map of clusters. Clones share it. No lock spans clusters, so a slow one delays no other.
///
/// ```no_run
/// use watchkeeper::cluster::{ClusterKey, Clusters, Contexts};
///
/// # async fn demo() -> Result<(), watchkeeper::BoxError> {
/// let clusters = Clusters::builder().factory(Contexts::default()).build();
/// let staging = ClusterKey::Context("staging".into());
/// let client = clusters.get(&staging).await?.client();
/// clusters.remove(&staging).await;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Clusters(Arc<Inner>);

struct Inner {
    factories: Vec<Box<dyn Factory>>,
    policy: Box<PolicyOf>,
    recheck: Duration,
    /// Never held across an `await`, nor with a lock of a slot. A slot whose first load failed
    /// stays, with a problem and no cluster.
    slots: Mutex<BTreeMap<ClusterKey, Arc<Slot>>>,
    changed: watch::Sender<()>,
}

/// Sets up a [`Clusters`] map.
#[must_use]
pub struct ClustersBuilder(Inner);

impl ClustersBuilder {
    /// Puts a cluster that you already have under [`ClusterKey::Local`], with the policy that it has.
    pub fn local(self, cluster: &Cluster) -> Self {
        let slot = Arc::new(Slot::holding(cluster.clone()));
        self.0.slots.lock().insert(ClusterKey::Local, slot);
        self
    }

    /// Adds a factory, after those that are there.
    pub fn factory(mut self, factory: impl Factory) -> Self {
        self.0.factories.push(Box::new(factory));
        self
    }

    /// The cache policy of each cluster that is built. Default: no limits.
    pub fn policy(
        mut self,
        policy: impl Fn(&ClusterKey) -> Policy + Send + Sync + 'static,
    ) -> Self {
        self.0.policy = Box::new(policy);
        self
    }

    /// How often each cluster's factory is asked whether its credentials have changed. Default: 5 s.
    pub fn recheck_every(mut self, interval: Duration) -> Self {
        self.0.recheck = interval;
        self
    }

    /// The map.
    pub fn build(self) -> Clusters {
        Clusters(Arc::new(self.0))
    }
}

impl Clusters {
    /// A map with no factory yet.
    pub fn builder() -> ClustersBuilder {
        ClustersBuilder(Inner {
            factories: Vec::new(),
            policy: Box::new(|_| Policy::default()),
            recheck: DEFAULT_RECHECK,
            slots: Mutex::default(),
            changed: watch::Sender::new(()),
        })
    }

    /// The cluster of a key, built if this is its first use. Its server need not be up.
    ///
    /// # Errors
    /// When no factory supports the key, or there are no usable credentials. The next call tries again.
    pub async fn get(&self, key: &ClusterKey) -> Result<Cluster, Error> {
        if let Some(slot) = self.slot(key)
            && let Some(cluster) = slot.cluster()
        {
            return Ok(cluster.clone());
        }
        let loader = self.loader(key)?;
        let slot = self.slot_or_new(key);
        slot.build(&loader).await?;

        let is_in_map = self.slot(key).is_some_and(|now| Arc::ptr_eq(&now, &slot));
        match slot.cluster() {
            Some(cluster) if is_in_map => {
                slot.rechecking.get_or_init(|| self.spawn_recheck(key));
                Ok(cluster.clone())
            }
            _ => Err(Error::Removed(key.clone())),
        }
    }

    /// Rebuilds a cluster now, whether its credentials have changed or not.
    ///
    /// # Errors
    /// When there are no usable credentials. The cluster then keeps those that it has.
    pub async fn invalidate(&self, key: &ClusterKey) -> Result<(), Error> {
        match self.slot(key) {
            Some(slot) if slot.cluster().is_some() => slot.rebuild(&self.loader(key)?).await,
            _ => Ok(()),
        }
    }

    /// Takes a cluster out, ends its watches and frees its objects, also if others still hold it.
    pub async fn remove(&self, key: &ClusterKey) {
        let slot = self.0.slots.lock().remove(key);
        self.0.changed.send_replace(());
        if let Some(cluster) = slot.and_then(|slot| slot.cluster().cloned()) {
            cluster.cache().abandon("the cluster was removed").await;
            cluster.announce(ClusterChange::Removed);
        }
    }

    /// Why the latest look at a key's credentials failed. A cluster that was built before goes on
    /// with those that it has.
    pub fn problem(&self, key: &ClusterKey) -> Option<Error> {
        self.slot(key)?.problem()
    }

    /// The clusters that have been built.
    pub fn all(&self) -> Vec<(ClusterKey, Cluster)> {
        let slots = self.0.slots.lock();
        slots
            .iter()
            .filter_map(|(key, slot)| Some((key.clone(), slot.cluster()?.clone())))
            .collect()
    }

    /// Yields after a cluster is added, rebuilt or removed, or its [`problem`](Self::problem) changes.
    pub fn changes(&self) -> BoxStream<'static, ()> {
        crate::ticks(&self.0.changed).boxed()
    }

    fn slot(&self, key: &ClusterKey) -> Option<Arc<Slot>> {
        let slots = self.0.slots.lock();
        slots.get(key).cloned()
    }

    fn slot_or_new(&self, key: &ClusterKey) -> Arc<Slot> {
        let mut slots = self.0.slots.lock();
        slots.entry(key.clone()).or_default().clone()
    }

    fn loader<'a>(&'a self, key: &'a ClusterKey) -> Result<Loader<'a>, Error> {
        let mut factories = self.0.factories.iter();
        let Some(factory) = factories.find(|factory| factory.supports(key)) else {
            return Err(Error::Unsupported(key.clone()));
        };
        Ok(Loader {
            key,
            factory: &**factory,
            policy: &*self.0.policy,
            changed: &self.0.changed,
        })
    }

    fn spawn_recheck(&self, key: &ClusterKey) -> AbortOnDropHandle<()> {
        let task = recheck(Arc::downgrade(&self.0), key.clone(), self.0.recheck);
        AbortOnDropHandle::new(tokio::spawn(task))
    }
}

/// Asks a key's factory again and again. There is no event to wait for: a factory can only be
/// asked, and to watch a kubeconfig Secret would take more rights than `get` on its name.
///
/// The map owns this task, so the task holds the map only while it asks.
async fn recheck(map: Weak<Inner>, key: ClusterKey, interval: Duration) {
    loop {
        time::sleep(interval).await;
        let Some(clusters) = map.upgrade().map(Clusters) else {
            return;
        };
        if let Some(slot) = clusters.slot(&key)
            && slot.cluster().is_some()
            && let Ok(loader) = clusters.loader(&key)
        {
            // A failure is kept as the key's problem.
            let _ = slot.refresh(&loader).await;
        }
    }
}

impl std::fmt::Debug for Clusters {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let slots = self.0.slots.lock();
        f.debug_set().entries(slots.keys()).finish()
    }
}

impl std::fmt::Debug for ClustersBuilder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ClustersBuilder").finish_non_exhaustive()
    }
}
