//! Turns objects into records, sharing what they have in common.

use std::{
    borrow::Borrow,
    collections::{HashMap, HashSet},
    hash::{BuildHasher, Hash, RandomState},
    sync::{Arc, Weak},
};

use super::{
    boundary::{Identity, RawObject},
    last_made::LastMade,
    sampler::Sampler,
    sharing::Sharing,
};
use crate::{
    cache::{
        Policy,
        record::{
            Body, Compressed, Family, Format, Ids, Known, Labels, Model, Packing, Parentage, Parts,
            Record, Shape, compress, differences, hand_over, keep_model,
        },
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
    sharing: Sharing,
    /// Siblings are neighbours in a list, and mostly have the same labels too.
    last_labels: LastMade<Labels>,
    last_parentage: LastMade<Parentage>,
    /// Its key is random, so nobody can choose labels or owners that have the digest of others.
    digests: RandomState,
    /// The last object, kept for its capacity. Empty after a Secret.
    scratch: Vec<u8>,
}

/// An object on its way to a record.
struct Incoming<'a> {
    parentage: Arc<Parentage>,
    labels: &'a Arc<Labels>,
    raw: RawShared<'a>,
    /// The family of its last state, if it still has the labels and the owners of that one's model.
    own_family: Option<Arc<Family>>,
    is_update: bool,
    shape: Arc<Shape>,
    known: Known<'a>,
    bytes: &'a [u8],
}

/// What an object's labels and its parentage are made from.
#[derive(Clone, Copy, Hash)]
struct RawShared<'a> {
    namespace: &'a str,
    labels: &'a [u8],
    owners: &'a [u8],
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

    /// `None` if the family has no model that will do.
    fn delta(family: Arc<Family>, incoming: &Incoming<'_>) -> Option<Self> {
        Some(Self {
            bytes: differences(&family, incoming.bytes, incoming.known)?,
            packing: Packing::Delta,
            family,
        })
    }

    /// Whether a delta is too small to be worth trying another model.
    fn is_close_to_model(&self) -> bool {
        let model = self.family.model.as_ref();
        model.is_some_and(|model| self.bytes.len() <= model.bytes.len() / 3)
    }
}

impl Packer {
    /// For the store of a cache with this policy.
    pub fn new(policy: &Policy) -> Self {
        let mut packer = Self::default();
        packer.sharing.always_zstd = policy.smallest_models;
        packer
    }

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
        self.record(object, format, None, Self::smallest)
    }

    /// A record to keep, which a reconciler is likely to read at once. `last_family` is that of the
    /// record that it will replace.
    pub fn pack_event(
        &mut self,
        object: &dyn RawObject,
        format: &Format,
        last_family: Option<Arc<Family>>,
    ) -> Arc<Record> {
        let record = Arc::new(self.record(object, format, last_family, Self::smallest));
        hand_over(&record, std::mem::take(&mut self.scratch));
        record
    }

    /// A record that is about to be read and dropped, and so is not worth compressing.
    pub fn plain(&mut self, object: &dyn RawObject, format: &Format) -> Record {
        self.record(object, format, None, |_, incoming| {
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
        last_family: Option<Arc<Family>>,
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

        let raw = RawShared {
            namespace: &identity.namespace,
            labels: metadata.raw_labels,
            owners: metadata.raw_owners,
        };
        let is_update = last_family.is_some();
        let own_family =
            last_family.filter(|family| self.has_metadata_of_model(family, &shape, raw));
        let labels = match own_family.as_ref().and_then(|family| family.model.as_ref()) {
            Some(model) => model.labels.clone(),
            None => self.labels_of(object, raw.labels),
        };
        let parentage = match &own_family {
            Some(family) => family.parentage.clone(),
            None => self.parentage_of(object, raw),
        };
        let incoming = Incoming {
            parentage,
            labels: &labels,
            raw,
            own_family,
            is_update,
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
        let record = Record::new(parts, packed.family, labels, object.checksum());
        // A Secret's data must not outlast it here.
        if !format.served.name.is_secrets() {
            self.scratch = bytes;
        }
        record
    }

    /// Whether an object has the labels and the parentage of this family's model. Reading and
    /// looking up those is otherwise a third of the cost of packing an event.
    fn has_metadata_of_model(
        &self,
        family: &Family,
        shape: &Arc<Shape>,
        raw: RawShared<'_>,
    ) -> bool {
        let has_digest = |model: &Model| model.digest == self.digests.hash_one(raw);
        Arc::ptr_eq(&family.shape, shape) && family.model.as_ref().is_some_and(has_digest)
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

    fn parentage_of(&mut self, object: &dyn RawObject, raw: RawShared<'_>) -> Arc<Parentage> {
        if let Some(parentage) = self.last_parentage.get(raw.owners)
            && *parentage.namespace == *raw.namespace
        {
            return parentage;
        }
        let parentage = self.share_parentage(Parentage {
            namespace: raw.namespace.into(),
            owners: object.owners().into(),
        });
        self.last_parentage.set(raw.owners, &parentage);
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
            _ => self.start_family(incoming, None),
        }
    }

    fn start_family(&mut self, incoming: &Incoming<'_>, model: Option<Model>) -> Arc<Family> {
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

    fn smallest(&mut self, incoming: Incoming<'_>) -> Packed {
        let packed = if incoming.bytes.len() < MIN_PACKED_BYTES {
            None
        } else if incoming.shape.format.served.name.is_secrets() {
            // A dictionary or a sibling would keep a Secret's data after its deletion.
            self.by_itself(&incoming)
        } else if incoming.parentage.owners.is_empty() {
            self.sampler.see(incoming.bytes);
            self.by_itself(&incoming)
        } else {
            self.as_sibling(&incoming)
                .or_else(|| self.as_model(&incoming))
        };
        packed.unwrap_or_else(|| Packed::plain(self.family(&incoming, |_| true)))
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

    /// In its own family if it is close to that one's model, and else in the latest if it can.
    fn as_sibling(&mut self, incoming: &Incoming<'_>) -> Option<Packed> {
        let own = incoming.own_family.as_ref();
        let in_own = own.and_then(|family| Packed::delta(family.clone(), incoming));
        if in_own.as_ref().is_some_and(Packed::is_close_to_model) {
            return in_own;
        }
        let in_latest = self
            .latest_family(incoming)
            .filter(|latest| own.is_none_or(|own| !Arc::ptr_eq(own, latest)))
            .and_then(|latest| Packed::delta(latest, incoming));
        if in_latest.is_some() && !incoming.is_update {
            self.sharing.note_sibling();
        }
        in_latest.or(in_own)
    }

    /// Starts a family with an object as the model for its later siblings.
    fn as_model(&mut self, incoming: &Incoming<'_>) -> Option<Packed> {
        self.sampler.see(incoming.bytes);
        let method = self.sharing.method_for_model();
        let model = Model {
            bytes: Compressed::new(incoming.bytes, method, self.sampler.dictionary.as_deref())?,
            labels: incoming.labels.clone(),
            digest: self.digests.hash_one(incoming.raw),
        };
        let family = self.start_family(incoming, Some(model));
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
mod tests;
