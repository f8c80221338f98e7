//! One state of one object, as readers see it.

use std::{borrow::Cow, fmt, marker::PhantomData, sync::Arc};

use k8s_openapi::jiff::Timestamp;
use kube::core::DynamicObject;
use serde::de::DeserializeOwned;

use super::{
    Error, OwnerRef,
    record::Record,
    scan::{Cursor, Keep},
};
use crate::connection::Served;

/// A Rust type that objects can be read as: one of k8s-openapi's, a derived one, `DynamicObject`
/// or `PartialObjectMeta`.
pub trait Object: kube::Resource + DeserializeOwned + Send + Sync + 'static {}

impl<K: kube::Resource + DeserializeOwned + Send + Sync + 'static> Object for K {}

/// What an entry's view allows and asks for.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Access {
    pub body: bool,
    pub keep_decoded: bool,
}

/// One state of one object, still packed. Cloning it and reading its metadata decode nothing.
pub struct Entry<K = DynamicObject> {
    pub(super) record: Arc<Record>,
    access: Access,
    _type: PhantomData<fn() -> K>,
}

impl<K> Entry<K> {
    pub(super) fn new(record: Arc<Record>, access: Access) -> Self {
        let access = Access {
            body: access.body && record.shape.format.detail.body,
            ..access
        };
        Self {
            record,
            access,
            _type: PhantomData,
        }
    }

    /// The name.
    pub fn name(&self) -> &str {
        self.record.name()
    }

    /// The namespace, empty for a cluster-scoped object.
    pub fn namespace(&self) -> &str {
        &self.record.namespace
    }

    /// The UID.
    pub fn uid(&self) -> &str {
        self.record.uid()
    }

    /// The resourceVersion. Within a resource, a later write has a larger one.
    pub fn resource_version(&self) -> u64 {
        self.record.version
    }

    /// The generation, or 0 for a kind that has none.
    pub fn generation(&self) -> i64 {
        self.record.generation
    }

    /// The creationTimestamp.
    pub fn created(&self) -> Timestamp {
        Timestamp::from_second(self.record.created).unwrap_or_default()
    }

    /// Whether it has a deletionTimestamp.
    pub fn is_deleting(&self) -> bool {
        self.record.deleting
    }

    /// The value of one label.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.record.label(key)
    }

    /// All labels.
    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.record.labels()
    }

    /// All owner references.
    pub fn owners(&self) -> &[OwnerRef] {
        &self.record.owners
    }

    /// The owner reference that is marked as the controller.
    pub fn controller(&self) -> Option<&OwnerRef> {
        self.owners().iter().find(|owner| owner.controller)
    }

    /// The resource and version that it was read as.
    pub fn served(&self) -> &Arc<Served> {
        &self.record.shape.format.served
    }

    /// The same entry, to be decoded as another type.
    pub fn cast<T>(&self) -> Entry<T> {
        Entry {
            record: self.record.clone(),
            access: self.access,
            _type: PhantomData,
        }
    }

    /// The object's JSON, unknown fields included.
    ///
    /// # Errors
    /// When its view holds only metadata.
    pub fn json(&self) -> Result<Cow<'_, [u8]>, Error> {
        if !self.access.body {
            return Err(Error::MetadataOnly {
                resource: self.served().name.clone(),
            });
        }
        Ok(self.record.body.unpack())
    }

    /// The JSON of the object with only `apiVersion`, `kind` and `metadata`.
    pub fn metadata_json(&self) -> Cow<'_, [u8]> {
        let (json, shape) = (self.record.body.unpack(), &self.record.shape);
        if !shape.format.detail.body {
            return json;
        }
        let keep = Keep {
            body: false,
            managed_fields: true,
            copies: !self.served().name.is_secrets(),
        };
        let mut metadata = Vec::new();
        Cursor::new(&json)
            .object()
            .unwrap_or_default()
            .write(&shape.head, keep, &mut metadata);
        metadata.into()
    }

    /// Decodes the object as any type, each time anew. A struct with just the fields that you need
    /// decodes several times faster than a whole object.
    ///
    /// # Errors
    /// When its view holds only metadata, or the object does not fit `T`.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, Error> {
        self.parse(&self.json()?)
    }

    fn parse<T: DeserializeOwned>(&self, json: &[u8]) -> Result<T, Error> {
        // Checking UTF-8 once is faster than letting serde check each string.
        serde_json::from_str(str::from_utf8(json).unwrap_or_default()).map_err(|error| {
            let resource = self.served().name.clone();
            // serde quotes the value that did not fit.
            let cause = if resource.is_secrets() {
                format!("at byte {}", error.column())
            } else {
                error.to_string()
            };
            Error::Decode {
                resource,
                object: self.to_string(),
                cause: cause.chars().take(300).collect(),
            }
        })
    }
}

impl<K: Object> Entry<K> {
    /// The decoded object. From the third read in a short time, it costs only a lookup.
    ///
    /// # Errors
    /// When its view holds only metadata and `K` is more, or the object does not fit `K`.
    pub fn object(&self) -> Result<Arc<K>, Error> {
        self.object_remembered(true)
    }

    pub(super) fn object_remembered(&self, remember: bool) -> Result<Arc<K>, Error> {
        let (record, recent) = (&self.record, &self.record.shape.recent);
        if self.access.body || K::metadata_api() {
            let pinned = record
                .pinned
                .get()
                .and_then(|object| Arc::clone(object).downcast().ok());
            if let Some(object) = pinned.or_else(|| recent.get(record)) {
                return Ok(object);
            }
        }
        let json = if K::metadata_api() {
            self.metadata_json()
        } else {
            self.json()?
        };
        let object = Arc::new(self.parse::<K>(&json)?);
        let pinned =
            self.access.keep_decoded && record.pinned.set(Box::new(object.clone())).is_ok();
        if remember && !pinned && !self.served().name.is_secrets() {
            recent.put(record, object.clone(), json.len());
        }
        Ok(object)
    }
}

impl<K> Clone for Entry<K> {
    fn clone(&self) -> Self {
        self.cast()
    }
}

/// `namespace/name`, or the name alone.
impl<K> fmt::Display for Entry<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace() {
            "" => f.write_str(self.name()),
            namespace => write!(f, "{namespace}/{}", self.name()),
        }
    }
}

impl<K> fmt::Debug for Entry<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {self}@{}",
            self.served().kind,
            self.resource_version()
        )
    }
}
