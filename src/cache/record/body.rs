//! An object's JSON, compressed against what it resembles most.

use std::{borrow::Cow, cell::RefCell, sync::Arc};

use zstd::zstd_safe::{self, CCtx, CDict, DCtx, DDict};

const LEVEL: i32 = 1;
/// After a difference, this much text from a quote on has to match for copying to go on.
const ANCHOR_BYTES: usize = 8;
/// How far from the end of the last copy the next one may start.
const REACH: usize = 1024;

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
        Some(Self {
            compress: CDict::try_create(samples, LEVEL)?,
            decompress: DDict::try_create(samples)?,
        })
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
            Some(dictionary) => {
                context.decompress_using_ddict(out, &self.bytes, &dictionary.decompress)
            }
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
    /// The [`edits`] that turn another object of the same owner into this one.
    Sibling(Arc<Solo>, Box<[u8]>),
}

impl Body {
    /// `None` if the two differ by more than `limit` bytes.
    pub fn against(
        sibling: Arc<Solo>,
        sibling_json: &[u8],
        json: &[u8],
        limit: usize,
    ) -> Option<Self> {
        Some(Self::Sibling(
            sibling,
            edits(sibling_json, json, limit)?.as_slice().into(),
        ))
    }

    /// The JSON. zstd fails on its own output only when out of memory, and that reads as no JSON.
    pub fn unpack(&self) -> Cow<'_, [u8]> {
        let unpacked = match self {
            Self::Plain(json) => return Cow::Borrowed(json),
            Self::Solo(solo) => solo.unpack(),
            Self::Sibling(sibling, edits) => {
                sibling.unpack().and_then(|model| edited(&model, edits))
            }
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
    let mut out =
        Vec::with_capacity(usize::try_from(zstd_safe::get_frame_content_size(frame).ok()??).ok()?);
    DECOMPRESSOR
        .with_borrow_mut(|context| run(context, &mut out))
        .ok()?;
    Some(out)
}

/// Writes `json` as steps that each copy a range of `model` and then add bytes of their own.
///
/// Siblings run in parallel but for a few values, so one walk over both finds what zstd would need a
/// hash table of the model for. It can lose its place in a long list of look-alike items, and then
/// runs into `limit`.
fn edits(model: &[u8], mut json: &[u8], limit: usize) -> Option<Vec<u8>> {
    let (mut out, mut from) = (Vec::with_capacity(limit.min(REACH)), 0);
    while !json.is_empty() {
        let copied = common_prefix(&model[from..], json);
        json = &json[copied..];
        let (added, next) = memchr::memchr_iter(b'"', json)
            .take_while(|&quote| quote <= limit)
            .find_map(|quote| {
                Some((
                    quote,
                    find_near(model, from + copied, json[quote..].first_chunk()?)?,
                ))
            })
            .unwrap_or((json.len(), 0));
        [from, copied, added]
            .into_iter()
            .for_each(|number| write_number(number, &mut out));
        if out.len() + added > limit {
            return None;
        }
        out.extend_from_slice(&json[..added]);
        (json, from) = (&json[added..], next);
    }
    Some(out)
}

fn edited(model: &[u8], mut edits: &[u8]) -> Option<Vec<u8>> {
    let mut json = Vec::with_capacity(model.len() + edits.len());
    while !edits.is_empty() {
        let (from, copied, added) = (
            read_number(&mut edits)?,
            read_number(&mut edits)?,
            read_number(&mut edits)?,
        );
        json.extend_from_slice(model.get(from..from + copied)?);
        json.extend_from_slice(edits.split_off(..added)?);
    }
    Some(json)
}

fn common_prefix(a: &[u8], b: &[u8]) -> usize {
    let blocks = a.as_chunks::<16>().0.iter().zip(b.as_chunks::<16>().0);
    let whole = 16 * blocks.take_while(|(a, b)| a == b).count();
    whole
        + a[whole..]
            .iter()
            .zip(&b[whole..])
            .take_while(|(a, b)| a == b)
            .count()
}

/// Where `anchor` next occurs in `model`. Looking back too undoes a jump to a false match.
fn find_near(model: &[u8], at: usize, anchor: &[u8; ANCHOR_BYTES]) -> Option<usize> {
    let (start, end) = (at.saturating_sub(REACH), model.len().min(at + REACH));
    let ahead = memchr::memchr_iter(b'"', &model[at..end]).map(|quote| at + quote);
    let behind = memchr::memrchr_iter(b'"', &model[start..at]).map(|quote| start + quote);
    ahead
        .chain(behind)
        .find(|&quote| model[quote..].first_chunk() == Some(anchor))
}

/// Seven bits a byte, the lowest first. The eighth says that more follow.
fn write_number(mut number: usize, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

fn read_number(bytes: &mut &[u8]) -> Option<usize> {
    let digits = bytes.split_off(..=bytes.iter().position(|byte| *byte < 0x80)?)?;
    Some(
        digits
            .iter()
            .rev()
            .fold(0, |number, digit| number << 7 | usize::from(digit & 0x7f)),
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn copying_goes_on_after_an_added_or_a_missing_field() {
        let fields: Vec<_> = (0..300)
            .map(|n| format!(r#""{n}-field":"{n}-value""#))
            .collect();
        let (all, some) = (
            fields.join(","),
            [&fields[..100], &fields[103..]].concat().join(","),
        );
        for (model, json) in [(&all, &some), (&some, &all)] {
            let edits = edits(model.as_bytes(), json.as_bytes(), 150).unwrap();
            assert_eq!(edited(model.as_bytes(), &edits).unwrap(), json.as_bytes());
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn edits_restore_any_text_and_keep_to_their_limit(
            model in r#"("aaaa"|"bbbbbbb|[a"é]){0,400}"#,
            json in r#"("aaaa"|"bbbbbbb|[a"é]){0,400}"#,
            limit in 0..3000usize,
        ) {
            let (model, json) = (model.as_bytes(), json.as_bytes());
            prop_assert_eq!(edited(model, &edits(model, json, usize::MAX).unwrap()).unwrap(), json);
            if let Some(edits) = edits(model, json, limit) {
                prop_assert!(edits.len() <= limit);
                prop_assert_eq!(edited(model, &edits).unwrap(), json);
            }
        }
    }
}
