//! A connection with its cache and writer, and the map of many such clusters.
//!
//! ```no_run
//! use watchkeeper::cluster::{Cluster, ClusterKey, Clusters, Contexts};
//!
//! # async fn demo() -> Result<(), Box<dyn std::error::Error>> {
//! let local = Cluster::infer().await?;
//! let clusters = Clusters::builder().local(&local).factory(Contexts::default()).build();
//! let staging = clusters.get(&ClusterKey::Context("staging".into())).await?;
//! println!("{} is {:?}", staging.name(), staging.connection().check().await);
//! # Ok(()) }
//! ```

mod condition;
mod factory;
mod map;
mod writer;

use std::sync::Arc;

use futures::{StreamExt, stream::BoxStream};
use tokio::sync::watch;

pub use self::{
    condition::{condition, set_condition},
    factory::{ClusterKey, Contexts, Factory, Fixed, Secrets},
    map::{Clusters, ClustersBuilder, Error},
    writer::{Writable, Writer},
};
use crate::{
    cache::Cache,
    connection::{Connection, Credentials, CredentialsError},
};

/// One cluster. Clones share everything, and stay valid when its credentials are replaced.
#[derive(Debug, Clone)]
pub struct Cluster {
    name: Arc<str>,
    cache: Cache,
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
        Ok(Self::new(
            "",
            Cache::new(Connection::open(credentials.into()).await?),
        ))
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
}

/// Clusters are equal when they are clones.
impl PartialEq for Cluster {
    fn eq(&self, other: &Self) -> bool {
        self.latest.same_channel(&other.latest)
    }
}

impl Eq for Cluster {}
