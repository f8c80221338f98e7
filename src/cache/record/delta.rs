//! Bytes as their differences from a model that they resemble.
//!
//! A delta is a list of steps. Each is three numbers and some bytes: where to copy from the model,
//! how much, how many bytes of its own follow, and those bytes. The place is relative to where the
//! model would go on if those bytes had replaced as many of its own, which they mostly have.
//!
//! Much of what differs is UIDs and digests. Where the model has hex digits and dashes in the same
//! places, only the digits are kept, two to a byte.
//!
//! Siblings run in parallel but for a few values, so one walk over both finds nearly all that zstd
//! would, in a fraction of its time.

use crate::protobuf::wire::{Fields, write_varint};

/// After a difference, this much has to match in parallel for copying to go on.
const PARALLEL_BYTES: usize = 4;
/// And this much anywhere else in the model.
const ANCHOR_BYTES: usize = 8;
/// A match is extended backward, so not every position has to be an anchor.
const ANCHOR_EVERY: usize = 4;
const DIGITS: &[u8; 16] = b"0123456789abcdef";

/// Bytes to encode others against.
#[derive(Default)]
pub(crate) struct Model {
    bytes: Vec<u8>,
    /// A hash table of positions, whose length is a power of two. Empty until it is needed.
    anchors: Vec<u32>,
}

impl Model {
    pub fn set(&mut self, bytes: &[u8]) {
        bytes.clone_into(&mut self.bytes);
        self.anchors.clear();
    }

    /// `None` if the delta would be longer than `limit`.
    pub(super) fn encode(&mut self, mut bytes: &[u8], limit: usize) -> Option<Vec<u8>> {
        if self.anchors.is_empty() {
            self.index();
        }
        let mut delta = Vec::with_capacity(limit.min(1024));
        let mut from = 0;
        let mut parallel = 0;
        while !bytes.is_empty() {
            let copied = common_prefix(&self.bytes[from..], bytes);
            bytes = &bytes[copied..];
            let found = self.realign(from + copied, bytes, limit);
            let (added, next) = found.unwrap_or((bytes.len(), 0));
            let (own, rest) = bytes.split_at(added);
            let replaced = self.bytes[from + copied..].get(..added);
            let pattern = replaced.filter(|replaced| fits_pattern(own, replaced));
            let length = 2 * added + usize::from(pattern.is_some());
            for number in [offset(from, parallel), copied, length] {
                write_varint(number as u64, &mut delta);
            }
            match pattern {
                Some(_) => write_digits(own, &mut delta),
                None if added > limit => return None,
                None => delta.extend_from_slice(own),
            }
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
                let before = model[..candidate].iter().rev();
                let pairs = before.zip(bytes[..skipped].iter().rev());
                let earlier = pairs.take_while(|(one, other)| one == other).count();
                return Some((skipped - earlier, candidate - earlier));
            }
        }
        None
    }
}

/// `None` if the delta was not made against this model.
pub(super) fn decode(model: &[u8], mut delta: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(model.len() + delta.len());
    let mut parallel = 0;
    while !delta.is_empty() {
        let from = apply_offset(read_number(&mut delta)?, parallel)?;
        let copied = read_number(&mut delta)?;
        let length = read_number(&mut delta)?;
        let added = length / 2;
        bytes.extend_from_slice(model.get(from..from + copied)?);
        if length % 2 == 0 {
            bytes.extend_from_slice(delta.split_off(..added)?);
        } else {
            let start = bytes.len();
            bytes.extend_from_slice(model[from + copied..].get(..added)?);
            read_digits(&mut delta, &mut bytes[start..])?;
        }
        parallel = from + copied + added;
    }
    Some(bytes)
}

/// The value of a lower-case hex digit.
fn digit(byte: u8) -> Option<u8> {
    // A table, as the processor cannot guess whether a random digit is a letter.
    const VALUES: [u8; 256] = {
        let mut values = [u8::MAX; 256];
        let mut value = 0;
        while value < DIGITS.len() {
            values[DIGITS[value] as usize] = value as u8;
            value += 1;
        }
        values
    };
    Some(VALUES[usize::from(byte)]).filter(|value| *value != u8::MAX)
}

/// Whether the two differ only where both have a hex digit.
fn fits_pattern(bytes: &[u8], pattern: &[u8]) -> bool {
    let mut pairs = bytes.iter().zip(pattern);
    bytes.len() > 1
        && pairs
            .all(|(one, other)| (digit(*one).is_some() && digit(*other).is_some()) || one == other)
}

fn write_digits(bytes: &[u8], delta: &mut Vec<u8>) {
    let mut digits = bytes.iter().filter_map(|byte| digit(*byte));
    while let Some(high) = digits.next() {
        delta.push(high << 4 | digits.next().unwrap_or(0));
    }
}

/// Replaces each hex digit of `pattern` by the next from the delta.
fn read_digits(delta: &mut &[u8], pattern: &mut [u8]) -> Option<()> {
    let mut places = pattern.iter_mut().filter(|byte| digit(**byte).is_some());
    while let Some(high) = places.next() {
        let pair = *delta.split_off_first()?;
        *high = DIGITS[usize::from(pair >> 4)];
        if let Some(low) = places.next() {
            *low = DIGITS[usize::from(pair & 0xf)];
        }
    }
    Some(())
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

fn common_prefix(one: &[u8], other: &[u8]) -> usize {
    // Whole blocks are compared in one instruction each.
    let blocks = one
        .as_chunks::<16>()
        .0
        .iter()
        .zip(other.as_chunks::<16>().0);
    let in_blocks = 16 * blocks.take_while(|(one, other)| one == other).count();
    let bytes = one[in_blocks..].iter().zip(&other[in_blocks..]);
    in_blocks + bytes.take_while(|(one, other)| one == other).count()
}

fn read_number(bytes: &mut &[u8]) -> Option<usize> {
    let mut rest = Fields(bytes);
    let number = rest.varint().ok()?;
    *bytes = rest.0;
    number.try_into().ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn encode(model: &[u8], bytes: &[u8], limit: usize) -> Option<Vec<u8>> {
        let mut indexed = Model::default();
        indexed.set(model);
        indexed.encode(bytes, limit)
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
        let with = |uid| format!("a long start, {uid}, and a long end").into_bytes();
        let model = with("0a1b2c3d-4e5f-6a7b-8c9d-0e1f2a3b4c5d");
        let other = with("ffee9988-7766-5544-3322-11ffeeddccbb");
        let delta = encode(&model, &other, 100).unwrap();
        assert_eq!(delta.len(), 16 + 2 * 3);
        assert_eq!(decode(&model, &delta).unwrap(), other);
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
