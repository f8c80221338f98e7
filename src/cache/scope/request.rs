//! What one view asks to follow.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{FieldSelector, LabelSelector, Namespaces};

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
///
/// ```
/// use watchkeeper::cache::{Mode, Scope};
///
/// let web_in_shop = Scope::namespace("shop").labels("app=web".parse()?).mode(Mode::Metadata);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Scope {
    pub(in crate::cache) namespaces: Namespaces,
    pub(in crate::cache) labels: LabelSelector,
    pub(in crate::cache) fields: FieldSelector,
    pub(in crate::cache) mode: Option<Mode>,
    pub(in crate::cache) managed_fields: bool,
    pub(in crate::cache) keep_decoded: bool,
    pub(in crate::cache) sharded: Option<bool>,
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
        Self {
            namespaces,
            labels: LabelSelector::default(),
            fields: FieldSelector::default(),
            mode: None,
            managed_fields: false,
            keep_decoded: false,
            sharded: None,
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
    /// followed by name. The cache's [`Policy`](super::Policy) wins over this.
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

    /// Whether the view keeps only this replica's [shards](crate::controller::RuntimeBuilder::shards),
    /// once it is given to a sharded controller. Default: yes, unless some controller may need it
    /// in other namespaces than those of its keys.
    pub fn sharded(self, sharded: bool) -> Self {
        Self {
            sharded: Some(sharded),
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
