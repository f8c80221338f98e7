//! How much the models of one resource are shared, which decides how they are compressed.
//!
//! A model is unpacked for each write and each read of an object of its family. Where it serves ten
//! pods, each pays a tenth of its size and all of its time. Where it serves one ConfigMap, its size is
//! all that the object costs.

use crate::cache::record::Method;

/// From this many siblings to a model on, LZ4 adds about a twentieth of a model to each object, or less.
const SIBLINGS_FOR_LZ4: u64 = 4;

#[derive(Default)]
pub(super) struct Sharing {
    pub always_zstd: bool,
    models: u64,
    siblings: u64,
}

impl Sharing {
    /// Notes that one more object is kept as its differences from a model.
    pub fn note_sibling(&mut self) {
        self.siblings += 1;
    }

    /// Notes that there is one more model.
    pub fn method_for_model(&mut self) -> Method {
        self.models += 1;
        if !self.always_zstd && self.siblings >= SIBLINGS_FOR_LZ4 * self.models {
            Method::Lz4
        } else {
            Method::Zstd
        }
    }
}
