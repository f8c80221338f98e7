//! Bytes compressed by zstd or by LZ4, with or without a dictionary.

use std::cell::RefCell;

use lz4_flex::block as lz4;
use zstd::zstd_safe::{self, CCtx, CDict, DCtx, DDict};

const LEVEL: i32 = 1;
/// LZ4 reads its dictionary anew for each object that it compresses, and gains little from more.
const LZ4_DICTIONARY_BYTES: usize = 12 * 1024;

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
    #[error("its packed form does not decompress: {0}")]
    Lz4(#[from] lz4::DecompressError),
    #[error("its packed form does not fit the sibling that it refers to")]
    Delta,
}

/// Sample objects of one resource, prepared for both methods.
pub(crate) struct Dictionary {
    compress: CDict<'static>,
    decompress: DDict<'static>,
    for_lz4: Box<[u8]>,
}

impl Dictionary {
    pub fn new(samples: &[u8]) -> Option<Self> {
        Some(Self {
            compress: CDict::try_create(samples, LEVEL)?,
            decompress: DDict::try_create(samples)?,
            for_lz4: samples[..samples.len().min(LZ4_DICTIONARY_BYTES)].into(),
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Method {
    Zstd,
    /// A pod takes a quarter more room than with zstd, and a fifth of the time to unpack.
    Lz4,
}

/// Compressed bytes that tell their method.
pub(crate) struct Compressed {
    pub method: Method,
    /// How long they are when decompressed.
    original_len: u32,
    bytes: Box<[u8]>,
}

impl Compressed {
    /// `None` if that fails, and the bytes then have to be kept as they are.
    pub fn new(bytes: &[u8], method: Method, dictionary: Option<&Dictionary>) -> Option<Self> {
        Some(Self {
            method,
            original_len: bytes.len().try_into().ok()?,
            bytes: match method {
                Method::Zstd => compress(bytes, dictionary)?.into(),
                // A copy, as shrinking may keep the room that was set aside for the worst case.
                Method::Lz4 => lz4::compress_with_dict(bytes, for_lz4(dictionary))[..].into(),
            },
        })
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn original_len(&self) -> usize {
        self.original_len as usize
    }

    /// `dictionary` is the one that it was made with.
    pub(super) fn decompress(
        &self,
        dictionary: Option<&Dictionary>,
    ) -> Result<Vec<u8>, UnpackError> {
        match self.method {
            Method::Zstd => decompress(&self.bytes, dictionary),
            Method::Lz4 => Ok(lz4::decompress_with_dict(
                &self.bytes,
                self.original_len(),
                for_lz4(dictionary),
            )?),
        }
    }
}

fn for_lz4(dictionary: Option<&Dictionary>) -> &[u8] {
    dictionary.map_or(&[], |dictionary| &dictionary.for_lz4)
}

/// One frame of zstd. `None` if zstd fails, and the bytes then have to be kept as they are.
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
fn size_of_content(frame: &[u8]) -> Option<usize> {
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn either_method_gives_back_its_bytes(
            bytes in "[abc]{0,300}",
            samples in prop::option::of("[abc]{0,300}"),
            method in prop::sample::select(&[Method::Zstd, Method::Lz4]),
        ) {
            let dictionary = samples.and_then(|samples| Dictionary::new(samples.as_bytes()));
            let compressed = Compressed::new(bytes.as_bytes(), method, dictionary.as_ref()).unwrap();
            prop_assert_eq!(compressed.original_len(), bytes.len());
            prop_assert_eq!(compressed.decompress(dictionary.as_ref()).unwrap(), bytes.as_bytes());
        }
    }
}
