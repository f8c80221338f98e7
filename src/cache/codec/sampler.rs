//! The dictionary of one resource, which is just some of its first objects.
//!
//! A trained one would compress an eighth better. But zstd takes 10 MiB to train it, of which glibc
//! keeps more than the dictionary saves in the largest cluster.

use std::sync::Arc;

use crate::cache::record::Dictionary;

const DICTIONARY_BYTES: usize = 32 * 1024;
/// No one object makes up more of it.
const MAX_SAMPLE_BYTES: usize = DICTIONARY_BYTES / 4;
/// Sampling only every few objects spreads the dictionary over more of them.
const SAMPLE_EVERY: usize = 4;

#[derive(Default)]
pub(super) struct Sampler {
    /// Made once.
    pub dictionary: Option<Arc<Dictionary>>,
    /// How many objects it has been shown.
    pub seen: usize,
    samples: Vec<u8>,
}

impl Sampler {
    /// Shows it an object that is about to be compressed.
    pub fn see(&mut self, bytes: &[u8]) {
        self.seen += 1;
        if self.dictionary.is_some() || !self.seen.is_multiple_of(SAMPLE_EVERY) {
            return;
        }
        self.samples
            .extend_from_slice(&bytes[..bytes.len().min(MAX_SAMPLE_BYTES)]);
        if self.samples.len() >= DICTIONARY_BYTES {
            let samples = std::mem::take(&mut self.samples);
            self.dictionary = Dictionary::new(&samples).map(Arc::new);
        }
    }
}
