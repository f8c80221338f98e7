//! The flags that say which cluster a command talks to, and which of its namespaces it looks at.

use std::path::PathBuf;

use crate::{
    BoxError,
    cache::Cache,
    cluster::Cluster,
    connection::{Connection, Credentials, Health},
};

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("{0}; renew them, or choose another kubeconfig or context")]
    Unauthorized(String),
    #[error("{0}; check that it runs, and the kubeconfig and context")]
    Unreachable(String),
}

#[derive(clap::Args)]
pub(super) struct Connect {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, env = "WATCHKEEPER_KUBECONFIG")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context [default: the current one]
    #[arg(long, env = "WATCHKEEPER_CONTEXT")]
    context: Option<String>,
    /// The user or ServiceAccount to impersonate
    #[arg(long = "as", value_name = "USER")]
    as_user: Option<String>,
    /// A group to impersonate; may be repeated
    #[arg(long, value_name = "GROUP", requires = "as_user")]
    as_group: Vec<String>,
}

impl Connect {
    /// The cluster, once it is known to answer.
    pub async fn cluster(&self, name: &str) -> Result<Cluster, BoxError> {
        let mut credentials = match (self.kubeconfig.as_deref(), self.context.as_deref()) {
            (None, None) => Credentials::infer(),
            (path, context) => Credentials::kubeconfig(path, context),
        };
        if let Some(user) = &self.as_user {
            credentials = credentials.impersonating(user, &self.as_group);
        }
        let connection = Connection::open(credentials).await?;
        match connection.check().await {
            Health::Unauthorized(cause) => Err(Error::Unauthorized(cause).into()),
            Health::Unreachable(cause) => Err(Error::Unreachable(cause).into()),
            Health::Unknown | Health::Up => Ok(Cluster::new(name, Cache::new(connection))),
        }
    }
}

/// The namespace that a flag gives, or else the context's or the pod's.
pub(super) fn namespace_or_default(flag: Option<&str>, cluster: &Cluster) -> String {
    flag.unwrap_or(cluster.client().default_namespace()).into()
}

/// The flags of a command that looks at one namespace or at all.
#[derive(clap::Args)]
pub(super) struct Place {
    /// The namespace [default: the context's]
    #[arg(long, short)]
    namespace: Option<String>,
    /// Every namespace
    #[arg(long, short = 'A')]
    pub all_namespaces: bool,
}

impl Place {
    /// `None` is every namespace.
    pub fn only(&self, cluster: &Cluster) -> Option<String> {
        (!self.all_namespaces).then(|| namespace_or_default(self.namespace.as_deref(), cluster))
    }
}
