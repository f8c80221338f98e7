//! Keys of clusters, and the factories that find their credentials.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::Secret;

use super::Cluster;
use crate::{BoxError, connection::Credentials};

/// What a cluster is known by in a [`Clusters`](super::Clusters) map.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum ClusterKey {
    /// The cluster given to [`ClustersBuilder::local`](super::ClustersBuilder::local).
    Local,
    /// A name, for [`Fixed`] and for factories of your own.
    Named(String),
    /// A kubeconfig context, for [`Contexts`].
    Context(String),
    /// A kubeconfig in a Secret, for [`Secrets`].
    Secret {
        /// The name to give the cluster.
        cluster: String,
        /// The name of the Secret.
        secret: String,
        /// The key of the kubeconfig in the Secret's data.
        key: String,
    },
}

impl ClusterKey {
    /// The name of the cluster that is built for this key.
    pub(super) fn name(&self) -> &str {
        match self {
            Self::Local => "",
            Self::Named(name) | Self::Context(name) | Self::Secret { cluster: name, .. } => name,
        }
    }
}

impl fmt::Display for ClusterKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local => f.write_str("the local cluster"),
            Self::Context(name) => write!(f, "the context {name:?}"),
            _ => write!(f, "the cluster {:?}", self.name()),
        }
    }
}

/// Finds the credentials of some kind of key.
pub trait Factory: Send + Sync + 'static {
    /// Whether this factory is the one for a key. The first that says so gets it.
    fn supports(&self, key: &ClusterKey) -> bool;

    /// The key's credentials as they are now. This is asked again and again, and the cluster is
    /// rebuilt when the answer changes.
    fn credentials<'a>(
        &'a self,
        key: &'a ClusterKey,
    ) -> BoxFuture<'a, Result<Credentials, BoxError>>;
}

/// One cluster with fixed credentials, under [`ClusterKey::Named`].
#[derive(Debug)]
pub struct Fixed(ClusterKey, Credentials);

impl Fixed {
    /// The cluster of this name.
    pub fn new(name: impl Into<String>, credentials: impl Into<Credentials>) -> Self {
        Self(ClusterKey::Named(name.into()), credentials.into())
    }
}

impl Factory for Fixed {
    fn supports(&self, key: &ClusterKey) -> bool {
        *key == self.0
    }

    fn credentials<'a>(
        &'a self,
        _: &'a ClusterKey,
    ) -> BoxFuture<'a, Result<Credentials, BoxError>> {
        Box::pin(async { Ok(self.1.clone()) })
    }
}

/// The contexts of a kubeconfig file, under [`ClusterKey::Context`]. The default is the usual file.
#[derive(Debug, Default)]
pub struct Contexts(Option<PathBuf>);

impl Contexts {
    /// The contexts of this file.
    pub fn of(path: impl AsRef<Path>) -> Self {
        Self(Some(path.as_ref().into()))
    }
}

impl Factory for Contexts {
    fn supports(&self, key: &ClusterKey) -> bool {
        matches!(key, ClusterKey::Context(_))
    }

    fn credentials<'a>(
        &'a self,
        key: &'a ClusterKey,
    ) -> BoxFuture<'a, Result<Credentials, BoxError>> {
        Box::pin(async { Ok(Credentials::kubeconfig(self.0.as_deref(), Some(key.name()))) })
    }
}

/// Kubeconfigs in the Secrets of one namespace, under [`ClusterKey::Secret`]. It needs only `get`
/// on each Secret, and treats each as an [untrusted kubeconfig](Credentials::untrusted_kubeconfig).
#[derive(Debug)]
pub struct Secrets {
    api: kube::Api<Secret>,
    namespace: String,
}

impl Secrets {
    /// The Secrets in this namespace of this cluster.
    pub fn new(cluster: &Cluster, namespace: &str) -> Self {
        Self {
            api: kube::Api::namespaced(cluster.client(), namespace),
            namespace: namespace.into(),
        }
    }
}

impl Factory for Secrets {
    fn supports(&self, key: &ClusterKey) -> bool {
        matches!(key, ClusterKey::Secret { .. })
    }

    fn credentials<'a>(
        &'a self,
        key: &'a ClusterKey,
    ) -> BoxFuture<'a, Result<Credentials, BoxError>> {
        Box::pin(async move {
            let ClusterKey::Secret { secret, key, .. } = key else {
                return Err("not the key of a Secret".into());
            };
            let place = format!("the Secret {secret:?} in the namespace {}", self.namespace);
            let found = self.api.get_opt(secret).await.map_err(|error| {
                format!(
                    "cannot read {place}: {}",
                    crate::connection::explain(&error)
                )
            })?;
            let data = found
                .ok_or_else(|| format!("{place} does not exist"))?
                .data
                .unwrap_or_default();
            let kubeconfig = data
                .get(key)
                .ok_or_else(|| format!("{place} has no key {key:?}"))?;
            Ok(Credentials::untrusted_kubeconfig(&kubeconfig.0)
                .map_err(|error| format!("{place}: {error}"))?)
        })
    }
}
