//! The fields of a message, with where they are in their object.
//!
//! Any bytes can be read this way. From the first that are no field, the rest counts as one.

use crate::protobuf::wire::{Fields, Wire};

/// How many items can be added to a list in one place before the later ones are paired wrongly.
const LOOK_AHEAD: usize = 4;
/// The tags of fields up to this number are control characters, with which few texts begin.
const LAST_UNPRINTABLE_NUMBER: u64 = 3;

pub(super) struct Field<'a> {
    pub start: usize,
    /// As it is on the wire, with its number.
    pub whole: &'a [u8],
    pub number: u64,
    /// `None` if it is no field.
    pub value: Option<Wire<'a>>,
}

impl<'a> Field<'a> {
    pub fn end(&self) -> usize {
        self.start + self.whole.len()
    }

    /// Its value, taken for a message.
    #[inline]
    pub fn content(&self) -> Option<Cursor<'a>> {
        let Some(Wire::Bytes(rest)) = self.value else {
            return None;
        };
        let position = self.end() - rest.len();
        Some(Cursor { position, rest })
    }

    /// Whether writing its number and its value gives the same bytes again. A varint can be padded.
    #[inline(always)]
    pub fn is_written_shortest(&self) -> bool {
        let (varint, content) = match self.value {
            Some(Wire::Varint(number)) => (number, 0),
            Some(Wire::Bytes(bytes)) => (bytes.len() as u64, bytes.len()),
            _ => return false,
        };
        // A tenth byte has bits that no number has, so nothing of that size counts as shortest.
        let size = |number: u64| (number.max(1).ilog2() as usize / 7 + 1).min(9);
        size(self.number << 3) + size(varint) + content == self.whole.len()
    }
}

/// What is left of a message.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    /// Of `rest`, in the object.
    pub position: usize,
    pub rest: &'a [u8],
}

impl<'a> Cursor<'a> {
    pub fn new(object: &'a [u8]) -> Self {
        Self {
            position: 0,
            rest: object,
        }
    }

    pub fn end(&self) -> usize {
        self.position + self.rest.len()
    }

    /// The next field. At the end it is empty.
    #[inline(always)]
    pub fn peek(&self) -> Field<'a> {
        let mut fields = Fields(self.rest);
        let (number, value, after) = match fields.read() {
            Ok((number, value)) => (number, Some(value), fields.0.len()),
            Err(_) => (u64::MAX, None, 0),
        };
        Field {
            start: self.position,
            whole: &self.rest[..self.rest.len() - after],
            number,
            value,
        }
    }

    #[inline]
    pub fn skip(&mut self, bytes: usize) {
        self.position += bytes;
        self.rest = &self.rest[bytes..];
    }

    /// Goes on to the field that has the byte at `position`, or else to the last. Returns what it
    /// has passed, and that field.
    #[inline(always)]
    pub fn advance_to(&mut self, position: usize) -> (&'a [u8], Field<'a>) {
        let from_position = self.end() - position.min(self.end() - 1);
        let mut fields = Fields(self.rest);
        let mut left = self.rest.len();
        while fields.read().is_ok() && fields.0.len() >= from_position {
            left = fields.0.len();
        }
        let passed = &self.rest[..self.rest.len() - left];
        self.skip(passed.len());
        (passed, self.peek())
    }

    /// Whether one of the few items that follow `next` in its list is equal to `wanted`.
    #[inline(always)]
    pub fn has_soon_after(mut self, next: &Field<'_>, wanted: &Field<'_>) -> bool {
        self.skip(next.whole.len());
        for _ in 0..LOOK_AHEAD {
            if Fields(self.rest).next_number() != wanted.number {
                return false;
            }
            let item = self.peek().whole;
            if item == wanted.whole {
                return true;
            }
            self.skip(item.len());
        }
        false
    }

    /// A guess, by how it begins.
    #[inline(always)]
    pub fn looks_like_message(&self) -> bool {
        let first = self.peek();
        matches!(first.value, Some(Wire::Varint(_) | Wire::Bytes(_)))
            && (first.number <= LAST_UNPRINTABLE_NUMBER || first.end() == self.end())
    }
}
