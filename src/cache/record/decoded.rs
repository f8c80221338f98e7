//! A small cache of decoded objects, so that reading one again and again costs a lookup.
//!
//! An object gets in at its second read. Most are read once, and dropping those at once lets the
//! next decode reuse memory that the processor still has in its cache. General cache crates admit
//! at the first read, which is why this is our own.

use std::{
    any::{Any, TypeId},
    sync::{Arc, Weak},
};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;

/// A resource keeps the decoded form of at most twice this much JSON.
const GENERATION_BYTES: usize = 640 * 1024;
/// A larger object would push out too many others.
const MAX_OBJECT_BYTES: usize = GENERATION_BYTES / 4;
/// How many first reads are remembered.
const MAX_SEEN: usize = 1024;

pub(crate) type Decoded = Arc<dyn Any + Send + Sync>;

/// The address of what was decoded, and the type that it was decoded to.
type Key = (usize, TypeId);

struct Slot {
    object: Decoded,
    json_len: usize,
    /// Keeps the address in the key from being given to another record.
    _record: Weak<dyn Any + Send + Sync>,
}

/// What records were recently decoded to.
///
/// Any reader locks it for one lookup or insert, and takes no other lock meanwhile. A hit moves an
/// object to the young generation, and each new object pushes out an old one.
pub(crate) struct Recent(Mutex<Generations>);

struct Generations {
    young: HashMap<Key, Slot>,
    /// The JSON size of all that has been put in `young`.
    young_bytes: usize,
    old: HashMap<Key, Slot>,
    /// What has been read once.
    seen: HashSet<Key>,
}

impl Generations {
    fn insert(&mut self, key: Key, slot: Slot) {
        if self.young_bytes + slot.json_len > GENERATION_BYTES {
            self.old = std::mem::take(&mut self.young);
            self.young_bytes = 0;
        }
        self.young_bytes += slot.json_len;
        self.young.insert(key, slot);
    }

    /// Notes a read, and says whether it is the first.
    fn is_first_read(&mut self, key: Key) -> bool {
        if self.seen.len() == MAX_SEEN {
            self.seen.clear();
        }
        self.seen.insert(key)
    }
}

impl Recent {
    pub fn new() -> Self {
        Self(Mutex::new(Generations {
            young: HashMap::default(),
            young_bytes: 0,
            old: HashMap::default(),
            seen: HashSet::default(),
        }))
    }

    fn key<K: Any>(record: &Arc<impl Any + Send + Sync>) -> Key {
        (Arc::as_ptr(record).addr(), TypeId::of::<K>())
    }

    pub fn get<K: Any + Send + Sync>(
        &self,
        record: &Arc<impl Any + Send + Sync>,
    ) -> Option<Arc<K>> {
        let key = Self::key::<K>(record);
        let mut generations = self.0.lock();
        if let Some(slot) = generations.young.get(&key) {
            return slot.object.clone().downcast().ok();
        }
        let slot = generations.old.remove(&key)?;
        let object = slot.object.clone();
        generations.insert(key, slot);
        object.downcast().ok()
    }

    pub fn put<K: Any + Send + Sync>(
        &self,
        record: &Arc<impl Any + Send + Sync>,
        object: Arc<K>,
        json_len: usize,
    ) {
        if json_len > MAX_OBJECT_BYTES {
            return;
        }
        let key = Self::key::<K>(record);
        let mut generations = self.0.lock();
        if generations.is_first_read(key) {
            return;
        }
        // Freeing a whole generation at once would stall one read in a hundred for milliseconds.
        let evicted = generations.old.extract_if(|_, _| true).next();
        generations.insert(
            key,
            Slot {
                object,
                json_len,
                _record: Arc::downgrade(record) as _,
            },
        );
        // Freeing an object takes long enough to be done outside the lock.
        drop(generations);
        drop(evicted);
    }
}
