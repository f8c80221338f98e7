//! What the cache keeps of one object.

use std::sync::{Arc, OnceLock, atomic::AtomicU32};

use serde::Deserialize;

use super::{Shape, body::Body, decoded::Decoded};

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

/// One state of one object. There is one for each cached object, so every byte of it counts.
pub(crate) struct Record {
    /// The name and then the UID, in one allocation.
    pub ids: Box<str>,
    pub name_len: u32,
    /// Half the size of an `Arc<str>`.
    pub namespace: Arc<String>,
    /// Keys and values in turn, each followed by a NUL.
    pub labels: Arc<str>,
    pub owners: Arc<[OwnerRef]>,
    /// 0 from the rare aggregated API whose resourceVersions are no numbers.
    pub version: u64,
    /// Of the object as it came, so it can be compared only within one shape.
    pub checksum: u32,
    pub generation: i64,
    /// In seconds since 1970.
    pub created: i64,
    pub deleting: bool,
    /// The number of the last list that held this object, so that a relist needs no second table.
    pub listed: AtomicU32,
    pub shape: Arc<Shape>,
    pub body: Body,
    /// The decoded object, for views that keep it. The box halves the size of this field.
    pub pinned: OnceLock<Box<Decoded>>,
}

// With its two counts it just fits an allocation of 160 bytes, and the next size is 192.
const _: () = assert!(size_of::<Record>() <= 144);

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

    /// Whether this is the given version of the given object. A restore of etcd gives versions out
    /// again, so the same state also needs the same checksum.
    pub fn is_at(&self, uid: &str, version: u64) -> bool {
        version != 0 && self.version == version && self.uid() == uid
    }

    /// Whether both stand for one state of one object, perhaps in two formats.
    pub fn is_same_state(&self, other: &Self) -> bool {
        let is_comparable = Arc::ptr_eq(&self.shape, &other.shape);
        self.is_at(other.uid(), other.version)
            && (!is_comparable || self.checksum == other.checksum)
    }

    /// Its own memory, without what it shares with other records.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.ids.len() + self.body.len()
    }
}
