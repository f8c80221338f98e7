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
            // No valid label has one, and it must not shift those that follow.
            text.extend(part.split('\0'));
            text.push('\0');
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nul_in_one_label_leaves_the_others_alone() {
        let mut texts = LabelTexts::default();
        texts.push("a", "x\0y");
        texts.push("b", "z");
        let labels = Labels {
            keys: texts.keys.into(),
            values: texts.values.into(),
        };
        assert_eq!(labels.iter().last(), Some(("b", "z")));
    }
}
