//! Factories, which find the credentials of a cluster by its key.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::Secret;

use super::{handle::Cluster, key::ClusterKey};
use crate::{
    BoxError,
    connection::{Credentials, CredentialsError, explain},
};

/// Finds the credentials of some kind of key.
///
/// ```
/// use futures::future::BoxFuture;
/// use watchkeeper::{BoxError, cluster::{ClusterKey, Factory}, connection::Credentials};
///
/// /// Each named cluster has a kubeconfig in one directory.
/// struct Directory(std::path::PathBuf);
///
/// impl Factory for Directory {
///     fn supports(&self, key: &ClusterKey) -> bool {
///         matches!(key, ClusterKey::Named(_))
///     }
///
///     fn credentials<'a>(&'a self, key: &'a ClusterKey) -> BoxFuture<'a, Result<Credentials, BoxError>> {
///         Box::pin(async move {
///             let ClusterKey::Named(name) = key else { return Err("not a name".into()) };
///             Ok(Credentials::kubeconfig(Some(&self.0.join(name)), None))
///         })
///     }
/// }
/// ```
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

    async fn read(&self, key: &ClusterKey) -> Result<Credentials, SecretError> {
        let ClusterKey::Secret { secret, key, .. } = key else {
            return Err(SecretError::WrongKey);
        };
        let name = SecretName {
            name: secret.clone(),
            namespace: self.namespace.clone(),
        };
        let data = match self.api.get_opt(secret).await {
            Ok(Some(found)) => found.data,
            Ok(None) => return Err(SecretError::Missing(name)),
            Err(error) => return Err(SecretError::Unreadable(name, explain(&error))),
        };
        let Some(kubeconfig) = data.as_ref().and_then(|data| data.get(key)) else {
            return Err(SecretError::NoSuchKey(name, key.clone()));
        };
        Credentials::untrusted_kubeconfig(&kubeconfig.0)
            .map_err(|error| SecretError::Unusable(name, error))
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
        Box::pin(async { Ok(self.read(key).await?) })
    }
}

#[derive(Debug)]
struct SecretName {
    name: String,
    namespace: String,
}

impl fmt::Display for SecretName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, namespace } = self;
        write!(f, "the Secret {name:?} in the namespace {namespace}")
    }
}

/// Why a Secret gives no credentials.
#[derive(Debug, thiserror::Error)]
enum SecretError {
    #[error("not the key of a Secret")]
    WrongKey,
    /// It has an explanation and no source, as kube's error may quote credentials.
    #[error("cannot read {0}: {1}")]
    Unreadable(SecretName, String),
    #[error("{0} does not exist")]
    Missing(SecretName),
    #[error("{0} has no key {1:?}")]
    NoSuchKey(SecretName, String),
    #[error("{0}: {1}")]
    Unusable(SecretName, #[source] CredentialsError),
}
