//! Turns objects into records, sharing what they have in common.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock, Weak, atomic::AtomicU32},
};

use super::boundary::{Metadata, RawObject};
use crate::{
    cache::record::{Body, Dictionary, Format, Model, OwnerRef, Record, Shape, Standalone},
    protobuf::Message,
};

const DICTIONARY_BYTES: usize = 32 * 1024;
/// Sampling only every few objects spreads the dictionary over more of them.
const SAMPLE_EVERY: usize = 4;
/// Below this, a zstd frame is no smaller than what it holds.
const MIN_PACKED_BYTES: usize = 200;
/// A sweep comes when the shared values have doubled since the last, and grown by this many more.
const MIN_GROWTH_BETWEEN_SWEEPS: usize = 256;

/// Makes the records of one resource. It keeps no record alive, and a record needs no packer to be read.
#[derive(Default)]
pub(crate) struct Packer {
    shapes: Vec<Weak<Shape>>,
    namespaces: HashMap<Box<str>, Arc<String>>,
    label_sets: HashSet<Arc<str>>,
    /// For each list of owners, the dependent that its siblings are packed against.
    models: HashMap<Arc<[OwnerRef]>, Weak<Standalone>>,
    shared_after_sweep: usize,
    /// Made once, from the first `samples`.
    dictionary: Option<Arc<Dictionary>>,
    samples: Vec<u8>,
    standalones: usize,
    /// Siblings are neighbours in a list, so the last model unpacked is usually the next one needed.
    last_model: UnpackedModel,
    /// The object at hand, kept for its capacity.
    scratch: Vec<u8>,
}

#[derive(Default)]
struct UnpackedModel {
    packed: Weak<Standalone>,
    model: Model,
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
        self.record(object, format, |packer, owners, bytes| {
            if bytes.len() < MIN_PACKED_BYTES {
                None
            } else if is_secret {
                // A dictionary or a sibling would keep a Secret's data after its deletion.
                Some(Body::standalone(Standalone::pack(bytes, None)?.into()))
            } else {
                packer
                    .as_sibling(owners, bytes)
                    .or_else(|| packer.as_model(owners, bytes))
            }
        })
    }

    /// A record that is about to be read and dropped, and so is not worth compressing.
    pub fn plain(&mut self, object: &dyn RawObject, format: &Format) -> Record {
        self.record(object, format, |_, _, _| None)
    }

    /// Forgets shared values that no record uses any more.
    pub fn sweep(&mut self) {
        self.namespaces
            .retain(|_, name| Arc::strong_count(name) > 1);
        self.label_sets.retain(|set| Arc::strong_count(set) > 1);
        self.models
            .retain(|owners, _| Arc::strong_count(owners) > 1);
        self.shared_after_sweep = self.shared_count();
        self.scratch = Vec::new();
    }

    fn shared_count(&self) -> usize {
        self.namespaces.len() + self.label_sets.len() + self.models.len()
    }

    /// The bytes are kept as they are where `compress` gives `None`.
    fn record(
        &mut self,
        object: &dyn RawObject,
        format: &Format,
        compress: impl FnOnce(&mut Self, &[OwnerRef], &[u8]) -> Option<Body>,
    ) -> Record {
        if self.shared_count() > 2 * self.shared_after_sweep + MIN_GROWTH_BETWEEN_SWEEPS {
            self.sweep();
        }
        let Metadata {
            labels,
            owners,
            generation,
            created,
            deleting,
        } = object.metadata();
        let owners = self.share_owners(owners);

        let shape = self.shape(format, object.message());
        let mut bytes = std::mem::take(&mut self.scratch);
        bytes.clear();
        object.write(&shape, &mut bytes);
        let body = compress(self, &owners, &bytes).unwrap_or_else(|| Body::plain(&bytes));
        // A Secret's data must not outlast it here.
        if !format.served.name.is_secrets() {
            self.scratch = bytes;
        }

        let identity = object.identity();
        let name = &*identity.name;
        let ids = match &*identity.uid {
            // Some aggregated APIs give no UID, and the object's path has to stand in.
            "" => [name, &identity.namespace, "/", name].concat(),
            uid => [name, uid].concat(),
        };
        Record {
            ids: ids.into(),
            name_len: name.len() as u32,
            namespace: self.share_namespace(&identity.namespace),
            labels: self.share_labels(&labels),
            owners,
            version: identity.version,
            checksum: object.checksum(),
            generation,
            created,
            deleting,
            listed: AtomicU32::new(0),
            shape,
            body,
            pinned: OnceLock::new(),
        }
    }

    fn share_namespace(&mut self, name: &str) -> Arc<String> {
        if let Some(shared) = self.namespaces.get(name) {
            return shared.clone();
        }
        let shared = Arc::new(name.to_owned());
        self.namespaces.insert(name.into(), shared.clone());
        shared
    }

    fn share_labels(&mut self, text: &str) -> Arc<str> {
        if let Some(shared) = self.label_sets.get(text) {
            return shared.clone();
        }
        let shared: Arc<str> = text.into();
        self.label_sets.insert(shared.clone());
        shared
    }

    /// Objects with no owner are no siblings, so they get no entry in `models`.
    fn share_owners(&mut self, owners: Vec<OwnerRef>) -> Arc<[OwnerRef]> {
        if owners.is_empty() {
            return Arc::default();
        }
        if let Some((shared, _)) = self.models.get_key_value(&owners[..]) {
            return shared.clone();
        }
        let shared: Arc<[OwnerRef]> = owners.into();
        self.models.insert(shared.clone(), Weak::new());
        shared
    }

    fn as_sibling(&mut self, owners: &[OwnerRef], bytes: &[u8]) -> Option<Body> {
        let model = self.models.get(owners)?.upgrade()?;
        if self.last_model.packed.as_ptr() != Arc::as_ptr(&model) {
            // A model that does not unpack is replaced, like any other that does not fit.
            self.last_model.model.set(&model.unpack().ok()?);
            self.last_model.packed = Arc::downgrade(&model);
        }
        // A poor match, such as a running pod against a pending one, becomes the new model instead.
        let worthwhile = model.len() * 3 / 4;
        Body::against(model, &mut self.last_model.model, bytes, worthwhile)
    }

    /// Packs an object by itself, as the model for its later siblings.
    fn as_model(&mut self, owners: &[OwnerRef], bytes: &[u8]) -> Option<Body> {
        self.sample(bytes);
        let packed = Arc::new(Standalone::pack(bytes, self.dictionary.clone())?);
        if let Some(model) = self.models.get_mut(owners) {
            *model = Arc::downgrade(&packed);
            self.last_model.packed = model.clone();
            self.last_model.model.set(bytes);
        }
        Some(Body::standalone(packed))
    }

    fn sample(&mut self, bytes: &[u8]) {
        self.standalones += 1;
        if self.dictionary.is_some() || !self.standalones.is_multiple_of(SAMPLE_EVERY) {
            return;
        }
        self.samples
            .extend_from_slice(&bytes[..bytes.len().min(DICTIONARY_BYTES / 4)]);
        if self.samples.len() >= DICTIONARY_BYTES {
            let samples = std::mem::take(&mut self.samples);
            self.dictionary = Dictionary::new(&samples).map(Arc::new);
        }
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
        assert!(packer.dictionary.is_some());
        for (pod, record) in pods.iter().zip(&records) {
            let json = record.body.unpack().unwrap();
            assert_eq!(&serde_json::from_slice::<Value>(&json).unwrap(), pod);
        }
    }

    #[test]
    fn a_sibling_takes_a_fraction_of_its_model() {
        let (_, _, records) = packed_pods();
        assert!(records[599].body.len() * 4 < records[149].body.len());
    }

    #[test]
    fn equal_labels_are_kept_once() {
        let (_, _, records) = packed_pods();
        assert!(Arc::ptr_eq(&records[0].labels, &records[599].labels));
    }

    #[test]
    fn what_was_shared_goes_with_its_last_record() {
        let (mut packer, _, records) = packed_pods();
        drop(records);
        packer.sweep();
        assert_eq!(packer.shared_count(), 0);
    }
}
