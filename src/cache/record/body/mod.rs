//! An object's bytes, compressed against what it resembles most.

mod cursor;
mod delta;
mod edits;
#[cfg(test)]
mod edits_tests;
mod known;
mod spelling;

use std::{
    borrow::Cow,
    cell::RefCell,
    sync::{Arc, Weak},
};

use self::delta::UnpackedModel;
pub(crate) use self::known::{Ids, Known};
use super::{
    Family,
    compression::{self, UnpackError},
};

const MAX_KEPT_MODEL_BYTES: usize = 256 * 1024;
/// Each read of an object unpacks its model, which must therefore be no more than this many times as large.
const MAX_MODEL_RATIO: usize = 4;

/// What the bytes of a body are. A model is never a delta itself, so unpacking takes one step.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Packing {
    /// The object as it is.
    Plain,
    /// The object, compressed with its family's dictionary.
    Compressed,
    /// Empty, as the object is its family's model.
    Model,
    /// The object's differences from that model: [`edits`] for protobuf, and a [`delta`] for JSON.
    Delta,
}

impl Packing {
    /// By their numbers.
    pub(super) const ALL: [Self; 4] = [Self::Plain, Self::Compressed, Self::Model, Self::Delta];
}

#[derive(Clone, Copy)]
pub(crate) struct Body<'a> {
    pub packing: Packing,
    pub bytes: &'a [u8],
}

impl<'a> Body<'a> {
    /// `known` is what its [`differences`] were made with.
    pub(super) fn unpack(
        self,
        family: &Arc<Family>,
        known: Known<'_>,
    ) -> Result<Cow<'a, [u8]>, UnpackError> {
        let restore = |model: &mut UnpackedModel| match family.shape.message {
            Some(_) => edits::decode(model.bytes(), known, self.bytes),
            None => delta::decode(model.bytes(), known.ids.both, self.bytes),
        };
        let bytes = match self.packing {
            Packing::Plain => return Ok(Cow::Borrowed(self.bytes)),
            Packing::Compressed => {
                compression::decompress(self.bytes, family.dictionary.as_deref())?
            }
            Packing::Model => with_model(family, |model| model.bytes().to_vec())?,
            Packing::Delta => with_model(family, restore)?.ok_or(UnpackError::Delta)?,
        };
        Ok(Cow::Owned(bytes))
    }
}

/// How an object differs from its family's model. `None` if there is no model that will do.
pub(crate) fn differences(family: &Arc<Family>, bytes: &[u8], known: Known<'_>) -> Option<Vec<u8>> {
    let model = &family.model.as_ref()?.bytes;
    if model.original_len() > MAX_MODEL_RATIO * bytes.len() {
        return None;
    }
    // A poor match, such as a running pod against a pending one, becomes the new model instead.
    let limit = model.len() * 3 / 4;
    let compare = |model: &mut UnpackedModel| match family.shape.message {
        Some(_) => edits::encode(model.bytes(), bytes, known, limit),
        None => model.encode(bytes, known.ids.both, limit),
    };
    with_model(family, compare).ok()?
}

thread_local! {
    /// Siblings mostly come one after another, and an object is mostly read just after it has come.
    /// The `Weak` keeps its address from being given to another family.
    static LAST_MODEL: RefCell<(Weak<Family>, UnpackedModel)> = RefCell::default();
}

/// Saves this thread from unpacking a model that it has just packed.
pub(crate) fn keep_model(family: &Arc<Family>, bytes: &[u8]) {
    if bytes.len() <= MAX_KEPT_MODEL_BYTES {
        LAST_MODEL.set((Arc::downgrade(family), UnpackedModel::new(bytes.into())));
    }
}

fn with_model<T>(
    family: &Arc<Family>,
    using: impl FnOnce(&mut UnpackedModel) -> T,
) -> Result<T, UnpackError> {
    LAST_MODEL.with_borrow_mut(|(last, kept)| {
        if last.as_ptr() == Arc::as_ptr(family) {
            return Ok(using(kept));
        }
        let compressed = &family.model.as_ref().ok_or(UnpackError::Delta)?.bytes;
        let mut model = UnpackedModel::new(compressed.decompress(family.dictionary.as_deref())?);
        let result = using(&mut model);
        if model.bytes().len() <= MAX_KEPT_MODEL_BYTES {
            *last = Arc::downgrade(family);
            *kept = model;
        }
        Ok(result)
    })
}
