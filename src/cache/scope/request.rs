//! What a view follows, and what a cluster allows to be cached.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{FieldSelector, LabelSelector, Namespaces};
use crate::connection::ResourceName;

/// How much of each object is cached. Later variants hold more.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[schemars(
    description = "How much to cache: Full, Metadata, or None to read live. Default: Full, and Metadata for Secrets."
)]
#[non_exhaustive]
pub enum Mode {
    /// Nothing: reads go to the server.
    None,
    /// The metadata.
    Metadata,
    /// The whole object.
    Full,
}

/// Which objects of a resource a view follows, and how much of each.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Scope {
    pub(super) namespaces: Namespaces,
    pub(super) labels: LabelSelector,
    pub(super) fields: FieldSelector,
    pub(super) mode: Option<Mode>,
    pub(super) managed_fields: bool,
    pub(super) keep_decoded: bool,
    pub(super) live: bool,
}

impl Scope {
    /// Every object in every namespace.
    pub fn all() -> Self {
        Self::namespaces(Namespaces::all())
    }

    /// Every object in one namespace.
    pub fn namespace(name: impl Into<String>) -> Self {
        Self::namespaces(Namespaces::named([name]))
    }

    /// Every object in these namespaces.
    pub fn namespaces(namespaces: Namespaces) -> Self {
        let (labels, fields) = Default::default();
        Self {
            namespaces,
            labels,
            fields,
            mode: None,
            managed_fields: false,
            keep_decoded: false,
            live: false,
        }
    }

    /// The namespaces that it covers.
    pub fn covered_namespaces(&self) -> &Namespaces {
        &self.namespaces
    }

    /// Has the server send only objects with these labels. Each distinct selector is its own watch.
    pub fn labels(self, labels: LabelSelector) -> Self {
        Self { labels, ..self }
    }

    /// Has the server send only objects with these fields. Each distinct selector is its own watch.
    pub fn fields(self, fields: FieldSelector) -> Self {
        Self { fields, ..self }
    }

    /// How much to cache. Default: what the view's type needs, and metadata for Secrets that are
    /// followed by name. The cache's [`Policy`] wins over this.
    pub fn mode(self, mode: Mode) -> Self {
        Self {
            mode: Some(mode),
            ..self
        }
    }

    /// Keeps `managedFields`, which are dropped by default. Views that share the watch see them too.
    pub fn keep_managed_fields(self) -> Self {
        Self {
            managed_fields: true,
            ..self
        }
    }

    /// Keeps each object decoded from its first read until it changes. That makes repeated lists
    /// cheap, and takes about thirty times the memory.
    pub fn keep_decoded(self) -> Self {
        Self {
            keep_decoded: true,
            ..self
        }
    }
}

/// Limits on one cluster's cache that win over every [`Scope`]. The default has none.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[must_use]
pub struct Policy {
    pub(super) uncached: BTreeSet<ResourceName>,
    pub(super) confined: BTreeMap<ResourceName, BTreeSet<String>>,
    pub(super) paged: bool,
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
