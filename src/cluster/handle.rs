//! One cluster as its users hold it: a name, a cache, and notices from its map.

use std::sync::Arc;

use futures::{StreamExt, stream::BoxStream};
use tokio::sync::watch;

use super::{children::Child, writer::Writer};
use crate::{
    cache::Cache,
    connection::{Connection, Credentials, CredentialsError},
};

/// One cluster. Clones share everything, and stay valid when its credentials are replaced.
///
/// ```no_run
/// use watchkeeper::{cache::Scope, cluster::Cluster, k8s_openapi::api::core::v1::Pod};
///
/// # async fn demo() -> Result<(), watchkeeper::BoxError> {
/// let cluster = Cluster::infer().await?;
/// let pods = cluster.cache().follow::<Pod>(Scope::all());
/// let writer = cluster.writer("my-operator");
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Cluster {
    name: Arc<str>,
    cache: Cache,
    /// Nobody is told its first value. The channel is also what clones have in common.
    latest: watch::Sender<ClusterChange>,
}

/// What its map did to a cluster.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ClusterChange {
    /// It has new credentials. Its views list again and report only real differences.
    Rebuilt,
    /// It is no longer in the map. Its views are empty, and every read fails.
    Removed,
}

impl Cluster {
    /// The cluster of the default kubeconfig, or else the one that this process runs in.
    ///
    /// # Errors
    /// When there is neither, or the kubeconfig is unusable.
    pub async fn infer() -> Result<Self, CredentialsError> {
        Self::connect(Credentials::infer()).await
    }

    /// The cluster that these credentials lead to, with the empty name.
    ///
    /// # Errors
    /// When the credentials are unusable. The server need not be up.
    pub async fn connect(credentials: impl Into<Credentials>) -> Result<Self, CredentialsError> {
        let connection = Connection::open(credentials.into()).await?;
        Ok(Self::new("", Cache::new(connection)))
    }

    /// A cluster with no server, where every request fails. An operator that is built on it can
    /// print its [manifests](crate::controller::RuntimeBuilder::manifests) for running in `namespace`.
    /// Call it inside a tokio runtime.
    pub fn offline(namespace: &str) -> Self {
        Self::new("", Cache::new(Connection::offline_in(namespace)))
    }

    /// A cluster around a cache of your own. The name is its `cluster` label in metrics and logs.
    pub fn new(name: &str, cache: Cache) -> Self {
        Self {
            name: name.into(),
            cache,
            latest: watch::Sender::new(ClusterChange::Rebuilt),
        }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its cache.
    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    /// Its connection.
    pub fn connection(&self) -> &Connection {
        self.cache.connection()
    }

    /// A kube client for it; see [`Connection::client`].
    pub fn client(&self) -> kube::Client {
        self.connection().client()
    }

    /// A writer whose field manager and Event source is `manager`.
    pub fn writer(&self, manager: &str) -> Writer {
        Writer::new(self.client(), manager)
    }

    /// What its map does to it from now on.
    pub fn changes(&self) -> BoxStream<'static, ClusterChange> {
        let next = |mut latest: watch::Receiver<ClusterChange>| async {
            latest.changed().await.ok()?;
            let change = *latest.borrow_and_update();
            Some((change, latest))
        };
        futures::stream::unfold(self.latest.subscribe(), next).boxed()
    }

    /// Tells every holder of [`changes`](Self::changes).
    pub(super) fn announce(&self, change: ClusterChange) {
        self.latest.send_replace(change);
    }
}

impl Child {
    /// It lives in this cluster, of which the controller needs a view of its kind.
    pub fn in_cluster(self, cluster: &Cluster) -> Self {
        self.on_server(cluster.cache.server())
    }
}

/// Clusters are equal when they are clones.
impl PartialEq for Cluster {
    fn eq(&self, other: &Self) -> bool {
        self.latest.same_channel(&other.latest)
    }
}

impl Eq for Cluster {}
