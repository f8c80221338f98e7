//! Short ways to write the bytes that a delta adds.
//!
//! What sets an object apart from its siblings is mostly digests, addresses and UIDs, and it says many
//! of them several times.

use crate::protobuf::wire::{Fields, write_varint};

static HEX: Alphabet = Alphabet::new(b"0123456789abcdef");
/// What addresses and times are made of.
static DECIMAL: Alphabet = Alphabet::new(b"0123456789.-:/TZ");
/// Nothing shorter is worth a reference. Longer values seldom come twice, and would slow the search.
const WORD_BYTES: std::ops::RangeInclusive<usize> = 2..=24;
/// Bounds the search for each step.
const MAX_VOCABULARY_BYTES: usize = 512;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Spelling {
    /// As they are.
    Literal,
    /// They are all hex digits, and two go in a byte.
    Hex,
    /// The same for decimal digits and what stands between them.
    Decimal,
    /// They are what they replace, but for its hex digits. Only those are written, two in a byte.
    Pattern,
    /// They are in the [`Vocabulary`], and only their distance from its end is written.
    Repeated,
}

impl Spelling {
    /// By their numbers.
    const ALL: [Self; 5] = [
        Self::Literal,
        Self::Hex,
        Self::Decimal,
        Self::Pattern,
        Self::Repeated,
    ];

    /// One number for it and for how many bytes it spells.
    pub fn with_length(self, length: usize) -> usize {
        length * Self::ALL.len() + self as usize
    }

    /// The reverse of [`with_length`](Self::with_length).
    pub fn and_length(number: usize) -> (Self, usize) {
        let count = Self::ALL.len();
        (Self::ALL[number % count], number / count)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Choice {
    pub spelling: Spelling,
    /// For [`Spelling::Repeated`].
    distance: usize,
}

/// What was known at the start of a delta, and the short values that it has added so far. Its reader
/// builds the same one as its writer.
pub(super) struct Vocabulary(Vec<u8>);

impl Vocabulary {
    pub fn new(known: &[u8]) -> Self {
        let mut words = Vec::with_capacity(MAX_VOCABULARY_BYTES);
        words.extend_from_slice(&known[..known.len().min(MAX_VOCABULARY_BYTES / 2)]);
        Self(words)
    }

    /// Spellings are tried from the shortest on. `replaced` is the model from where `own` takes its place.
    pub fn choose(&self, own: &[u8], replaced: &[u8]) -> Choice {
        let is_long = own.len() >= *WORD_BYTES.start();
        let distance = if is_long { self.distance_of(own) } else { None };
        let spelling = if distance.is_some() {
            Spelling::Repeated
        } else if is_long && HEX.has_all(own) {
            Spelling::Hex
        } else if is_long && fits_pattern(own, replaced) {
            Spelling::Pattern
        } else if is_long && DECIMAL.has_all(own) {
            Spelling::Decimal
        } else {
            Spelling::Literal
        };
        Choice {
            spelling,
            distance: distance.unwrap_or(0),
        }
    }

    pub fn write(&mut self, own: &[u8], choice: Choice, delta: &mut Vec<u8>) {
        match choice.spelling {
            Spelling::Literal => delta.extend_from_slice(own),
            Spelling::Hex | Spelling::Pattern => HEX.write(own, delta),
            Spelling::Decimal => DECIMAL.write(own, delta),
            Spelling::Repeated => write_varint(choice.distance as u64, delta),
        }
        self.learn(own, choice.spelling);
    }

    /// Appends `length` bytes to `out`. `None` if the delta or the model does not have them.
    pub fn read(
        &mut self,
        length: usize,
        spelling: Spelling,
        replaced: &[u8],
        delta: &mut Fields<'_>,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        let start = out.len();
        match spelling {
            Spelling::Literal => out.extend_from_slice(delta.0.split_off(..length)?),
            Spelling::Hex => HEX.read(length, &mut delta.0, out)?,
            Spelling::Decimal => DECIMAL.read(length, &mut delta.0, out)?,
            Spelling::Pattern => {
                out.extend_from_slice(replaced.get(..length)?);
                read_pattern(&mut delta.0, &mut out[start..])?;
            }
            Spelling::Repeated => {
                let distance = usize::try_from(delta.varint().ok()?).ok()?;
                let from = self.0.len().checked_sub(distance)?;
                out.extend_from_slice(self.0[from..].get(..length)?);
            }
        }
        self.learn(&out[start..], spelling);
        Some(())
    }

    fn distance_of(&self, own: &[u8]) -> Option<usize> {
        let mut starts = memchr::memrchr_iter(own[0], &self.0);
        let start = starts.find(|start| self.0[*start..].starts_with(own))?;
        Some(self.0.len() - start)
    }

    fn learn(&mut self, word: &[u8], spelling: Spelling) {
        if spelling != Spelling::Repeated
            && WORD_BYTES.contains(&word.len())
            && self.0.len() + word.len() <= MAX_VOCABULARY_BYTES
        {
            self.0.extend_from_slice(word);
        }
    }
}

/// Sixteen digits, so that two go in a byte.
struct Alphabet {
    digits: &'static [u8; 16],
    /// By byte. A table, as the processor cannot guess whether a random digit is a letter.
    values: [u8; 256],
}

impl Alphabet {
    const NO_DIGIT: u8 = u8::MAX;

    const fn new(digits: &'static [u8; 16]) -> Self {
        let mut values = [Self::NO_DIGIT; 256];
        let mut value = 0;
        while value < digits.len() {
            values[digits[value] as usize] = value as u8;
            value += 1;
        }
        Self { digits, values }
    }

    fn value(&self, byte: u8) -> Option<u8> {
        Some(self.values[usize::from(byte)]).filter(|value| *value != Self::NO_DIGIT)
    }

    fn has(&self, byte: u8) -> bool {
        self.value(byte).is_some()
    }

    fn has_all(&self, bytes: &[u8]) -> bool {
        bytes.iter().all(|byte| self.has(*byte))
    }

    fn digits_of(&self, pair: u8) -> [u8; 2] {
        [pair >> 4, pair & 0xf].map(|value| self.digits[usize::from(value)])
    }

    /// It leaves out what is no digit.
    fn write(&self, bytes: &[u8], delta: &mut Vec<u8>) {
        let mut values = bytes.iter().filter_map(|byte| self.value(*byte));
        while let Some(high) = values.next() {
            delta.push(high << 4 | values.next().unwrap_or(0));
        }
    }

    fn read(&self, length: usize, delta: &mut &[u8], out: &mut Vec<u8>) -> Option<()> {
        let pairs = delta.split_off(..length.div_ceil(2))?;
        let end = out.len() + length;
        out.extend(pairs.iter().flat_map(|pair| self.digits_of(*pair)));
        out.truncate(end);
        Some(())
    }
}

/// Whether `bytes` differ from the start of `pattern` only where both have a hex digit.
fn fits_pattern(bytes: &[u8], pattern: &[u8]) -> bool {
    let mut pairs = bytes.iter().zip(pattern);
    bytes.len() <= pattern.len()
        && pairs.all(|(one, other)| (HEX.has(*one) && HEX.has(*other)) || one == other)
}

/// Replaces each hex digit of `pattern` by the next from the delta.
fn read_pattern(delta: &mut &[u8], pattern: &mut [u8]) -> Option<()> {
    let mut places = pattern.iter_mut().filter(|byte| HEX.has(**byte));
    while let Some(place) = places.next() {
        let [high, low] = HEX.digits_of(*delta.split_off_first()?);
        *place = high;
        if let Some(place) = places.next() {
            *place = low;
        }
    }
    Some(())
}
