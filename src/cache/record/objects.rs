//! The result of a typed list.

use std::{ops::Deref, sync::Arc};

use super::{Entry, Object, entry::Remember};
use crate::cache::Error;

/// Only a list this short leaves its objects among the recently decoded: a long one would push out
/// everything else and not fit itself.
const REMEMBERED_LIST: usize = 100;

/// The objects of a list, as a slice, beside those that did not fit their type.
#[derive(Debug, Clone)]
pub struct Objects<K> {
    objects: Vec<Arc<K>>,
    unreadable: Vec<Error>,
}

impl<K: Object> Objects<K> {
    pub(in crate::cache) fn decode(entries: &[Entry<K>]) -> Self {
        let mut list = Self {
            objects: Vec::with_capacity(entries.len()),
            unreadable: Vec::new(),
        };
        let remember = if entries.len() <= REMEMBERED_LIST {
            Remember::Yes
        } else {
            Remember::No
        };
        for entry in entries {
            match entry.object_remembered(remember) {
                Ok(object) => list.objects.push(object),
                Err(error) => list.unreadable.push(error),
            }
        }
        if let Some(first) = list.unreadable.first() {
            tracing::warn!(
                count = list.unreadable.len(),
                first = first.to_string(),
                "a list left objects out"
            );
        }
        list
    }
}

impl<K> Objects<K> {
    /// One error for each object that the query selected and that is not in the slice.
    pub fn unreadable(&self) -> &[Error] {
        &self.unreadable
    }
}

impl<K> Deref for Objects<K> {
    type Target = [Arc<K>];

    fn deref(&self) -> &[Arc<K>] {
        &self.objects
    }
}

impl<K> IntoIterator for Objects<K> {
    type Item = Arc<K>;
    type IntoIter = std::vec::IntoIter<Arc<K>>;

    fn into_iter(self) -> Self::IntoIter {
        self.objects.into_iter()
    }
}

impl<'a, K> IntoIterator for &'a Objects<K> {
    type Item = &'a Arc<K>;
    type IntoIter = std::slice::Iter<'a, Arc<K>>;

    fn into_iter(self) -> Self::IntoIter {
        self.objects.iter()
    }
}
