//! Bytes compressed by zstd, with or without a dictionary.

use std::cell::RefCell;

use zstd::zstd_safe::{self, CCtx, CDict, DCtx, DDict};

const LEVEL: i32 = 1;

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

/// One frame. `None` if zstd fails, and the bytes then have to be kept as they are.
pub(crate) fn compress(bytes: &[u8], dictionary: Option<&Dictionary>) -> Option<Vec<u8>> {
    COMPRESSOR.with_borrow_mut(|Compressor { context, scratch }| {
        scratch.clear();
        scratch.reserve(zstd_safe::compress_bound(bytes.len()));
        let written = match dictionary {
            Some(dictionary) => context.compress_using_cdict(scratch, bytes, &dictionary.compress),
            None => context.compress(scratch, bytes, LEVEL),
        };
        written.ok().map(|length| scratch[..length].into())
    })
}

/// `None` if it is no frame.
pub(super) fn size_of_content(frame: &[u8]) -> Option<usize> {
    let size = zstd_safe::get_frame_content_size(frame).ok()??;
    size.try_into().ok()
}

pub(super) fn decompress(
    frame: &[u8],
    dictionary: Option<&Dictionary>,
) -> Result<Vec<u8>, UnpackError> {
    let size = size_of_content(frame).ok_or(UnpackError::Zstd("it has no header"))?;
    let mut bytes = Vec::with_capacity(size);
    let unpacked = DECOMPRESSOR.with_borrow_mut(|context| match dictionary {
        Some(dictionary) => {
            context.decompress_using_ddict(&mut bytes, frame, &dictionary.decompress)
        }
        None => context.decompress(&mut bytes, frame),
    });
    match unpacked {
        Ok(_) => Ok(bytes),
        Err(code) => Err(UnpackError::Zstd(zstd_safe::get_error_name(code))),
    }
}
