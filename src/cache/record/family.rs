//! What the objects with the same owners share.

use std::sync::Arc;

use serde::Deserialize;

use super::{Compressed, Dictionary, Labels, Shape};

/// An owner reference. Whoever may write an object chooses these strings.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct OwnerRef {
    /// The owner's group and version. The version may no longer be served.
    pub api_version: String,
    /// The owner's kind.
    pub kind: String,
    /// The owner's name, in the dependent's namespace unless the kind is cluster-scoped.
    pub name: String,
    /// The owner's UID.
    pub uid: String,
    /// Whether the owner is the controller.
    pub controller: bool,
}

impl OwnerRef {
    /// The owner's API group, empty for the core group.
    pub fn group(&self) -> &str {
        self.api_version
            .split_once('/')
            .map_or("", |(group, _)| group)
    }
}

/// Objects with the same parentage are siblings, if they have any owner.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Parentage {
    pub namespace: Box<str>,
    pub owners: Box<[OwnerRef]>,
}

/// It never changes, and lives as long as one of its records. So a model outlives its own object
/// while siblings refer to it, and a better model starts a new family of the same parentage.
pub(crate) struct Family {
    pub parentage: Arc<Parentage>,
    pub shape: Arc<Shape>,
    /// What the model, and any body that is not a delta, is compressed with.
    pub dictionary: Option<Arc<Dictionary>>,
    pub model: Option<Model>,
}

/// The object that the others of its family are kept as differences from.
pub(crate) struct Model {
    pub bytes: Compressed,
    pub labels: Arc<Labels>,
    /// Of its namespace, labels and owners as they came. Those of an object with the same digest
    /// need not be parsed.
    pub digest: u64,
}

impl Family {
    /// One with no dictionary and no model.
    pub fn bare(parentage: Arc<Parentage>, shape: Arc<Shape>) -> Self {
        Self {
            parentage,
            shape,
            dictionary: None,
            model: None,
        }
    }
}
