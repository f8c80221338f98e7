//! A small cache of decoded objects, so that reading one again and again costs a lookup.
//!
//! An object gets in at its second read. Most are read once, and dropping those at once lets the
//! next decode reuse memory that the processor still has in its cache.

use std::{
    any::{Any, TypeId},
    collections::{HashMap, HashSet},
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

use super::record::Record;

/// A resource keeps the decoded form of at most twice this much JSON.
const GENERATION_BYTES: usize = 640 * 1024;

/// How many first reads are remembered.
const MAX_SEEN: usize = 1024;

pub(super) type Decoded = Arc<dyn Any + Send + Sync>;

/// A record's address and the type that it was decoded to.
type Key = (usize, TypeId);

struct Slot {
    object: Decoded,
    json_len: usize,
    /// Keeps the address in the key from being given to another record.
    _record: Weak<Record>,
}

/// Two generations: a hit moves an object to the young one, and each new object pushes out an old one.
#[derive(Default)]
pub(super) struct Recent(Mutex<Generations>);

#[derive(Default)]
struct Generations {
    young: HashMap<Key, Slot>,
    young_bytes: usize,
    old: HashMap<Key, Slot>,
    seen: HashSet<Key>,
}

impl Generations {
    fn insert(&mut self, key: Key, slot: Slot) {
        if self.young_bytes + slot.json_len > GENERATION_BYTES {
            (self.old, self.young_bytes) = (std::mem::take(&mut self.young), 0);
        }
        self.young_bytes += slot.json_len;
        self.young.insert(key, slot);
    }
}

fn key<K: Any>(record: &Arc<Record>) -> Key {
    (Arc::as_ptr(record).addr(), TypeId::of::<K>())
}

impl Recent {
    pub fn get<K: Any + Send + Sync>(&self, record: &Arc<Record>) -> Option<Arc<K>> {
        let (key, mut generations) = (key::<K>(record), self.0.lock());
        if let Some(slot) = generations.young.get(&key) {
            return slot.object.clone().downcast().ok();
        }
        let slot = generations.old.remove(&key)?;
        let object = slot.object.clone();
        generations.insert(key, slot);
        object.downcast().ok()
    }

    pub fn put<K: Any + Send + Sync>(&self, record: &Arc<Record>, object: Arc<K>, json_len: usize) {
        if json_len <= GENERATION_BYTES / 4 {
            let mut generations = self.0.lock();
            if generations.seen.len() == MAX_SEEN {
                generations.seen.clear();
            }
            if generations.seen.insert(key::<K>(record)) {
                return;
            }
            // Freeing a whole generation at once would stall one read in a hundred for milliseconds.
            let evicted = generations.old.extract_if(|_, _| true).next();
            generations.insert(
                key::<K>(record),
                Slot {
                    object,
                    json_len,
                    _record: Arc::downgrade(record),
                },
            );
            drop((generations, evicted));
        }
    }
}
