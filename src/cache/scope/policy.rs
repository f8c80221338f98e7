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
    pub(in crate::cache) paged: bool,
}

impl Policy {
    /// Never caches this resource: its views read live.
    pub fn uncached(mut self, resource: ResourceName) -> Self {
        self.uncached.insert(resource);
        self
    }

    /// Lists by pages even where the server can stream. That syncs sooner, and takes more of the
    /// server's memory.
    pub fn paged_lists(self) -> Self {
        Self {
            paged: true,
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
