//! Turns scanned objects into records, sharing what they have in common.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock, Weak, atomic::AtomicU32},
};

use k8s_openapi::jiff::Timestamp;

use super::{
    body::{Body, Dictionary, Solo},
    record::{Format, OwnerRef, Record, Shape},
    scan::{self, Scanned},
};

const DICTIONARY_BYTES: usize = 32 * 1024;
/// Sampling only every few objects spreads the dictionary over more of them.
const SAMPLE_EVERY: usize = 4;
/// Below this, a zstd frame is no smaller than the JSON.
const MIN_PACKED_BYTES: usize = 200;

#[derive(Default)]
pub(super) struct Packer {
    shapes: Vec<Weak<Shape>>,
    /// Namespaces and label sets.
    strings: HashSet<Arc<str>>,
    /// For each list of owners, the dependent that its siblings are packed against.
    families: HashMap<Arc<[OwnerRef]>, Weak<Solo>>,
    shared_after_sweep: usize,
    dictionary: Option<Arc<Dictionary>>,
    samples: Vec<u8>,
    solos: usize,
    /// Siblings are neighbours in a list, so the last one unpacked is usually the next one needed.
    recent: (Weak<Solo>, Vec<u8>),
    json: Vec<u8>,
}

impl Packer {
    pub fn shape(&mut self, format: &Format) -> Arc<Shape> {
        self.shapes.retain(|shape| shape.strong_count() > 0);
        self.shapes
            .iter()
            .filter_map(Weak::upgrade)
            .find(|shape| shape.format == *format)
            .unwrap_or_else(|| {
                let shape = Arc::new(Shape::new(format.clone()));
                self.shapes.push(Arc::downgrade(&shape));
                shape
            })
    }

    /// A record to keep.
    pub fn pack(&mut self, object: &Scanned<'_>, shape: &Arc<Shape>) -> Record {
        let owners = self.owners(object);
        let mut json = std::mem::take(&mut self.json);
        json.clear();
        object.write(&shape.head, shape.format.keep(), &mut json);
        let packed = if json.len() < MIN_PACKED_BYTES {
            None
        } else if shape.format.served.name.is_secrets() {
            // A dictionary or a sibling would keep a Secret's data after its deletion.
            Solo::pack(&json, None).map(|solo| Body::Solo(solo.into()))
        } else {
            self.against_sibling(&owners, &json)
                .or_else(|| self.solo(&owners, &json))
        };
        let body = packed.unwrap_or_else(|| Body::Plain(json[..].into()));
        self.json = json;
        self.record(object, shape, owners, body)
    }

    /// A record that is about to be read and dropped, and so is not worth compressing.
    pub fn plain(&mut self, object: &Scanned<'_>, shape: &Arc<Shape>) -> Record {
        let owners = self.owners(object);
        self.json.clear();
        object.write(&shape.head, shape.format.keep(), &mut self.json);
        let body = Body::Plain(self.json[..].into());
        self.record(object, shape, owners, body)
    }

    /// Forgets shared values that no record uses any more.
    pub fn sweep(&mut self) {
        self.strings.retain(|string| Arc::strong_count(string) > 1);
        self.families
            .retain(|owners, _| Arc::strong_count(owners) > 1);
        self.shared_after_sweep = self.strings.len() + self.families.len();
        self.json = Vec::new();
    }

    fn record(
        &mut self,
        object: &Scanned<'_>,
        shape: &Arc<Shape>,
        owners: Arc<[OwnerRef]>,
        body: Body,
    ) -> Record {
        if self.strings.len() + self.families.len() > 2 * self.shared_after_sweep + 256 {
            self.sweep();
        }
        let (namespace, name, uid) = (
            object.text("namespace"),
            object.text("name"),
            object.text("uid"),
        );
        let ids = if uid.is_empty() {
            [&*name, &namespace, "/", &name].concat()
        } else {
            [&*name, &uid].concat()
        };
        let mut labels = String::new();
        for (key, value) in scan::members(object.field("labels")) {
            labels.extend([
                &*String::from_utf8_lossy(key),
                "\0",
                &scan::text(value),
                "\0",
            ]);
        }
        Record {
            ids: ids.into(),
            name_len: name.len() as u32,
            namespace: self.share(&namespace),
            labels: self.share(&labels),
            owners,
            version: version_of(object),
            generation: str::from_utf8(object.field("generation"))
                .ok()
                .and_then(|n| n.parse().ok())
                .unwrap_or(0),
            created: object
                .text("creationTimestamp")
                .parse()
                .map_or(0, Timestamp::as_second),
            deleting: !object.text("deletionTimestamp").is_empty(),
            listed: AtomicU32::new(0),
            shape: shape.clone(),
            body,
            pinned: OnceLock::new(),
        }
    }

    fn share(&mut self, text: &str) -> Arc<str> {
        self.strings.get(text).cloned().unwrap_or_else(|| {
            let shared: Arc<str> = text.into();
            self.strings.insert(shared.clone());
            shared
        })
    }

    fn owners(&mut self, object: &Scanned<'_>) -> Arc<[OwnerRef]> {
        let owners: Vec<OwnerRef> = match object.field("ownerReferences") {
            [] => return Arc::default(),
            json => serde_json::from_slice(json).unwrap_or_default(),
        };
        self.families
            .get_key_value(&owners[..])
            .map(|(shared, _)| shared.clone())
            .unwrap_or_else(|| {
                let shared: Arc<[OwnerRef]> = owners.into();
                self.families.insert(shared.clone(), Weak::new());
                shared
            })
    }

    fn against_sibling(&mut self, owners: &[OwnerRef], json: &[u8]) -> Option<Body> {
        let sibling = self.families.get(owners)?.upgrade()?;
        if self.recent.0.as_ptr() != Arc::as_ptr(&sibling) {
            self.recent = (Arc::downgrade(&sibling), sibling.unpack()?);
        }
        // A poor match, such as a running pod against a pending one, becomes the new model instead.
        let worthwhile = sibling.len() * 3 / 4;
        Body::against(sibling, &self.recent.1, json, worthwhile)
    }

    fn solo(&mut self, owners: &[OwnerRef], json: &[u8]) -> Option<Body> {
        self.solos += 1;
        if self.dictionary.is_none() && self.solos.is_multiple_of(SAMPLE_EVERY) {
            self.samples
                .extend_from_slice(&json[..json.len().min(DICTIONARY_BYTES / 4)]);
            if self.samples.len() >= DICTIONARY_BYTES {
                self.dictionary = Dictionary::new(&std::mem::take(&mut self.samples)).map(Arc::new);
            }
        }
        let solo = Arc::new(Solo::pack(json, self.dictionary.clone())?);
        if let Some(model) = self.families.get_mut(owners) {
            *model = Arc::downgrade(&solo);
            self.recent.0 = model.clone();
            json.clone_into(&mut self.recent.1);
        }
        Some(Body::Solo(solo))
    }
}

/// An object's resourceVersion as a number, or 0 from the rare aggregated API whose versions are not.
pub(super) fn version_of(object: &Scanned<'_>) -> u64 {
    object.text("resourceVersion").parse().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::cache::scan::Cursor;

    fn pod(rng: &mut fastrand::Rng, owner: u64) -> Value {
        let mut family = fastrand::Rng::with_seed(owner);
        let env: Vec<String> = (0..40).map(|_| format!("{:x}", family.u128(..))).collect();
        let owners = json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "rs", "uid": owner.to_string()}]);
        let (name, uid) = (format!("p-{}", rng.u32(..)), format!("{:x}", rng.u128(..)));
        let metadata =
            json!({"name": name, "uid": uid, "labels": {"app": "web"}, "ownerReferences": owners});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"env": env, "unknown": [null]}})
    }

    #[test]
    fn objects_unpack_whole_and_siblings_pack_small() {
        let (mut packer, mut rng) = (Packer::default(), fastrand::Rng::with_seed(1));
        let shape = packer.shape(&Format::of::<k8s_openapi::api::core::v1::Pod>());
        let pods: Vec<Value> = (0..600).map(|i| pod(&mut rng, i % 150)).collect();
        let pack = |pod: &Value| {
            packer.pack(
                &Cursor::new(pod.to_string().as_bytes()).object().unwrap(),
                &shape,
            )
        };
        let records: Vec<Record> = pods.iter().map(pack).collect();
        for (pod, record) in pods.iter().zip(&records) {
            assert_eq!(
                &serde_json::from_slice::<Value>(&record.body.unpack()).unwrap(),
                pod
            );
        }
        assert!(packer.dictionary.is_some());
        assert!(records[599].body.len() * 4 < records[149].body.len());
        assert!(Arc::ptr_eq(&records[0].labels, &records[599].labels));

        drop(records);
        packer.sweep();
        assert_eq!((packer.strings.len(), packer.families.len()), (0, 0));
    }
}
