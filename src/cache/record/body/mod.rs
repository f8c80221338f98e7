//! An object's bytes, compressed against what it resembles most.

mod delta;
mod spelling;

use std::{
    borrow::Cow,
    cell::RefCell,
    sync::{Arc, Weak},
};

pub(crate) use self::delta::Model;
use super::{
    Family,
    compression::{self, UnpackError},
};

const MAX_KEPT_MODEL_BYTES: usize = 64 * 1024;

/// What the bytes of a body are. A model is never a delta itself, so unpacking takes one step.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Packing {
    /// The object as it is.
    Plain,
    /// The object, compressed with its family's dictionary.
    Compressed,
    /// Empty, as the object is its family's model.
    Model,
    /// The object's differences from that model.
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
    /// `known` is what its delta was made with.
    pub(super) fn unpack(
        self,
        family: &Arc<Family>,
        known: &[u8],
    ) -> Result<Cow<'a, [u8]>, UnpackError> {
        let bytes = match self.packing {
            Packing::Plain => return Ok(Cow::Borrowed(self.bytes)),
            Packing::Compressed => {
                compression::decompress(self.bytes, family.dictionary.as_deref())?
            }
            Packing::Model => unpack_model(family)?,
            Packing::Delta => with_model(family, |model| delta::decode(model, known, self.bytes))?
                .ok_or(UnpackError::Delta)?,
        };
        Ok(Cow::Owned(bytes))
    }
}

pub(crate) fn unpack_model(family: &Family) -> Result<Vec<u8>, UnpackError> {
    compression::decompress(&family.model, family.dictionary.as_deref())
}

/// Siblings are mostly read one after another, so each thread keeps the model that it unpacked last.
fn with_model<T>(family: &Arc<Family>, read: impl FnOnce(&[u8]) -> T) -> Result<T, UnpackError> {
    thread_local! {
        /// The `Weak` keeps its address from being given to another family.
        static LAST: RefCell<(Weak<Family>, Vec<u8>)> = RefCell::default();
    }
    LAST.with_borrow_mut(|(last, bytes)| {
        if last.as_ptr() == Arc::as_ptr(family) {
            return Ok(read(bytes));
        }
        let unpacked = unpack_model(family)?;
        let result = read(&unpacked);
        if unpacked.len() <= MAX_KEPT_MODEL_BYTES {
            *last = Arc::downgrade(family);
            *bytes = unpacked;
        }
        Ok(result)
    })
}
