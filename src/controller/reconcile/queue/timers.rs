//! At most one time for each key, found by the key or in order.

use std::{
    collections::{BTreeSet, HashMap},
    hash::Hash,
};

use tokio::time::Instant;

/// Both collections hold the same pairs.
pub(super) struct Timers<K> {
    by_key: HashMap<K, Instant>,
    in_order: BTreeSet<(Instant, K)>,
}

impl<K: Clone + Ord + Hash> Timers<K> {
    pub fn new() -> Self {
        Self {
            by_key: HashMap::new(),
            in_order: BTreeSet::new(),
        }
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    pub fn of(&self, key: &K) -> Option<Instant> {
        self.by_key.get(key).copied()
    }

    pub fn next(&self) -> Option<Instant> {
        self.in_order.first().map(|(at, _)| *at)
    }

    pub fn set(&mut self, key: K, at: Instant) {
        self.cancel(&key);
        self.by_key.insert(key.clone(), at);
        self.in_order.insert((at, key));
    }

    pub fn cancel(&mut self, key: &K) {
        // Mostly there is none, and then the key need not be hashed.
        if !self.by_key.is_empty()
            && let Some((key, at)) = self.by_key.remove_entry(key)
        {
            self.in_order.remove(&(at, key));
        }
    }

    /// Takes out one key whose time has come.
    pub fn pop_due(&mut self, now: Instant) -> Option<K> {
        if self.next()? > now {
            return None;
        }
        let (_, key) = self.in_order.pop_first()?;
        self.by_key.remove(&key);
        Some(key)
    }
}
