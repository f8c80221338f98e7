//! What a cluster is known by in a map.

use std::fmt;

/// What a cluster is known by in a [`Clusters`](super::Clusters) map.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum ClusterKey {
    /// The cluster given to [`ClustersBuilder::local`](super::ClustersBuilder::local).
    Local,
    /// A name, for [`Fixed`](super::Fixed) and for factories of your own.
    Named(String),
    /// A kubeconfig context, for [`Contexts`](super::Contexts).
    Context(String),
    /// A kubeconfig in a Secret, for [`Secrets`](super::Secrets).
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
