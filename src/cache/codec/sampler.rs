//! The dictionary of one resource, from samples of its objects.
//!
//! The first is just some samples, and costs nothing to make. A trained one compresses an eighth
//! better and twice as fast, but training takes about 30 ms and 10 MiB. So only a large resource gets one.

use std::sync::Arc;

use crate::cache::record::Dictionary;

const DICTIONARY_BYTES: usize = 32 * 1024;
/// No one object makes up more of a dictionary.
const MAX_SAMPLE_BYTES: usize = DICTIONARY_BYTES / 4;
/// Sampling only every few objects spreads the dictionary over more of them.
const SAMPLE_EVERY: usize = 4;
/// How many objects come before the first sample for training.
const TRAIN_FROM: usize = 1500;
const TRAINING_BYTES: usize = 10 * DICTIONARY_BYTES;
/// Small objects would take too long to make up that much.
const MAX_TRAINING_SAMPLES: usize = 256;

#[derive(Default)]
pub(super) struct Sampler {
    pub dictionary: Option<Arc<Dictionary>>,
    stage: Stage,
    /// The objects that it has been shown.
    seen: usize,
    /// One after another.
    samples: Vec<u8>,
    lengths: Vec<usize>,
}

#[derive(Default, PartialEq)]
enum Stage {
    #[default]
    First,
    Training,
    Done,
}

impl Sampler {
    /// Shows it an object that is about to be compressed.
    pub fn see(&mut self, bytes: &[u8]) {
        self.seen += 1;
        let is_sampling = match self.stage {
            Stage::First => true,
            Stage::Training => self.seen > TRAIN_FROM,
            Stage::Done => false,
        };
        if !is_sampling || !self.seen.is_multiple_of(SAMPLE_EVERY) {
            return;
        }
        let sample = &bytes[..bytes.len().min(MAX_SAMPLE_BYTES)];
        self.samples.extend_from_slice(sample);
        self.lengths.push(sample.len());

        let (dictionary, next) = match self.stage {
            Stage::First if self.samples.len() >= DICTIONARY_BYTES => {
                (Dictionary::new(&self.samples), Stage::Training)
            }
            Stage::Training if self.has_enough_to_train() => {
                let trained = Dictionary::train(&self.samples, &self.lengths, DICTIONARY_BYTES);
                (trained, Stage::Done)
            }
            _ => return,
        };
        // Where zstd can make none, the one before stays.
        if let Some(dictionary) = dictionary {
            self.dictionary = Some(dictionary.into());
        }
        self.stage = next;
        self.samples = Vec::new();
        self.lengths = Vec::new();
    }

    fn has_enough_to_train(&self) -> bool {
        self.samples.len() >= TRAINING_BYTES || self.lengths.len() == MAX_TRAINING_SAMPLES
    }

    #[cfg(test)]
    pub fn has_seen_any(&self) -> bool {
        self.seen > 0
    }
}
