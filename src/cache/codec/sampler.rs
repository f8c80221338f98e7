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
/// Sampling for it begins when more objects than this are kept, and as many have been compressed.
const TRAIN_FROM: usize = 1500;
const TRAINING_BYTES: usize = 10 * DICTIONARY_BYTES;
/// Small objects would take too long to make up that much.
const MAX_TRAINING_SAMPLES: usize = 256;

#[derive(Default)]
pub(super) struct Sampler {
    pub dictionary: Option<Arc<Dictionary>>,
    /// How many objects of its resource are kept, as far as it has been told.
    pub kept: usize,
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
            Stage::Training => self.seen.min(self.kept) > TRAIN_FROM,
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

#[cfg(test)]
mod tests {
    use super::*;

    /// The first dictionary, and the one after many more objects.
    fn dictionaries(kept: usize, object: impl Fn(usize) -> Vec<u8>) -> [Arc<Dictionary>; 2] {
        let mut sampler = Sampler {
            kept,
            ..Sampler::default()
        };
        [0..TRAIN_FROM, TRAIN_FROM..3000].map(|numbers| {
            for number in numbers {
                sampler.see(&object(number));
            }
            sampler.dictionary.clone().unwrap()
        })
    }

    fn text(number: usize) -> Vec<u8> {
        format!("the object {number}, ").repeat(20).into()
    }

    #[test]
    fn only_a_large_resource_is_trained_on() {
        let [first, last] = dictionaries(1, text);
        assert!(Arc::ptr_eq(&first, &last));
        let [first, last] = dictionaries(TRAIN_FROM + 1, text);
        assert!(!Arc::ptr_eq(&first, &last));
    }

    #[test]
    fn the_first_dictionary_stays_when_training_fails() {
        let empty_later = |number| {
            if number < TRAIN_FROM {
                text(number)
            } else {
                Vec::new()
            }
        };
        let [first, last] = dictionaries(TRAIN_FROM + 1, empty_later);
        assert!(Arc::ptr_eq(&first, &last));
    }
}
