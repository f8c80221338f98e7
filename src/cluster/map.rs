//! Clusters by key, each built once and rebuilt when its credentials change.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use futures::{StreamExt, stream::BoxStream};
use parking_lot::Mutex;
use tokio::{sync::watch, time};
use tokio_util::task::AbortOnDropHandle;

use super::{Cluster, ClusterChange, ClusterKey, Factory};
use crate::{
    BoxError,
    cache::{Cache, Policy},
    connection::Connection,
};

const DEFAULT_RECHECK: Duration = Duration::from_secs(5);
const FACTORY_TIMEOUT: Duration = Duration::from_secs(30);

/// Why a map has no cluster for a key.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No factory supports the key.
    #[error("no factory supports {0}")]
    Unsupported(ClusterKey),
    /// The factory failed, or its credentials are unusable. The text says why.
    #[error("no credentials for {0}: {1}")]
    Credentials(ClusterKey, String),
    /// The key was removed while its cluster was being built.
    #[error("{0} was removed")]
    Removed(ClusterKey),
}

/// A map of clusters. Clones share it. No lock spans clusters, so a slow one delays no other.
#[derive(Clone)]
pub struct Clusters(Arc<Inner>);

type PolicyOf = dyn Fn(&ClusterKey) -> Policy + Send + Sync;

struct Inner {
    factories: Vec<Box<dyn Factory>>,
    policy: Box<PolicyOf>,
    recheck: Duration,
    slots: Mutex<BTreeMap<ClusterKey, Arc<Slot>>>,
    changed: watch::Sender<()>,
}

#[derive(Default)]
struct Slot {
    /// The fingerprint of the credentials in use. Held while they are fetched and applied.
    fingerprint: tokio::sync::Mutex<Option<[u8; 32]>>,
    cluster: OnceLock<Cluster>,
    problem: Mutex<Option<Error>>,
    rechecking: OnceLock<AbortOnDropHandle<()>>,
}

/// Sets up a [`Clusters`] map.
#[must_use]
pub struct ClustersBuilder(Inner);

impl ClustersBuilder {
    /// Puts a cluster that you already have under [`ClusterKey::Local`], with the policy that it has.
    pub fn local(self, cluster: &Cluster) -> Self {
        let slot = Slot {
            cluster: cluster.clone().into(),
            ..Slot::default()
        };
        self.0.slots.lock().insert(ClusterKey::Local, slot.into());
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
        let (factories, slots, changed) = Default::default();
        ClustersBuilder(Inner {
            factories,
            policy: Box::new(|_| Policy::default()),
            recheck: DEFAULT_RECHECK,
            slots,
            changed,
        })
    }

    /// The cluster of a key, built if this is its first use. Its server need not be up.
    ///
    /// # Errors
    /// When no factory supports the key, or there are no usable credentials. The next call tries again.
    pub async fn get(&self, key: &ClusterKey) -> Result<Cluster, Error> {
        let known = self
            .0
            .slots
            .lock()
            .get(key)
            .and_then(|slot| slot.cluster.get().cloned());
        if let Some(cluster) = known {
            return Ok(cluster);
        }
        self.factory(key)?;
        let slot = self.0.slots.lock().entry(key.clone()).or_default().clone();
        let mut fingerprint = slot.fingerprint.lock().await;
        if slot.cluster.get().is_none() {
            self.load(key, &slot, &mut fingerprint).await?;
        }
        let is_ours = self
            .0
            .slots
            .lock()
            .get(key)
            .is_some_and(|current| Arc::ptr_eq(current, &slot));
        let cluster = slot
            .cluster
            .get()
            .filter(|_| is_ours)
            .ok_or_else(|| Error::Removed(key.clone()))?;
        slot.rechecking.get_or_init(|| {
            AbortOnDropHandle::new(tokio::spawn(recheck(Arc::downgrade(&self.0), key.clone())))
        });
        Ok(cluster.clone())
    }

    /// Rebuilds a cluster now, whether its credentials have changed or not.
    ///
    /// # Errors
    /// When there are no usable credentials. The cluster then keeps those that it has.
    pub async fn invalidate(&self, key: &ClusterKey) -> Result<(), Error> {
        self.reload(key, true).await
    }

    /// Takes a cluster out, ends its watches and frees its objects, also if others still hold it.
    pub async fn remove(&self, key: &ClusterKey) {
        let slot = self.0.slots.lock().remove(key);
        self.0.changed.send_replace(());
        if let Some(cluster) = slot.and_then(|slot| slot.cluster.get().cloned()) {
            cluster.cache().abandon("the cluster was removed").await;
            cluster.latest.send_replace(ClusterChange::Removed);
        }
    }

    /// Why the latest look at a key's credentials failed. A cluster that was built before goes on
    /// with those that it has.
    pub fn problem(&self, key: &ClusterKey) -> Option<Error> {
        self.0.slots.lock().get(key)?.problem.lock().clone()
    }

    /// The clusters that have been built.
    pub fn all(&self) -> Vec<(ClusterKey, Cluster)> {
        self.0
            .slots
            .lock()
            .iter()
            .filter_map(|(key, slot)| Some((key.clone(), slot.cluster.get()?.clone())))
            .collect()
    }

    /// Yields after a cluster is added, rebuilt or removed, or its [`problem`](Self::problem) changes.
    pub fn changes(&self) -> BoxStream<'static, ()> {
        crate::ticks(&self.0.changed).boxed()
    }

    fn factory(&self, key: &ClusterKey) -> Result<&dyn Factory, Error> {
        let factory = self
            .0
            .factories
            .iter()
            .find(|factory| factory.supports(key));
        factory
            .map(|factory| &**factory)
            .ok_or_else(|| Error::Unsupported(key.clone()))
    }

    async fn reload(&self, key: &ClusterKey, force: bool) -> Result<(), Error> {
        let slot = self
            .0
            .slots
            .lock()
            .get(key)
            .filter(|slot| slot.cluster.get().is_some())
            .cloned();
        let Some(slot) = slot else { return Ok(()) };
        let mut fingerprint = slot.fingerprint.lock().await;
        fingerprint.take_if(|_| force);
        self.load(key, &slot, &mut fingerprint).await
    }

    async fn load(
        &self,
        key: &ClusterKey,
        slot: &Slot,
        fingerprint: &mut Option<[u8; 32]>,
    ) -> Result<(), Error> {
        let (factory, before) = (self.factory(key)?, *fingerprint);
        let loading = async {
            let credentials = factory.credentials(key).await?;
            let fresh = Some(credentials.fingerprint().await?);
            match slot.cluster.get() {
                Some(_) if fresh == before => {}
                Some(cluster) => {
                    cluster
                        .connection()
                        .replace_credentials(credentials)
                        .await?;
                    cluster.latest.send_replace(ClusterChange::Rebuilt);
                }
                None => {
                    let cache = Cache::new(Connection::open(credentials).await?);
                    cache.set_policy((self.0.policy)(key));
                    slot.cluster.get_or_init(|| Cluster::new(key.name(), cache));
                }
            }
            *fingerprint = fresh;
            Ok::<_, BoxError>(())
        };
        let loaded = time::timeout(FACTORY_TIMEOUT, loading)
            .await
            .unwrap_or_else(|_| Err("the factory took too long".into()));
        let problem = loaded
            .err()
            .map(|error| Error::Credentials(key.clone(), error.to_string()));
        if std::mem::replace(&mut *slot.problem.lock(), problem.clone()) != problem
            || *fingerprint != before
        {
            self.0.changed.send_replace(());
        }
        problem.map_or(Ok(()), Err)
    }
}

async fn recheck(map: Weak<Inner>, key: ClusterKey) {
    while let Some(interval) = map.upgrade().map(|map| map.recheck) {
        time::sleep(interval).await;
        let Some(map) = map.upgrade() else { return };
        // A failure is kept as the key's problem.
        let _ = Clusters(map).reload(&key, false).await;
    }
}

impl std::fmt::Debug for Clusters {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.0.slots.lock().keys()).finish()
    }
}

impl std::fmt::Debug for ClustersBuilder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ClustersBuilder").finish_non_exhaustive()
    }
}
