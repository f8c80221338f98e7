//! The labels of an object, which it shares with all that have the same.

use std::sync::Arc;

/// In both texts each part is followed by a NUL.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Labels {
    /// They are the larger half, and mostly the same for a whole resource.
    pub keys: Arc<str>,
    pub values: Box<str>,
}

impl Labels {
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        let keys = self.keys.split_terminator('\0');
        keys.zip(self.values.split_terminator('\0'))
    }
}

/// The texts of [`Labels`], while they are written.
#[derive(Default)]
pub(crate) struct LabelTexts {
    pub keys: String,
    pub values: String,
}

impl LabelTexts {
    pub fn push(&mut self, key: &str, value: &str) {
        for (text, part) in [(&mut self.keys, key), (&mut self.values, value)] {
            // One allocation is then enough for most objects.
            text.reserve(128_usize.saturating_sub(text.len()));
            text.extend([part, "\0"]);
        }
    }
}
