//! An object's bytes, compressed against what it resembles most.

use std::{
    borrow::Cow,
    cell::RefCell,
    sync::{Arc, Weak},
};

use zstd::zstd_safe::{self, CCtx, CDict, DCtx, DDict};

use super::delta::{self, Model};

const LEVEL: i32 = 1;
const MAX_KEPT_MODEL_BYTES: usize = 64 * 1024;

struct Compressor {
    context: CCtx<'static>,
    /// As large as the worst case. Each frame is copied out of it at its real size.
    scratch: Vec<u8>,
}

thread_local! {
    static COMPRESSOR: RefCell<Compressor> = RefCell::new(Compressor { context: CCtx::create(), scratch: Vec::new() });
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

/// A body is our own output, so this means that memory has run out or is damaged.
#[derive(Debug, thiserror::Error)]
pub(crate) enum UnpackError {
    #[error("its packed form does not decompress: {0}")]
    Zstd(&'static str),
    #[error("its packed form does not fit the sibling that it refers to")]
    Delta,
}

/// Sample objects of one resource, prepared for zstd.
pub(crate) struct Dictionary {
    compress: CDict<'static>,
    decompress: DDict<'static>,
}

impl Dictionary {
    pub fn new(samples: &[u8]) -> Option<Self> {
        Some(Self {
            compress: CDict::try_create(samples, LEVEL)?,
            decompress: DDict::try_create(samples)?,
        })
    }
}

/// Bytes that unpack with no other object's help.
pub(crate) struct Standalone {
    dictionary: Option<Arc<Dictionary>>,
    frame: Box<[u8]>,
}

impl Standalone {
    /// `None` if zstd fails, and the bytes then have to be kept as they are.
    pub fn pack(bytes: &[u8], dictionary: Option<Arc<Dictionary>>) -> Option<Self> {
        let frame = COMPRESSOR.with_borrow_mut(|Compressor { context, scratch }| {
            scratch.clear();
            scratch.reserve(zstd_safe::compress_bound(bytes.len()));
            let written = match &dictionary {
                Some(dictionary) => {
                    context.compress_using_cdict(scratch, bytes, &dictionary.compress)
                }
                None => context.compress(scratch, bytes, LEVEL),
            };
            written.ok().map(|length| scratch[..length].into())
        })?;
        Some(Self { dictionary, frame })
    }

    pub fn unpack(&self) -> Result<Vec<u8>, UnpackError> {
        let Ok(Some(size)) = zstd_safe::get_frame_content_size(&self.frame) else {
            return Err(UnpackError::Zstd("it has no header"));
        };
        let mut bytes = Vec::with_capacity(size as usize);
        let unpacked = DECOMPRESSOR.with_borrow_mut(|context| match &self.dictionary {
            Some(dictionary) => {
                context.decompress_using_ddict(&mut bytes, &self.frame, &dictionary.decompress)
            }
            None => context.decompress(&mut bytes, &self.frame),
        });
        match unpacked {
            Ok(_) => Ok(bytes),
            Err(code) => Err(UnpackError::Zstd(zstd_safe::get_error_name(code))),
        }
    }

    pub fn len(&self) -> usize {
        self.frame.len()
    }
}

/// Siblings are mostly read one after another, so each thread keeps the model that it unpacked last.
fn with_unpacked<T>(
    model: &Arc<Standalone>,
    read: impl FnOnce(&[u8]) -> T,
) -> Result<T, UnpackError> {
    thread_local! {
        /// The `Weak` keeps its address from being given to another model.
        static LAST: RefCell<(Weak<Standalone>, Vec<u8>)> = RefCell::default();
    }
    LAST.with_borrow_mut(|(last, bytes)| {
        if last.as_ptr() == Arc::as_ptr(model) {
            return Ok(read(bytes));
        }
        let unpacked = model.unpack()?;
        let result = read(&unpacked);
        if unpacked.len() <= MAX_KEPT_MODEL_BYTES {
            *last = Arc::downgrade(model);
            *bytes = unpacked;
        }
        Ok(result)
    })
}

/// One of three forms, in the room of two pointers and a length:
///
/// | `model` | `own` | it is |
/// | --- | --- | --- |
/// | none | any | the bytes as they are |
/// | some | empty | that model itself |
/// | some | some | the differences from another object of the same owners |
///
/// A model is never a sibling itself, so unpacking takes one step, and a model outlives its own
/// object while siblings refer to it.
pub(crate) struct Body {
    pub(super) model: Option<Arc<Standalone>>,
    pub(super) own: Box<[u8]>,
}

impl Body {
    pub fn plain(bytes: &[u8]) -> Self {
        Self {
            model: None,
            own: bytes.into(),
        }
    }

    pub fn standalone(packed: Arc<Standalone>) -> Self {
        Self {
            model: Some(packed),
            own: Box::default(),
        }
    }

    /// `None` if the two differ by more than `limit` bytes, or there are no bytes.
    pub fn against(
        model: Arc<Standalone>,
        unpacked: &mut Model,
        bytes: &[u8],
        limit: usize,
    ) -> Option<Self> {
        let delta = unpacked
            .encode(bytes, limit)
            .filter(|delta| !delta.is_empty())?;
        Some(Self {
            model: Some(model),
            // Copied, so that the spare capacity does not stay behind as a hole in the heap.
            own: delta.as_slice().into(),
        })
    }

    pub fn unpack(&self) -> Result<Cow<'_, [u8]>, UnpackError> {
        Ok(match (&self.model, &*self.own) {
            (None, bytes) => Cow::Borrowed(bytes),
            (Some(packed), []) => Cow::Owned(packed.unpack()?),
            (Some(model), delta) => {
                let bytes = with_unpacked(model, |model| delta::decode(model, delta))?;
                Cow::Owned(bytes.ok_or(UnpackError::Delta)?)
            }
        })
    }

    /// Its own bytes, without those of another object's model.
    pub fn len(&self) -> usize {
        match (&self.model, self.own.len()) {
            (Some(packed), 0) => packed.len(),
            (_, length) => length,
        }
    }
}
