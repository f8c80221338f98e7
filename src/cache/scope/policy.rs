//! What a cluster allows to be cached.

use std::collections::{BTreeMap, BTreeSet};

use crate::connection::ResourceName;

/// Limits on one cluster's cache that win over every [`Scope`](super::Scope). The default has none.
///
/// ```
/// use watchkeeper::cache::Policy;
///
/// let policy = Policy::default().uncached("secrets".parse()?).confine("pods".parse()?, ["shop"]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[must_use]
pub struct Policy {
    pub(in crate::cache) uncached: BTreeSet<ResourceName>,
    pub(in crate::cache) confined: BTreeMap<ResourceName, BTreeSet<String>>,
    pub(in crate::cache) paged: Option<bool>,
    pub(in crate::cache) json_only: bool,
    pub(in crate::cache) compression: Option<bool>,
    pub(in crate::cache) smallest_models: bool,
}

impl Policy {
    /// Never caches this resource: its views read live.
    pub fn uncached(mut self, resource: ResourceName) -> Self {
        self.uncached.insert(resource);
        self
    }

    /// Always lists by pages. By default only whole objects are, and only from Kubernetes 1.34 on,
    /// which serves pages from its cache. An older server decodes each page from etcd, and so does
    /// a newer one while its cache is filling after a start.
    pub fn paged_lists(self) -> Self {
        Self {
            paged: Some(true),
            ..self
        }
    }

    /// Streams every list that the server can stream. That costs it more CPU than pages from its
    /// cache, and never makes it read etcd.
    pub fn streaming_lists(self) -> Self {
        Self {
            paged: Some(false),
            ..self
        }
    }

    /// Asks for JSON even where the server has protobuf. Reads give the same either way, and JSON
    /// costs both ends more. It applies from the next request on.
    pub fn json_only(self) -> Self {
        Self {
            json_only: true,
            ..self
        }
    }

    /// Whether to ask for lists in gzip. By default only the clusters that a
    /// [`Clusters`](crate::cluster::Clusters) map builds do, as they are usually far away.
    pub fn compression(self, is_on: bool) -> Self {
        Self {
            compression: Some(is_on),
            ..self
        }
    }

    /// Compresses every model by zstd, in the stores that are made from now on. With pods that saves
    /// a thirtieth of the memory, and a cold get takes 40% longer.
    #[cfg(feature = "operator")]
    pub(crate) fn smallest_models(self) -> Self {
        Self {
            smallest_models: true,
            ..self
        }
    }

    /// Follows and reads this resource in these namespaces at most.
    pub fn confine(
        mut self,
        resource: ResourceName,
        namespaces: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.confined
            .entry(resource)
            .or_default()
            .extend(namespaces.into_iter().map(Into::into));
        self
    }
}
