//! What the cache keeps of one object.

use std::sync::{Arc, OnceLock, atomic::AtomicU32};

use serde::Deserialize;
use serde_json::Value;

use super::{
    body::Body,
    decoded::{Decoded, Recent},
    scan::Keep,
};
use crate::connection::Served;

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

/// How much of each object is fetched and kept.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Detail {
    pub body: bool,
    pub managed_fields: bool,
}

impl Detail {
    pub fn union(self, other: Self) -> Self {
        Self {
            body: self.body | other.body,
            managed_fields: self.managed_fields | other.managed_fields,
        }
    }

    pub fn common(self, other: Self) -> Self {
        Self {
            body: self.body & other.body,
            managed_fields: self.managed_fields & other.managed_fields,
        }
    }

    pub fn includes(self, other: Self) -> bool {
        self.union(other) == self
    }
}

/// The version and the detail in which objects are fetched.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Format {
    pub served: Arc<Served>,
    pub detail: Detail,
}

impl Format {
    pub fn keep(&self) -> Keep {
        let Detail {
            body,
            managed_fields,
        } = self.detail;
        Keep {
            body,
            managed_fields,
            copies: body || !self.served.name.is_secrets(),
        }
    }

    /// Whole objects of a Rust type, for views that no server describes.
    #[cfg(any(test, feature = "testing"))]
    pub fn of<K: kube::Resource<DynamicType = (), Scope: 'static>>() -> Self {
        use std::any::TypeId;
        let served = Served {
            name: crate::connection::ResourceName::of::<K>(),
            version: K::version(&()).into(),
            kind: K::kind(&()).into(),
            singular: K::kind(&()).to_lowercase(),
            short_names: Vec::new(),
            namespaced: TypeId::of::<K::Scope>()
                != TypeId::of::<kube::core::ClusterResourceScope>(),
            watchable: true,
            scalable: false,
        };
        Self {
            served: served.into(),
            detail: Detail {
                body: true,
                managed_fields: false,
            },
        }
    }
}

/// What all records of one format share.
pub(super) struct Shape {
    pub format: Format,
    /// The start of each object's JSON, up to and including its kind.
    pub head: String,
    pub recent: Recent,
}

impl Shape {
    pub fn new(format: Format) -> Self {
        let (api_version, kind) = (
            Value::from(format.served.api_version()),
            Value::from(&*format.served.kind),
        );
        Self {
            head: format!(r#"{{"apiVersion":{api_version},"kind":{kind}"#),
            format,
            recent: Recent::default(),
        }
    }
}

pub(super) struct Record {
    /// The name and then the UID, in one allocation.
    pub ids: Box<str>,
    pub name_len: u32,
    pub namespace: Arc<str>,
    /// Keys and values in turn, each followed by a NUL.
    pub labels: Arc<str>,
    pub owners: Arc<[OwnerRef]>,
    pub version: u64,
    pub generation: i64,
    pub created: i64,
    pub deleting: bool,
    /// The number of the last list that held this object, so that a relist needs no second table.
    pub listed: AtomicU32,
    pub shape: Arc<Shape>,
    pub body: Body,
    /// The decoded object, for views that keep it. The box halves the size of this field.
    pub pinned: OnceLock<Box<Decoded>>,
}

impl Record {
    pub fn name(&self) -> &str {
        &self.ids[..self.name_len as usize]
    }

    pub fn uid(&self) -> &str {
        &self.ids[self.name_len as usize..]
    }

    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        let mut parts = self.labels.split('\0');
        std::iter::from_fn(move || parts.next().zip(parts.next()))
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels()
            .find_map(|(name, value)| (name == key).then_some(value))
    }

    /// Whether this is the given state of the given object.
    pub fn is_at(&self, uid: &str, version: u64) -> bool {
        version != 0 && self.version == version && self.uid() == uid
    }

    /// Its own memory, without what it shares with other records.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.ids.len() + self.body.len()
    }
}
