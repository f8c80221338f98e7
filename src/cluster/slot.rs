//! One key's place in a map: its cluster, and how that is built and rebuilt from a factory.

use std::{sync::OnceLock, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::watch, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{
    factory::Factory,
    handle::{Cluster, ClusterChange},
    key::ClusterKey,
};
use crate::{
    BoxError,
    cache::{Cache, Policy},
    connection::{Connection, CredentialsError},
};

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

/// What [`Error::Credentials`] has as text, so that it can be cloned and compared.
#[derive(Debug, thiserror::Error)]
enum LoadError {
    #[error(transparent)]
    Factory(BoxError),
    #[error(transparent)]
    Credentials(#[from] CredentialsError),
    #[error("the factory took too long")]
    TimedOut,
}

/// A hash of credentials.
type Fingerprint = [u8; 32];

pub(super) type PolicyOf = dyn Fn(&ClusterKey) -> Policy + Send + Sync;

/// What a slot needs from its map to load a key.
pub(super) struct Loader<'a> {
    pub key: &'a ClusterKey,
    pub factory: &'a dyn Factory,
    pub policy: &'a PolicyOf,
    /// Told when the cluster or its problem changes.
    pub changed: &'a watch::Sender<()>,
}

/// The cluster is set once and never replaced: new credentials go into the connection that it has.
///
/// Lock order: `fingerprint`, then `problem`.
#[derive(Default)]
pub(super) struct Slot {
    /// That of the credentials in use. It is locked throughout a load, so loads take turns.
    fingerprint: tokio::sync::Mutex<Option<Fingerprint>>,
    cluster: OnceLock<Cluster>,
    /// Why the latest load failed.
    problem: Mutex<Option<Error>>,
    /// The task that looks for new credentials. It ends with the slot.
    pub rechecking: OnceLock<AbortOnDropHandle<()>>,
}

impl Slot {
    /// A slot whose cluster needs no factory.
    pub fn holding(cluster: Cluster) -> Self {
        Self {
            cluster: cluster.into(),
            ..Self::default()
        }
    }

    pub fn cluster(&self) -> Option<&Cluster> {
        self.cluster.get()
    }

    pub fn problem(&self) -> Option<Error> {
        self.problem.lock().clone()
    }

    /// Builds the cluster, unless another caller has done that in the meantime.
    pub async fn build(&self, loader: &Loader<'_>) -> Result<(), Error> {
        let mut fingerprint = self.fingerprint.lock().await;
        if self.cluster().is_some() {
            return Ok(());
        }
        self.load(loader, &mut fingerprint).await
    }

    /// Rebuilds the cluster if its credentials have changed.
    pub async fn refresh(&self, loader: &Loader<'_>) -> Result<(), Error> {
        let mut fingerprint = self.fingerprint.lock().await;
        self.load(loader, &mut fingerprint).await
    }

    /// Rebuilds the cluster. If that fails, the next refresh does it.
    pub async fn rebuild(&self, loader: &Loader<'_>) -> Result<(), Error> {
        let mut fingerprint = self.fingerprint.lock().await;
        *fingerprint = None;
        self.load(loader, &mut fingerprint).await
    }

    /// Applies the factory's credentials, and records how that went.
    async fn load(
        &self,
        loader: &Loader<'_>,
        fingerprint: &mut Option<Fingerprint>,
    ) -> Result<(), Error> {
        let before = *fingerprint;
        let loaded = timeout(FACTORY_TIMEOUT, self.apply_credentials(loader, before)).await;
        let result = match loaded.unwrap_or(Err(LoadError::TimedOut)) {
            Ok(fresh) => {
                *fingerprint = Some(fresh);
                Ok(())
            }
            Err(error) => Err(Error::Credentials(loader.key.clone(), error.to_string())),
        };
        let is_new_problem = self.set_problem(result.clone().err());
        if is_new_problem || *fingerprint != before {
            loader.changed.send_replace(());
        }
        result
    }

    async fn apply_credentials(
        &self,
        loader: &Loader<'_>,
        in_use: Option<Fingerprint>,
    ) -> Result<Fingerprint, LoadError> {
        let asked = loader.factory.credentials(loader.key).await;
        let credentials = asked.map_err(LoadError::Factory)?;
        let fresh = credentials.fingerprint().await?;
        match self.cluster() {
            Some(_) if in_use == Some(fresh) => {}
            Some(cluster) => {
                let connection = cluster.connection();
                connection.replace_credentials(credentials).await?;
                cluster.announce(ClusterChange::Rebuilt);
            }
            None => {
                let cache = Cache::new(Connection::open(credentials).await?);
                cache.set_policy((loader.policy)(loader.key));
                if *loader.key != ClusterKey::Local {
                    cache.mark_remote();
                }
                self.cluster
                    .get_or_init(|| Cluster::new(loader.key.name(), cache));
            }
        }
        Ok(fresh)
    }

    /// Returns whether it differs from the one before.
    fn set_problem(&self, problem: Option<Error>) -> bool {
        let mut recorded = self.problem.lock();
        let differs = *recorded != problem;
        *recorded = problem;
        differs
    }
}
