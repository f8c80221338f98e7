//! Turns objects into records, sharing what they have in common.

use std::{
    borrow::Borrow,
    collections::{HashMap, HashSet},
    hash::Hash,
    sync::{Arc, Weak},
};

use super::{
    boundary::{Identity, RawObject},
    last_made::LastMade,
    sampler::Sampler,
};
use crate::{
    cache::record::{
        Body, Family, Format, Ids, Known, Labels, Packing, Parentage, Parts, Record, Shape,
        compress, differences, keep_model,
    },
    protobuf::Message,
};

/// Below this, a zstd frame is no smaller than what it holds.
const MIN_PACKED_BYTES: usize = 200;
/// A sweep comes when the shared values have doubled since the last, and grown by this many more.
const MIN_GROWTH_BETWEEN_SWEEPS: usize = 256;

/// Makes the records of one resource. It keeps no record alive, and a record needs no packer to be read.
#[derive(Default)]
pub(crate) struct Packer {
    shapes: Vec<Weak<Shape>>,
    label_keys: HashSet<Arc<str>>,
    label_sets: HashSet<Arc<Labels>>,
    /// The latest of each parentage, which the next object joins if it can.
    families: HashMap<Arc<Parentage>, Weak<Family>>,
    shared_after_sweep: usize,
    sampler: Sampler,
    /// Siblings are neighbours in a list, and mostly have the same labels too.
    last_labels: LastMade<Labels>,
    last_parentage: LastMade<Parentage>,
    /// The object at hand, kept for its capacity.
    scratch: Vec<u8>,
}

/// An object on its way to a record.
struct Incoming<'a> {
    parentage: Arc<Parentage>,
    shape: Arc<Shape>,
    known: Known<'a>,
    bytes: &'a [u8],
}

/// The body that has been made of an [`Incoming`] object, and the family that it needs.
struct Packed {
    family: Arc<Family>,
    packing: Packing,
    /// Empty unless it is compressed or a delta.
    bytes: Vec<u8>,
}

impl Packed {
    fn plain(family: Arc<Family>) -> Self {
        Self {
            family,
            packing: Packing::Plain,
            bytes: Vec::new(),
        }
    }
}

impl Packer {
    /// The one shape that all records in this format and encoding have.
    fn shape(&mut self, format: &Format, message: Option<&'static Message>) -> Arc<Shape> {
        let mut known = self.shapes.iter().filter_map(Weak::upgrade);
        if let Some(shape) = known.find(|shape| shape.message == message && shape.format == *format)
        {
            return shape;
        }
        self.shapes.retain(|shape| shape.strong_count() > 0);
        let shape = Arc::new(Shape::new(format.clone(), message));
        self.shapes.push(Arc::downgrade(&shape));
        shape
    }

    /// A record to keep.
    pub fn pack(&mut self, object: &dyn RawObject, format: &Format) -> Record {
        let is_secret = format.served.name.is_secrets();
        self.record(object, format, |packer, incoming| {
            let packed = if incoming.bytes.len() < MIN_PACKED_BYTES {
                None
            } else if is_secret {
                // A dictionary or a sibling would keep a Secret's data after its deletion.
                packer.by_itself(&incoming)
            } else if incoming.parentage.owners.is_empty() {
                packer.sampler.see(incoming.bytes);
                packer.by_itself(&incoming)
            } else {
                packer
                    .as_sibling(&incoming)
                    .or_else(|| packer.as_model(&incoming))
            };
            packed.unwrap_or_else(|| Packed::plain(packer.family(&incoming, |_| true)))
        })
    }

    /// A record that is about to be read and dropped, and so is not worth compressing.
    pub fn plain(&mut self, object: &dyn RawObject, format: &Format) -> Record {
        self.record(object, format, |_, incoming| {
            Packed::plain(Family::bare(incoming.parentage, incoming.shape).into())
        })
    }

    /// Forgets shared values that no record uses any more.
    pub fn sweep(&mut self) {
        self.label_sets.retain(|set| Arc::strong_count(set) > 1);
        self.label_keys.retain(|keys| Arc::strong_count(keys) > 1);
        self.families
            .retain(|parentage, _| Arc::strong_count(parentage) > 1);
        self.shared_after_sweep = self.shared_count();
        self.scratch = Vec::new();
    }

    fn shared_count(&self) -> usize {
        self.label_keys.len() + self.label_sets.len() + self.families.len()
    }

    fn record(
        &mut self,
        object: &dyn RawObject,
        format: &Format,
        pack: impl FnOnce(&mut Self, Incoming<'_>) -> Packed,
    ) -> Record {
        if self.shared_count() > 2 * self.shared_after_sweep + MIN_GROWTH_BETWEEN_SWEEPS {
            self.sweep();
        }
        let identity = object.identity();
        let metadata = object.metadata();
        let ids = ids_of(&identity);
        let known = Known {
            ids: Ids {
                both: ids.as_bytes(),
                name_len: identity.name.len(),
            },
            version: identity.version,
            created: metadata.created,
        };
        let shape = self.shape(format, object.message());
        let mut bytes = std::mem::take(&mut self.scratch);
        bytes.clear();
        object.write(&shape, &mut bytes);

        let incoming = Incoming {
            parentage: self.parentage_of(object, &identity.namespace, metadata.raw_owners),
            shape,
            known,
            bytes: &bytes,
        };
        let packed = pack(self, incoming);
        let parts = Parts {
            ids: known.ids,
            version: known.version,
            generation: metadata.generation,
            created: known.created,
            deleting: metadata.deleting,
            body: Body {
                packing: packed.packing,
                bytes: match packed.packing {
                    Packing::Plain => &bytes,
                    _ => &packed.bytes,
                },
            },
        };
        let labels = self.labels_of(object, metadata.raw_labels);
        let record = Record::new(parts, packed.family, labels, object.checksum());
        // A Secret's data must not outlast it here.
        if !format.served.name.is_secrets() {
            self.scratch = bytes;
        }
        record
    }

    fn labels_of(&mut self, object: &dyn RawObject, raw: &[u8]) -> Arc<Labels> {
        if let Some(labels) = self.last_labels.get(raw) {
            return labels;
        }
        let texts = object.labels();
        let labels = Labels {
            keys: share(&mut self.label_keys, texts.keys.as_str()),
            values: texts.values.as_str().into(),
        };
        let labels = share(&mut self.label_sets, labels);
        self.last_labels.set(raw, &labels);
        labels
    }

    fn parentage_of(
        &mut self,
        object: &dyn RawObject,
        namespace: &str,
        raw_owners: &[u8],
    ) -> Arc<Parentage> {
        if let Some(parentage) = self.last_parentage.get(raw_owners)
            && *parentage.namespace == *namespace
        {
            return parentage;
        }
        let parentage = self.share_parentage(Parentage {
            namespace: namespace.into(),
            owners: object.owners().into(),
        });
        self.last_parentage.set(raw_owners, &parentage);
        parentage
    }

    fn share_parentage(&mut self, parentage: Parentage) -> Arc<Parentage> {
        if let Some((shared, _)) = self.families.get_key_value(&parentage) {
            return shared.clone();
        }
        let shared = Arc::new(parentage);
        self.families.insert(shared.clone(), Weak::new());
        shared
    }

    fn latest_family(&self, incoming: &Incoming<'_>) -> Option<Arc<Family>> {
        let family = self.families.get(&incoming.parentage)?.upgrade()?;
        Arc::ptr_eq(&family.shape, &incoming.shape).then_some(family)
    }

    /// The latest family if that `will_do`, or else a new one without a model.
    fn family(
        &mut self,
        incoming: &Incoming<'_>,
        will_do: impl Fn(&Family) -> bool,
    ) -> Arc<Family> {
        match self.latest_family(incoming) {
            Some(family) if will_do(&family) => family,
            _ => self.start_family(incoming, Box::default()),
        }
    }

    fn start_family(&mut self, incoming: &Incoming<'_>, model: Box<[u8]>) -> Arc<Family> {
        let family = Arc::new(Family {
            parentage: incoming.parentage.clone(),
            shape: incoming.shape.clone(),
            dictionary: self.sampler.dictionary.clone(),
            model,
        });
        self.families
            .insert(incoming.parentage.clone(), Arc::downgrade(&family));
        family
    }

    fn by_itself(&mut self, incoming: &Incoming<'_>) -> Option<Packed> {
        let has_dictionary = self.sampler.dictionary.is_some();
        let family = self.family(incoming, |family| {
            family.dictionary.is_some() == has_dictionary
        });
        Some(Packed {
            bytes: compress(incoming.bytes, family.dictionary.as_deref())?,
            packing: Packing::Compressed,
            family,
        })
    }

    fn as_sibling(&self, incoming: &Incoming<'_>) -> Option<Packed> {
        let family = self.latest_family(incoming)?;
        // A poor match, such as a running pod against a pending one, becomes the new model instead.
        let worthwhile = family.model.len() * 3 / 4;
        Some(Packed {
            bytes: differences(&family, incoming.bytes, incoming.known, worthwhile)?,
            packing: Packing::Delta,
            family,
        })
    }

    /// Starts a family with an object as the model for its later siblings.
    fn as_model(&mut self, incoming: &Incoming<'_>) -> Option<Packed> {
        self.sampler.see(incoming.bytes);
        let model = compress(incoming.bytes, self.sampler.dictionary.as_deref())?;
        let family = self.start_family(incoming, model.into());
        keep_model(&family, incoming.bytes);
        Some(Packed {
            family,
            packing: Packing::Model,
            bytes: Vec::new(),
        })
    }
}

/// The equal value in the set, where this one is put if there is none.
fn share<T, V>(set: &mut HashSet<Arc<T>>, value: V) -> Arc<T>
where
    T: Hash + Eq + ?Sized,
    V: Borrow<T> + Into<Arc<T>>,
{
    if let Some(shared) = set.get(value.borrow()) {
        return shared.clone();
    }
    let shared = value.into();
    set.insert(shared.clone());
    shared
}

/// The name and then the UID.
fn ids_of(identity: &Identity<'_>) -> String {
    let name = &*identity.name;
    match &*identity.uid {
        // Some aggregated APIs give no UID, and the object's path has to stand in.
        "" => [name, &identity.namespace, "/", name].concat(),
        uid => [name, uid].concat(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::cache::record::scan::Cursor;

    fn pod(rng: &mut fastrand::Rng, owner: u64) -> Value {
        let mut family = fastrand::Rng::with_seed(owner);
        let env: Vec<String> = (0..40).map(|_| format!("{:x}", family.u128(..))).collect();
        let owners = json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "rs", "uid": owner.to_string()}]);
        let name = format!("p-{}", rng.u32(..));
        let uid = format!("{:x}", rng.u128(..));
        let metadata =
            json!({"name": name, "uid": uid, "labels": {"app": "web"}, "ownerReferences": owners});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"env": env, "unknown": [null]}})
    }

    /// Four rounds over 150 owners.
    fn packed_pods() -> (Packer, Vec<Value>, Vec<Record>) {
        let mut packer = Packer::default();
        let mut rng = fastrand::Rng::with_seed(1);
        let format = Format::of::<k8s_openapi::api::core::v1::Pod>();
        let pods: Vec<Value> = (0..600).map(|number| pod(&mut rng, number % 150)).collect();
        let mut records = Vec::new();
        for pod in &pods {
            let json = pod.to_string();
            records.push(packer.pack(&Cursor::new(json.as_bytes()).object().unwrap(), &format));
        }
        (packer, pods, records)
    }

    #[test]
    fn objects_unpack_whole() {
        let (packer, pods, records) = packed_pods();
        assert!(packer.sampler.dictionary.is_some());
        for (pod, record) in pods.iter().zip(&records) {
            let json = record.unpack().unwrap();
            assert_eq!(&serde_json::from_slice::<Value>(&json).unwrap(), pod);
        }
    }

    #[test]
    fn a_sibling_takes_a_fraction_of_its_model() {
        let (_, _, records) = packed_pods();
        let delta = records[599].parts().body.bytes;
        assert!(delta.len() * 4 < records[149].family.model.len());
        assert!(Arc::ptr_eq(&records[599].family, &records[149].family));
    }

    /// Objects of one namespace that are large enough for a dictionary, and nearly equal.
    fn packed_alike(format: &Format, owners: &Value) -> (Packer, Vec<Record>) {
        let mut packer = Packer::default();
        let data = String::from_iter((0..1000).map(|number| format!("{number},")));
        let mut records = Vec::new();
        for number in 0..60 {
            let metadata = json!({"name": number.to_string(), "ownerReferences": owners});
            let json = json!({"metadata": metadata, "data": data}).to_string();
            let record = packer.pack(&Cursor::new(json.as_bytes()).object().unwrap(), format);
            records.push(record);
        }
        for record in &records {
            let object: Value = serde_json::from_slice(&record.unpack().unwrap()).unwrap();
            assert_eq!(object["data"], data);
        }
        (packer, records)
    }

    #[test]
    fn objects_without_owners_use_the_dictionary_once_there_is_one() {
        let format = Format::of::<k8s_openapi::api::core::v1::ConfigMap>();
        let (_, records) = packed_alike(&format, &json!([]));
        assert!(Arc::ptr_eq(&records[0].family, &records[1].family));
        assert!(records[59].bytes() * 4 < records[0].bytes());
    }

    #[test]
    fn nothing_that_secrets_share_holds_their_data() {
        let format = Format::of::<k8s_openapi::api::core::v1::Secret>();
        let (packer, records) = packed_alike(&format, &json!([{"kind": "Owner", "uid": "1"}]));
        assert!(packer.sampler.seen == 0 && packer.scratch.is_empty());
        for record in records {
            assert!(record.family.model.is_empty() && record.family.dictionary.is_none());
        }
    }

    #[test]
    fn a_sibling_in_another_format_starts_a_family() {
        let mut format = Format::of::<k8s_openapi::api::core::v1::Pod>();
        let (mut packer, pods, _records) = packed_pods();
        format.detail.managed_fields = true;
        let json = pods[0].to_string();
        let record = packer.pack(&Cursor::new(json.as_bytes()).object().unwrap(), &format);
        assert_eq!(record.shape().format, format);
    }

    #[test]
    fn a_small_object_does_not_depend_on_a_large_sibling() {
        let mut packer = Packer::default();
        let mut rng = fastrand::Rng::with_seed(1);
        let [large, small] = [100_000, 300].map(|size| {
            let data = String::from_iter((0..size).map(|_| rng.alphanumeric()));
            let metadata = json!({"ownerReferences": [{"uid": "1"}]});
            let json = json!({"metadata": metadata, "data": data}).to_string();
            let format = Format::of::<k8s_openapi::api::core::v1::ConfigMap>();
            packer.pack(&Cursor::new(json.as_bytes()).object().unwrap(), &format)
        });
        assert!(!Arc::ptr_eq(&large.family, &small.family));
    }

    #[test]
    fn equal_labels_are_kept_once() {
        let (_, _, records) = packed_pods();
        assert!(Arc::ptr_eq(&records[0].labels, &records[599].labels));
    }

    #[test]
    fn labels_with_other_values_share_their_keys() {
        let mut packer = Packer::default();
        let [one, other] = ["", "web"].map(|app| {
            let json = json!({"metadata": {"labels": {"app": app, "tier": ""}}}).to_string();
            let format = Format::of::<k8s_openapi::api::core::v1::Pod>();
            packer.pack(&Cursor::new(json.as_bytes()).object().unwrap(), &format)
        });
        assert!(Arc::ptr_eq(&one.labels.keys, &other.labels.keys));
        assert!(one.labels().eq([("app", ""), ("tier", "")]));
        assert!(other.labels().eq([("app", "web"), ("tier", "")]));
    }

    #[test]
    fn the_same_owner_in_another_namespace_is_another_parentage() {
        let mut packer = Packer::default();
        for namespace in ["shop", "bank"] {
            let metadata = json!({"namespace": namespace, "ownerReferences": [{"uid": "1"}]});
            let json = json!({"metadata": metadata}).to_string();
            let format = Format::of::<k8s_openapi::api::core::v1::Pod>();
            let record = packer.pack(&Cursor::new(json.as_bytes()).object().unwrap(), &format);
            assert_eq!(record.namespace(), namespace);
        }
    }

    #[test]
    fn a_model_goes_with_its_last_record_and_needs_no_sweep() {
        let (_packer, _, records) = packed_pods();
        let family = Arc::downgrade(&records[0].family);
        drop(records);
        assert!(family.upgrade().is_none());
    }

    #[test]
    fn what_was_shared_goes_with_its_last_record() {
        let (mut packer, _, records) = packed_pods();
        drop(records);
        packer.sweep();
        assert_eq!(packer.shared_count(), 0);
    }
}
