//! One index over one table, and the orders in which records are kept.

use std::{
    borrow::Borrow,
    cmp::Ordering,
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

use super::query::{Index, Indexer};
use crate::cache::{SortedSet, record::Record};

/// A record is in `by_key` under exactly the keys that `keys` has for it, and no set there is empty.
pub(crate) struct IndexTable {
    /// Dead once the user has dropped the last clone of the [`Index`].
    indexer: Weak<Indexer>,
    by_key: HashMap<Arc<str>, SortedSet<ByPath>>,
    /// The keys of each record, by its address, so that removing it decodes nothing.
    keys: foldhash::HashMap<usize, Box<[Arc<str>]>>,
    /// `None` once it is built. Until then it lacks some of these, and answers no query.
    pub(super) backlog: Option<Arc<Backlog>>,
}

/// The records that a table held when an index joined it, less those that have been filed since.
///
/// The order of locks is `turn`, `records`, the store's state.
pub(super) struct Backlog {
    /// Held for the whole of a build, by the thread that runs it.
    pub records: Mutex<Vec<Arc<Record>>>,
    /// Async readers queue here, so that together they take one blocking thread.
    pub turn: Arc<tokio::sync::Mutex<()>>,
}

impl IndexTable {
    /// An empty one for a table that holds `records`.
    pub(super) fn new(index: &Index, records: Vec<Arc<Record>>) -> Self {
        let mut backlog = None;
        if !records.is_empty() {
            backlog = Some(Arc::new(Backlog {
                records: Mutex::new(records),
                turn: Arc::default(),
            }));
        }
        Self {
            indexer: Arc::downgrade(&index.0),
            by_key: HashMap::new(),
            keys: HashMap::default(),
            backlog,
        }
    }

    pub(super) fn is_for(&self, index: &Index) -> bool {
        self.indexer.as_ptr() == Arc::as_ptr(&index.0)
    }

    pub(super) fn get(&self, key: &str) -> Option<&SortedSet<ByPath>> {
        self.by_key.get(key)
    }

    /// Follows one change of the table. Returns false if the index is no longer in use.
    pub(super) fn update(&mut self, old: Option<&Arc<Record>>, new: Option<&Arc<Record>>) -> bool {
        let Some(indexer) = self.indexer.upgrade() else {
            return false;
        };
        let keys = new.map(|new| indexer.keys(new)).unwrap_or_default();
        match (old, new) {
            (Some(old), Some(new)) if self.is_under(old, &keys) => self.replace(old, new),
            _ => {
                if let Some(old) = old {
                    self.remove(old);
                }
                if let Some(new) = new {
                    self.insert(new, keys);
                }
            }
        }
        true
    }

    /// Whether it is under just these keys. False if it is under none.
    fn is_under(&self, record: &Arc<Record>, keys: &[String]) -> bool {
        let held = self.keys.get(&Arc::as_ptr(record).addr());
        held.is_some_and(|held| held.iter().map(|key| &**key).eq(keys))
    }

    /// Gives the places of an object's old state to its new one.
    fn replace(&mut self, old: &Arc<Record>, new: &Arc<Record>) {
        let Some(keys) = self.keys.remove(&Arc::as_ptr(old).addr()) else {
            return;
        };
        for key in &keys {
            if let Some(records) = self.by_key.get_mut(key) {
                records.replace_known(ByPath(new.clone()), |held| Arc::ptr_eq(&held.0, old));
            }
        }
        self.keys.insert(Arc::as_ptr(new).addr(), keys);
    }

    pub(super) fn insert(&mut self, record: &Arc<Record>, keys: Vec<String>) {
        if keys.is_empty() {
            return;
        }
        let mut shared_keys = Vec::with_capacity(keys.len());
        for key in keys {
            let entry = self.by_key.entry(key.into());
            shared_keys.push(entry.key().clone());
            entry.or_default().replace(ByPath(record.clone()));
        }
        self.keys
            .insert(Arc::as_ptr(record).addr(), shared_keys.into());
    }

    fn remove(&mut self, record: &Arc<Record>) {
        let Some(keys) = self.keys.remove(&Arc::as_ptr(record).addr()) else {
            return;
        };
        for key in keys {
            // An index function may give one key twice.
            let Some(records) = self.by_key.get_mut(&key) else {
                continue;
            };
            records.take(&ByPath(record.clone()));
            if records.is_empty() {
                self.by_key.remove(&key);
            }
        }
    }
}

/// Declares a record that is ordered by a key of its own, so that a set needs no copy of that key.
macro_rules! ordered {
    ($name:ident, |$record:ident| $key:expr) => {
        pub(super) struct $name(pub Arc<Record>);

        impl Ord for $name {
            fn cmp(&self, other: &Self) -> Ordering {
                let [ours, theirs] = [&self.0, &other.0].map(|$record| $key);
                ours.cmp(&theirs)
            }
        }

        impl PartialOrd for $name {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                Some(self.cmp(other))
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.cmp(other).is_eq()
            }
        }

        impl Eq for $name {}
    };
}

ordered!(ByName, |record| record.name_bytes());
ordered!(ByPath, |record| (record.namespace(), record.name_bytes()));

impl Borrow<[u8]> for ByName {
    fn borrow(&self) -> &[u8] {
        self.0.name_bytes()
    }
}
