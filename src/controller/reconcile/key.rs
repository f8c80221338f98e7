//! What a work queue holds, and its conversions to and from kube's `ObjectRef`.

use std::{fmt, sync::Arc};

use kube::runtime::reflector::{Lookup, ObjectRef};

use crate::cache::Entry;

/// The namespace and name of an object to reconcile.
///
/// ```
/// use watchkeeper::{controller::Key, k8s_openapi::api::core::v1::Pod};
/// use watchkeeper::kube::runtime::reflector::ObjectRef;
///
/// let key = Key::new("shop", "web-0");
/// assert_eq!(key.to_string(), "shop/web-0");
///
/// let reference = ObjectRef::<Pod>::from(&key);
/// assert_eq!(Key::from(reference), key);
/// ```
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Key {
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    /// The name.
    pub name: String,
}

impl Key {
    /// The key of this name in this namespace, which is `""` for a cluster-scoped object.
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    /// kube's reference to this object, for a kind that is known only at run time, such as a
    /// `DynamicObject` with its `ApiResource`. For other kinds, `ObjectRef::from` is shorter.
    pub fn to_object_ref<K: Lookup>(&self, dynamic_type: K::DynamicType) -> ObjectRef<K> {
        let reference = ObjectRef::new_with(&self.name, dynamic_type);
        if self.namespace.is_empty() {
            reference
        } else {
            reference.within(&self.namespace)
        }
    }
}

impl<K> From<&Entry<K>> for Key {
    fn from(entry: &Entry<K>) -> Self {
        Self::new(entry.namespace(), entry.name())
    }
}

impl<K: Lookup> From<ObjectRef<K>> for Key {
    fn from(reference: ObjectRef<K>) -> Self {
        Self::new(reference.namespace.unwrap_or_default(), reference.name)
    }
}

impl<K: Lookup> From<&ObjectRef<K>> for Key {
    fn from(reference: &ObjectRef<K>) -> Self {
        let namespace = reference.namespace.as_deref().unwrap_or_default();
        Self::new(namespace, &reference.name)
    }
}

impl<K: Lookup<DynamicType: Default>> From<Key> for ObjectRef<K> {
    fn from(key: Key) -> Self {
        key.to_object_ref(Default::default())
    }
}

impl<K: Lookup<DynamicType: Default>> From<&Key> for ObjectRef<K> {
    fn from(key: &Key) -> Self {
        key.to_object_ref(Default::default())
    }
}

/// The reference has the entry's uid and resourceVersion, as one that kube makes from an object.
impl<K: Lookup<DynamicType: Default>> From<&Entry<K>> for ObjectRef<K> {
    fn from(entry: &Entry<K>) -> Self {
        let mut reference = Self::from(Key::from(entry));
        if !entry.uid().is_empty() {
            reference.extra.uid = Some(entry.uid().to_owned());
        }
        if entry.resource_version() != 0 {
            reference.extra.resource_version = Some(entry.resource_version().to_string());
        }
        reference
    }
}

/// A key as the queue holds it: in one allocation, which its copies share.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct PackedKey(Arc<str>);

/// No namespace can have it in its name.
const SEPARATOR: &str = "\0";

impl PackedKey {
    pub fn unpack(&self) -> Key {
        let (namespace, name) = self.0.split_once(SEPARATOR).unwrap_or_default();
        Key::new(namespace, name)
    }
}

impl From<&Key> for PackedKey {
    fn from(key: &Key) -> Self {
        Self([&key.namespace, SEPARATOR, &key.name].concat().into())
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.namespace {
            "" => f.write_str(&self.name),
            namespace => write!(f, "{namespace}/{}", self.name),
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::{Node, Pod};
    use kube::api::{ApiResource, DynamicObject};
    use serde_json::json;

    use super::*;
    use crate::testing::Memory;

    #[test]
    fn a_key_becomes_a_reference_in_its_namespace() {
        let expected = ObjectRef::<Pod>::new("web").within("shop");
        assert_eq!(ObjectRef::from(Key::new("shop", "web")), expected);
        assert_eq!(ObjectRef::from(&Key::new("shop", "web")), expected);
    }

    #[test]
    fn a_cluster_scoped_key_becomes_a_reference_with_no_namespace() {
        assert_eq!(ObjectRef::<Node>::from(Key::new("", "a")).namespace, None);
    }

    #[test]
    fn a_key_becomes_a_reference_to_a_dynamic_kind() {
        let pods = ApiResource::erase::<Pod>(&());
        assert_eq!(
            Key::new("shop", "web").to_object_ref::<DynamicObject>(pods),
            ObjectRef::<Pod>::new("web").within("shop").erase()
        );
    }

    #[test]
    fn a_reference_becomes_a_key_in_its_namespace() {
        let reference = ObjectRef::<Pod>::new("web").within("shop");
        assert_eq!(Key::from(&reference), Key::new("shop", "web"));
        assert_eq!(Key::from(reference), Key::new("shop", "web"));
    }

    #[test]
    fn a_reference_with_no_namespace_becomes_a_cluster_scoped_key() {
        let reference = ObjectRef::<Node>::new("a");
        assert_eq!(Key::from(&reference), Key::new("", "a"));
        assert_eq!(Key::from(reference), Key::new("", "a"));
    }

    #[tokio::test]
    async fn an_entry_becomes_the_reference_that_kube_makes_from_its_object() {
        let metadata =
            json!({"namespace": "shop", "name": "web", "uid": "u", "resourceVersion": "7"});
        let pod: Pod = serde_json::from_value(json!({"metadata": metadata})).unwrap();
        let pods = Memory::new().view(&[pod]);
        let entry = pods.entry("shop", "web").unwrap().unwrap();

        let ours = ObjectRef::<Pod>::from(&entry);
        let kubes = ObjectRef::from_obj(&*entry.object().unwrap());
        assert_eq!(ours, kubes);
        assert_eq!(ours.extra.uid.as_deref(), Some("u"));
        assert_eq!(ours.extra.resource_version, kubes.extra.resource_version);
    }
}
