//! An object's JSON, compressed against what it resembles most.

use std::{borrow::Cow, cell::RefCell, sync::Arc};

use zstd::zstd_safe::{self, CCtx, CDict, DCtx, DDict};

const LEVEL: i32 = 1;

thread_local! {
    static COMPRESSOR: RefCell<(CCtx<'static>, Vec<u8>)> = RefCell::new((CCtx::create(), Vec::new()));
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

/// Sample objects of one resource, prepared for zstd.
pub(super) struct Dictionary {
    compress: CDict<'static>,
    decompress: DDict<'static>,
}

impl Dictionary {
    pub fn new(samples: &[u8]) -> Option<Self> {
        Some(Self { compress: CDict::try_create(samples, LEVEL)?, decompress: DDict::try_create(samples)? })
    }
}

/// JSON that unpacks with no other object's help.
pub(super) struct Solo {
    dictionary: Option<Arc<Dictionary>>,
    bytes: Box<[u8]>,
}

impl Solo {
    pub fn pack(json: &[u8], dictionary: Option<Arc<Dictionary>>) -> Option<Self> {
        let bytes = compress(json, |context, out| match &dictionary {
            Some(dictionary) => context.compress_using_cdict(out, json, &dictionary.compress),
            None => context.compress(out, json, LEVEL),
        })?;
        Some(Self { dictionary, bytes })
    }

    pub fn unpack(&self) -> Option<Vec<u8>> {
        decompress(&self.bytes, |context, out| match &self.dictionary {
            Some(dictionary) => context.decompress_using_ddict(out, &self.bytes, &dictionary.decompress),
            None => context.decompress(out, &self.bytes),
        })
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }
}

pub(super) enum Body {
    Plain(Box<[u8]>),
    Solo(Arc<Solo>),
    /// What sets this object apart from another of the same owner.
    Sibling(Arc<Solo>, Box<[u8]>),
}

impl Body {
    pub fn against(sibling: Arc<Solo>, sibling_json: &[u8], json: &[u8]) -> Option<Self> {
        let bytes =
            compress(json, |context, out| context.compress_using_dict(out, json, sibling_json, LEVEL))?;
        Some(Self::Sibling(sibling, bytes))
    }

    /// The JSON. zstd fails on its own output only when out of memory, and that reads as no JSON.
    pub fn unpack(&self) -> Cow<'_, [u8]> {
        let unpacked = match self {
            Self::Plain(json) => return Cow::Borrowed(json),
            Self::Solo(solo) => solo.unpack(),
            Self::Sibling(sibling, bytes) => sibling.unpack().and_then(|sibling| {
                decompress(bytes, |context, out| context.decompress_using_dict(out, bytes, &sibling))
            }),
        };
        Cow::Owned(unpacked.unwrap_or_default())
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Plain(bytes) | Self::Sibling(_, bytes) => bytes.len(),
            Self::Solo(solo) => solo.len(),
        }
    }
}

fn compress(
    json: &[u8],
    run: impl FnOnce(&mut CCtx<'static>, &mut Vec<u8>) -> zstd_safe::SafeResult,
) -> Option<Box<[u8]>> {
    COMPRESSOR.with_borrow_mut(|(context, out)| {
        out.clear();
        out.reserve(zstd_safe::compress_bound(json.len()));
        run(context, out).ok().map(|_| out[..].into())
    })
}

fn decompress(
    frame: &[u8],
    run: impl FnOnce(&mut DCtx<'static>, &mut Vec<u8>) -> zstd_safe::SafeResult,
) -> Option<Vec<u8>> {
    let mut out = Vec::with_capacity(usize::try_from(zstd_safe::get_frame_content_size(frame).ok()??).ok()?);
    DECOMPRESSOR.with_borrow_mut(|context| run(context, &mut out)).ok()?;
    Some(out)
}
