//! The result of a typed list.

use std::{
    ops::Deref,
    panic::resume_unwind,
    sync::{Arc, LazyLock},
    thread,
};

use super::{Entry, Object, entry::Remember};
use crate::cache::Error;

/// Only a list this short leaves its objects among the recently decoded: a long one would push out
/// everything else and not fit itself.
const REMEMBERED_LIST: usize = 100;
/// Fewer objects are not worth starting a thread for.
const MIN_SHARE: usize = 500;
const MAX_THREADS: usize = 8;

static THREADS: LazyLock<usize> = LazyLock::new(|| {
    thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_THREADS))
});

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
        for decoded in decode_each(entries, remember) {
            match decoded {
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

/// In the order of `entries`. The caller waits either way, so a long list uses the other cores too.
fn decode_each<K: Object>(entries: &[Entry<K>], remember: Remember) -> Vec<Result<Arc<K>, Error>> {
    let decode = |share: &[Entry<K>]| -> Vec<_> {
        let objects = share.iter().map(|entry| entry.object_remembered(remember));
        objects.collect()
    };
    let threads = (entries.len() / MIN_SHARE).min(*THREADS);
    if threads < 2 || entries[0].is_pinned() {
        return decode(entries);
    }
    let (own, others) = entries.split_at(entries.len() / threads);
    thread::scope(|scope| {
        let helpers: Vec<_> = others
            .chunks(others.len().div_ceil(threads - 1))
            .map(|share| {
                (
                    share,
                    thread::Builder::new().spawn_scoped(scope, move || decode(share)),
                )
            })
            .collect();
        let mut decoded = decode(own);
        for (share, helper) in helpers {
            decoded.extend(match helper {
                Ok(helper) => helper.join().unwrap_or_else(|panic| resume_unwind(panic)),
                // The process may start no more threads.
                Err(_) => decode(share),
            });
        }
        decoded
    })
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
