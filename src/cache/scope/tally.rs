//! A set whose items are there for as long as anybody has added them and not removed them.

use std::collections::BTreeMap;

/// How often each item has been added, less how often it has been removed. No count is zero.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Tally<T>(BTreeMap<T, usize>);

impl<T> Default for Tally<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Ord + Clone> Tally<T> {
    /// Returns whether the item is new.
    pub fn add(&mut self, item: &T) -> bool {
        if let Some(count) = self.0.get_mut(item) {
            *count += 1;
            return false;
        }
        self.0.insert(item.clone(), 1);
        true
    }

    /// Returns whether the item has gone.
    pub fn remove(&mut self, item: &T) -> bool {
        match self.0.get_mut(item) {
            None => false,
            Some(1) => self.0.remove(item).is_some(),
            Some(count) => {
                *count -= 1;
                false
            }
        }
    }

    pub fn contains(&self, item: &T) -> bool {
        self.0.contains_key(item)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn items(&self) -> impl Iterator<Item = &T> {
        self.0.keys()
    }
}
