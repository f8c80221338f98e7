//! One state of one object, as readers see it.

use std::{borrow::Cow, collections::BTreeMap, fmt, marker::PhantomData, sync::Arc};

use k8s_openapi::jiff::Timestamp;
use kube::core::DynamicObject;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::json;

use super::{
    OwnerRef, Record,
    unpacked::{ReadError, Unpacked},
};
use crate::{
    cache::{Error, scope::ExistingNamespace},
    connection::Served,
};

/// serde quotes the value that did not fit, which may be of any size.
const MAX_CAUSE_CHARS: usize = 300;

/// A Rust type that objects can be read as: one of k8s-openapi's, a derived one, `DynamicObject`
/// or `PartialObjectMeta`.
pub trait Object: kube::Resource + DeserializeOwned + Send + Sync + 'static {}

impl<K: kube::Resource + DeserializeOwned + Send + Sync + 'static> Object for K {}

/// What an entry's view allows and asks for.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Access {
    pub body: bool,
    pub keep_decoded: bool,
}

/// One state of one object, still packed. Cloning it and reading its metadata decode nothing.
///
/// ```no_run
/// use watchkeeper::{cache::{Query, View}, k8s_openapi::api::core::v1::Pod};
///
/// # fn demo(pods: View<Pod>) -> Result<(), watchkeeper::cache::Error> {
/// for entry in pods.entries(&Query::namespace("shop"))? {
///     if entry.controller().is_none() {
///         println!("{entry} has no controller: {:?}", entry.object()?.status);
///     }
/// }
/// # Ok(()) }
/// ```
pub struct Entry<K = DynamicObject> {
    record: Arc<Record>,
    access: Access,
    _type: PhantomData<fn() -> K>,
}

impl<K> Entry<K> {
    pub(in crate::cache) fn new(record: Arc<Record>, access: Access) -> Self {
        let access = Access {
            body: access.body && record.shape().format.detail.body,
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
        self.record.namespace()
    }

    /// The UID.
    pub fn uid(&self) -> &str {
        self.record.uid()
    }

    /// The resourceVersion. Within a resource, a later write has a larger one.
    pub fn resource_version(&self) -> u64 {
        self.record.version()
    }

    /// The generation, or 0 for a kind that has none.
    pub fn generation(&self) -> i64 {
        self.record.parts().generation
    }

    /// The creationTimestamp.
    pub fn created(&self) -> Timestamp {
        Timestamp::from_second(self.record.parts().created).unwrap_or_default()
    }

    /// Whether it has a deletionTimestamp.
    pub fn is_deleting(&self) -> bool {
        self.record.parts().deleting
    }

    /// The value of one label.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.record.label(key)
    }

    /// All labels.
    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.record.labels()
    }

    /// The value of one annotation. Unlike a label, it has to be unpacked.
    pub fn annotation(&self, key: &str) -> Option<String> {
        self.annotations().remove(key)
    }

    /// All annotations. This unpacks the object, and decodes nothing else of it.
    pub fn annotations(&self) -> BTreeMap<String, String> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Annotated {
            metadata: Metadata,
        }
        #[derive(Default, Deserialize)]
        struct Metadata {
            annotations: Option<BTreeMap<String, String>>,
        }
        let object = self.metadata().and_then(|metadata| self.parse(&metadata));
        let object: Annotated = object.unwrap_or_else(|error| {
            tracing::error!(%error, "giving no annotations");
            Annotated::default()
        });
        object.metadata.annotations.unwrap_or_default()
    }

    /// All owner references.
    pub fn owners(&self) -> &[OwnerRef] {
        self.record.owners()
    }

    /// The owner reference that is marked as the controller.
    pub fn controller(&self) -> Option<&OwnerRef> {
        self.owners().iter().find(|owner| owner.controller)
    }

    /// The resource and version that it was read as.
    pub fn served(&self) -> &Arc<Served> {
        &self.record.shape().format.served
    }

    /// Whether both are the very same record. Unlike equal resourceVersions, that proves equal
    /// contents also after a restore of etcd.
    pub(crate) fn is_same_record(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.record, &other.record)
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
        Ok(self.whole()?.into_json())
    }

    /// The JSON of the object with only `apiVersion`, `kind` and `metadata`.
    pub fn metadata_json(&self) -> Cow<'_, [u8]> {
        match self.metadata() {
            Ok(metadata) => metadata.into_json(),
            Err(error) => {
                tracing::error!(%error, "giving only the metadata that is kept unpacked");
                self.known_metadata().into()
            }
        }
    }

    /// Decodes the object as any type, each time anew. A struct with just the fields that you need
    /// decodes several times faster than a whole object.
    ///
    /// # Errors
    /// When its view holds only metadata, or the object does not fit `T`.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, Error> {
        self.parse(&self.whole()?)
    }

    /// Whether its view holds more than metadata.
    pub(crate) fn has_body(&self) -> bool {
        self.access.body
    }

    /// All that its view holds of it.
    pub(crate) fn to_value(&self) -> Result<serde_json::Value, Error> {
        if self.access.body {
            self.decode()
        } else {
            self.parse(&self.metadata()?)
        }
    }

    fn whole(&self) -> Result<Unpacked<'_>, Error> {
        if !self.access.body {
            return Err(Error::MetadataOnly {
                resource: self.served().name.clone(),
            });
        }
        Unpacked::whole(&self.record).map_err(|error| self.unreadable(error))
    }

    fn metadata(&self) -> Result<Unpacked<'_>, Error> {
        Unpacked::metadata(&self.record).map_err(|error| self.unreadable(error))
    }

    /// What can be told of the object without its body.
    fn known_metadata(&self) -> Vec<u8> {
        let metadata = json!({
            "name": self.name(),
            "namespace": self.namespace(),
            "uid": self.uid(),
            "resourceVersion": self.resource_version().to_string(),
            "labels": self.labels().collect::<serde_json::Value>(),
        });
        format!(r#"{},"metadata":{metadata}}}"#, self.record.shape().head).into()
    }

    fn parse<T: DeserializeOwned>(&self, unpacked: &Unpacked<'_>) -> Result<T, Error> {
        unpacked.parse().map_err(|error| match error {
            // serde quotes the value that did not fit.
            ReadError::Type(error) if self.served().name.is_secrets() => {
                self.unreadable(format_args!("at byte {}", error.column()))
            }
            error => self.unreadable(error),
        })
    }

    fn unreadable(&self, cause: impl fmt::Display) -> Error {
        Error::Decode {
            resource: self.served().name.clone(),
            object: self.to_string(),
            cause: cause.to_string().chars().take(MAX_CAUSE_CHARS).collect(),
        }
    }
}

/// Whether a decoded object may stay among the recently decoded.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Remember {
    Yes,
    No,
}

impl<K: Object> Entry<K> {
    /// The decoded object. From the third read in a short time, it costs only a lookup.
    ///
    /// # Errors
    /// When its view holds only metadata and `K` is more, or the object does not fit `K`.
    pub fn object(&self) -> Result<Arc<K>, Error> {
        self.object_remembered(Remember::Yes)
    }

    /// The object as a value of its own, which is shared with no other reader.
    pub(in crate::cache) fn owned_object(&self) -> Result<K, Error> {
        let unpacked = self.unpack_for_type()?;
        match unpacked.read_directly().and_then(Arc::into_inner) {
            Some(object) => Ok(object),
            None => self.parse(&unpacked),
        }
    }

    pub(super) fn object_remembered(&self, remember: Remember) -> Result<Arc<K>, Error> {
        if let Some(object) = self.already_decoded() {
            return Ok(object);
        }
        let unpacked = self.unpack_for_type()?;
        let object = match unpacked.read_directly::<K>() {
            Some(object) => object,
            None => Arc::new(self.parse(&unpacked)?),
        };
        let record = &self.record;
        if self.access.keep_decoded && record.pinned.set(Box::new(object.clone())).is_ok() {
            return Ok(object);
        }
        if remember == Remember::Yes && !self.served().name.is_secrets() {
            record
                .shape()
                .recent
                .put(record, object.clone(), unpacked.json_size());
        }
        Ok(object)
    }

    /// Whether its decoded object is kept, so that reading it costs nothing.
    pub(super) fn is_pinned(&self) -> bool {
        self.record.pinned.get().is_some()
    }

    fn already_decoded(&self) -> Option<Arc<K>> {
        // Another view may have decoded a body that this one must not show.
        if !self.access.body && !K::metadata_api() {
            return None;
        }
        let pinned = self
            .record
            .pinned
            .get()
            .and_then(|object| Arc::clone(object).downcast().ok());
        pinned.or_else(|| self.record.shape().recent.get(&self.record))
    }

    fn unpack_for_type(&self) -> Result<Unpacked<'_>, Error> {
        if K::metadata_api() {
            self.metadata()
        } else {
            self.whole()
        }
    }
}

impl<K> ExistingNamespace for Entry<K> {
    fn name(&self) -> &str {
        self.record.name()
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.record.label(key)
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

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;
    use kube::core::PartialObjectMeta;
    use serde_json::Value;

    use super::*;
    use crate::cache::{
        codec::fixtures,
        record::{Body, Compressed, Family, Method, Model, Packing, Parts},
    };

    fn entry<K>(body: Body<'_>) -> Entry<K> {
        let sound = fixtures::record("shop/web", 7);
        let family = Family {
            model: Some(Model {
                bytes: Compressed::new(b"{}", Method::Zstd, None).unwrap(),
                labels: sound.labels.clone(),
                digest: 0,
            }),
            ..Family::bare(sound.family.parentage.clone(), sound.shape().clone())
        };
        let parts = Parts {
            body,
            ..sound.parts()
        };
        let record = Record::new(parts, family.into(), sound.labels.clone(), 0);
        Entry::new(
            record.into(),
            Access {
                body: true,
                keep_decoded: false,
            },
        )
    }

    /// A delta that copies more than its model has.
    fn damaged() -> Body<'static> {
        Body {
            packing: Packing::Delta,
            bytes: &[0, 99],
        }
    }

    fn plain(bytes: &[u8]) -> Body<'_> {
        let packing = Packing::Plain;
        Body { packing, bytes }
    }

    #[test]
    fn a_body_that_does_not_unpack_is_an_error_that_names_its_object() {
        let errors = [
            entry::<ConfigMap>(damaged()).json().unwrap_err(),
            entry::<ConfigMap>(damaged()).object().unwrap_err(),
            entry::<PartialObjectMeta<ConfigMap>>(damaged())
                .object()
                .unwrap_err(),
        ];
        for error in errors.map(|error| error.to_string()) {
            assert!(
                error.contains("shop/web") && error.contains("packed form"),
                "{error}"
            );
        }
    }

    #[test]
    fn the_metadata_of_a_body_that_does_not_unpack_still_names_its_object() {
        let json: Value =
            serde_json::from_slice(&entry::<ConfigMap>(damaged()).metadata_json()).unwrap();
        assert_eq!(json["kind"], "ConfigMap");
        assert_eq!(json["metadata"]["name"], "web");
        assert_eq!(json["metadata"]["resourceVersion"], "7");
    }

    #[test]
    fn a_body_that_is_no_utf_8_says_so() {
        let error = entry::<ConfigMap>(plain(b"{\"a\":\"\xff\"}"))
            .object()
            .unwrap_err();
        assert!(error.to_string().contains("utf-8"), "{error}");
    }

    #[test]
    fn an_object_is_shared_from_its_second_read_on() {
        let entry = entry::<ConfigMap>(plain(b"{}"));
        let [first, second, third] = [(); 3].map(|()| entry.object().unwrap());
        assert!(!Arc::ptr_eq(&first, &second));
        assert!(Arc::ptr_eq(&second, &third));
    }
}
