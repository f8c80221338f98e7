//! JSON, or any other bytes, as their differences from a model that they resemble.
//!
//! A delta is a list of steps. Each copies a stretch of the model, and then adds some bytes of its own:
//!
//! | part | holds |
//! | --- | --- |
//! | header | how many bytes it adds, their [`Spelling`], and whether a jump follows |
//! | jump | how far its stretch is from where the model would go on, had the last bytes replaced as many of its own |
//! | length | of the stretch |
//! | the rest | the bytes that it adds |
//!
//! Siblings run in parallel but for a few values, so one walk over both finds nearly all that zstd
//! would, in a fraction of its time.

use super::spelling::{Spelling, Vocabulary};
use crate::protobuf::wire::{Fields, write_varint};

/// After a difference, this much has to match in parallel for copying to go on.
const PARALLEL_BYTES: usize = 3;
/// And this much anywhere else in the model.
const ANCHOR_BYTES: usize = 8;
/// A match is extended backward, so not every position has to be an anchor.
const ANCHOR_EVERY: usize = 4;

/// Bytes to encode others against.
#[derive(Default)]
pub(super) struct UnpackedModel {
    bytes: Vec<u8>,
    /// A hash table of positions, whose length is a power of two. Empty until it is needed.
    anchors: Vec<u32>,
}

impl UnpackedModel {
    pub fn new(bytes: Vec<u8>) -> Self {
        let anchors = Vec::new();
        Self { bytes, anchors }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// `None` if the delta would be longer than `limit`. What is in `known` costs it next to nothing,
    /// and has to be given to [`decode`] too.
    pub fn encode(&mut self, mut bytes: &[u8], known: &[u8], limit: usize) -> Option<Vec<u8>> {
        if self.anchors.is_empty() {
            self.index();
        }
        let mut delta = Vec::with_capacity(limit.min(1024));
        let mut vocabulary = Vocabulary::new(known);
        let mut from = 0;
        let mut parallel = 0;
        while !bytes.is_empty() {
            let copied = common_prefix(&self.bytes[from..], bytes);
            bytes = &bytes[copied..];
            let found = self.realign(from + copied, bytes, limit);
            let (added, next) = found.unwrap_or((bytes.len(), 0));
            if added > limit.saturating_mul(2) {
                return None;
            }
            let (own, rest) = bytes.split_at(added);
            let choice = vocabulary.choose(own, &self.bytes[from + copied..]);

            let jump = offset(from, parallel);
            let header = choice.spelling.with_length(added) << 1 | usize::from(jump != 0);
            write_varint(header as u64, &mut delta);
            if jump != 0 {
                write_varint(jump as u64, &mut delta);
            }
            write_varint(copied as u64, &mut delta);
            vocabulary.write(own, choice, &mut delta);
            if delta.len() > limit {
                return None;
            }
            bytes = rest;
            parallel = from + copied + added;
            from = next;
        }
        Some(delta)
    }

    fn index(&mut self) {
        let places = (2 * self.bytes.len() / ANCHOR_EVERY).next_power_of_two();
        self.anchors.resize(places, 0);
        for position in (0..self.bytes.len()).step_by(ANCHOR_EVERY) {
            if let Some(anchor) = self.bytes[position..].first_chunk() {
                let place = self.place_of(anchor);
                self.anchors[place] = position as u32;
            }
        }
    }

    /// Fibonacci hashing. A collision only costs a match.
    fn place_of(&self, anchor: &[u8; ANCHOR_BYTES]) -> usize {
        let hash = u64::from_le_bytes(*anchor).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
        hash as usize & (self.anchors.len() - 1)
    }

    /// The first place in `bytes` from which they match the model again, and that place in the
    /// model. They began to differ from it at `at`.
    fn realign(&self, at: usize, bytes: &[u8], limit: usize) -> Option<(usize, usize)> {
        let model = &self.bytes[..];
        for skipped in 0..bytes.len().min(limit) {
            let rest = &bytes[skipped..];
            let start = rest.first_chunk::<PARALLEL_BYTES>()?;
            if model.get(at + skipped..).and_then(<[u8]>::first_chunk) == Some(start) {
                return Some((skipped, at + skipped));
            }
            let anchor = rest.first_chunk()?;
            let candidate = self.anchors[self.place_of(anchor)] as usize;
            if model[candidate..].first_chunk() == Some(anchor) {
                let earlier = common_suffix(&model[..candidate], &bytes[..skipped]);
                return Some((skipped - earlier, candidate - earlier));
            }
        }
        None
    }
}

/// `None` if the delta does not fit the model.
pub(super) fn decode(model: &[u8], known: &[u8], delta: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(model.len() + delta.len());
    let mut delta = Fields(delta);
    let mut vocabulary = Vocabulary::new(known);
    let mut parallel = 0;
    while !delta.0.is_empty() {
        let header = read_number(&mut delta)?;
        let (spelling, added) = Spelling::and_length(header >> 1);
        let from = match header & 1 {
            0 => parallel,
            _ => apply_offset(read_number(&mut delta)?, parallel)?,
        };
        let copied = read_number(&mut delta)?;
        let (stretch, replaced) = model.get(from..)?.split_at_checked(copied)?;
        bytes.extend_from_slice(stretch);
        vocabulary.read(added, spelling, replaced, &mut delta, &mut bytes)?;
        parallel = from + copied + added;
    }
    Some(bytes)
}

/// Twice the distance, and one more if it is backward.
fn offset(position: usize, base: usize) -> usize {
    2 * position.abs_diff(base) + usize::from(position < base)
}

fn apply_offset(offset: usize, base: usize) -> Option<usize> {
    match offset % 2 {
        0 => base.checked_add(offset / 2),
        _ => base.checked_sub(offset / 2),
    }
}

pub(super) fn common_prefix(one: &[u8], other: &[u8]) -> usize {
    const BLOCK: usize = size_of::<u128>();
    let mut in_blocks = 0;
    for (one, other) in one.as_chunks::<BLOCK>().0.iter().zip(other.as_chunks().0) {
        let differing_bits = u128::from_le_bytes(*one) ^ u128::from_le_bytes(*other);
        if differing_bits != 0 {
            return in_blocks + differing_bits.trailing_zeros() as usize / 8;
        }
        in_blocks += BLOCK;
    }
    let bytes = one[in_blocks..].iter().zip(&other[in_blocks..]);
    in_blocks + bytes.take_while(|(one, other)| one == other).count()
}

pub(super) fn common_suffix(one: &[u8], other: &[u8]) -> usize {
    let pairs = one.iter().rev().zip(other.iter().rev());
    pairs.take_while(|(one, other)| one == other).count()
}

#[inline]
pub(super) fn read_number(delta: &mut Fields<'_>) -> Option<usize> {
    delta.varint().ok()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const KNOWN: &[u8] = b"aaaa-what is known-123-";

    fn encode(model: &[u8], bytes: &[u8], limit: usize) -> Option<Vec<u8>> {
        UnpackedModel::new(model.into()).encode(bytes, KNOWN, limit)
    }

    fn decode(model: &[u8], delta: &[u8]) -> Option<Vec<u8>> {
        super::decode(model, KNOWN, delta)
    }

    /// How many bytes these values cost, when each takes the place of another of its length.
    fn cost(values: &[&str], others: &[&str]) -> usize {
        let text = |values: &[&str]| {
            format!("<the start>{}<the end of it>", values.join("<between>")).into_bytes()
        };
        let delta = encode(&text(others), &text(values), 1000).unwrap();
        assert_eq!(decode(&text(others), &delta).unwrap(), text(values));
        delta.len()
    }

    #[test]
    fn copying_goes_on_after_an_added_or_a_missing_field() {
        let fields: Vec<_> = (0..300)
            .map(|n| format!(r#""{n}-field":"{n}-value""#))
            .collect();
        let all = fields.join(",");
        let some = [&fields[..100], &fields[103..]].concat().join(",");
        for (model, json) in [(&all, &some), (&some, &all)] {
            let delta = encode(model.as_bytes(), json.as_bytes(), 150).unwrap();
            assert_eq!(decode(model.as_bytes(), &delta).unwrap(), json.as_bytes());
        }
    }

    #[test]
    fn a_uid_takes_half_its_digits() {
        let uid = "ffee9988-7766-5544-3322-11ffeeddccbb";
        let other = "0a1b2c3d-4e5f-6a7b-8c9d-0e1f2a3b4c5d";
        assert_eq!(cost(&[uid], &[other]), 16 + 3 + 2);
    }

    #[test]
    fn a_digest_takes_half_its_digits_whatever_it_replaces() {
        assert_eq!(cost(&["0123456789ab"], &["no such hash"]), 6 + 2 + 2);
    }

    #[test]
    fn an_address_takes_half_its_digits() {
        assert_eq!(cost(&["10.200.3.4"], &["no address"]), 5 + 2 + 2);
    }

    #[test]
    fn what_is_known_takes_a_byte() {
        assert_eq!(cost(&["is known"], &["WHATEVER"]), 1 + 2 + 2);
    }

    #[test]
    fn a_step_that_adds_more_than_twelve_bytes_has_a_longer_header() {
        assert_eq!(cost(&["0123456789abcd"], &["no such digest"]), 7 + 3 + 2);
        assert_eq!(cost(&["what is known"], &["ANOTHER-VALUE"]), 1 + 3 + 2);
    }

    #[test]
    fn a_value_takes_a_byte_when_it_comes_again() {
        let once = cost(&["xyzzy"], &["plugh"]);
        assert_eq!(cost(&["xyzzy"; 3], &["plugh"; 3]), once + 2 * (1 + 2));
    }

    #[test]
    fn a_common_prefix_ends_at_the_first_difference_or_the_shorter_end() {
        let one = [7; 50];
        for length in 0..one.len() {
            let mut other = one;
            other[length] ^= 0x80;
            assert_eq!(common_prefix(&one, &other), length);
            assert_eq!(common_prefix(&one, &one[..length]), length);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_delta_restores_any_text_within_its_limit(
            model in r#"("aaaa"|"bbbbbbb|[a"é]|[0-9a-f]{3}-){0,400}"#,
            json in r#"("aaaa"|"bbbbbbb|[a"é]|[0-9a-f]{3}-){0,400}"#,
            limit in 0..3000usize,
        ) {
            let [model, json] = [model.as_bytes(), json.as_bytes()];
            prop_assert_eq!(decode(model, &encode(model, json, usize::MAX).unwrap()).unwrap(), json);
            if let Some(delta) = encode(model, json, limit) {
                prop_assert!(delta.len() <= limit);
                prop_assert_eq!(decode(model, &delta).unwrap(), json);
            }
        }
    }
}
