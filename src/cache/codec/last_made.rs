//! A short cut for what an object has in common with the one before it.

use std::sync::{Arc, Weak};

/// Longer bytes are not worth keeping a copy of.
const MAX_SOURCE_BYTES: usize = 4096;

/// The value that was made last, and the bytes that it was made from. It does not keep it alive.
pub(super) struct LastMade<T> {
    source: Vec<u8>,
    value: Weak<T>,
}

impl<T> Default for LastMade<T> {
    fn default() -> Self {
        Self {
            source: Vec::new(),
            value: Weak::new(),
        }
    }
}

impl<T> LastMade<T> {
    pub fn get(&self, source: &[u8]) -> Option<Arc<T>> {
        if self.source != source {
            return None;
        }
        self.value.upgrade()
    }

    pub fn set(&mut self, source: &[u8], value: &Arc<T>) {
        if source.len() <= MAX_SOURCE_BYTES {
            source.clone_into(&mut self.source);
            self.value = Arc::downgrade(value);
        }
    }
}
