//! The wire format: a message is a run of fields, each a number and a value.

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum WireError {
    #[error("it ends in the middle of a field")]
    Short,
    #[error("it is no protobuf")]
    Malformed,
}

const VARINT: u64 = 0;
const FIXED_64: u64 = 1;
const DELIMITED: u64 = 2;
const FIXED_32: u64 = 5;
const MAX_VARINT_BYTES: usize = 10;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Wire<'a> {
    Varint(u64),
    Fixed64(u64),
    /// Kubernetes has no such fields.
    Fixed32,
    Bytes(&'a [u8]),
}

/// The fields of a message that are still to be read.
#[derive(Clone, Copy)]
pub(crate) struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    /// Nearly all tags and lengths take one byte or two. A call would cost more than reading those.
    #[inline(always)]
    pub fn varint(&mut self) -> Result<u64, WireError> {
        let (number, rest) = match *self.0 {
            [low @ 0..0x80, ref rest @ ..] => (low.into(), rest),
            [low, high @ 0..0x80, ref rest @ ..] => {
                (u64::from(low & 0x7f) | u64::from(high) << 7, rest)
            }
            _ => self.long_varint()?,
        };
        self.0 = rest;
        Ok(number)
    }

    /// The number, and what follows it.
    fn long_varint(mut self) -> Result<(u64, &'a [u8]), WireError> {
        let mut number = 0;
        for position in 0..MAX_VARINT_BYTES {
            let byte = *self.0.split_off_first().ok_or(WireError::Short)?;
            number |= u64::from(byte & 0x7f) << (7 * position);
            if byte < 0x80 {
                return Ok((number, self.0));
            }
        }
        Err(WireError::Malformed)
    }

    #[inline]
    fn take_bytes(&mut self, length: u64) -> Result<&'a [u8], WireError> {
        let length = usize::try_from(length).map_err(|_| WireError::Malformed)?;
        self.0.split_off(..length).ok_or(WireError::Short)
    }

    /// The next field, with its number.
    #[inline(always)]
    pub fn read(&mut self) -> Result<(u64, Wire<'a>), WireError> {
        let tag = self.varint()?;
        let value = match tag & 7 {
            DELIMITED => {
                let length = self.varint()?;
                Wire::Bytes(self.take_bytes(length)?)
            }
            VARINT => Wire::Varint(self.varint()?),
            other => {
                let (value, rest) = self.fixed(other)?;
                self.0 = rest;
                value
            }
        };
        Ok((tag >> 3, value))
    }

    /// The value, and what follows it. With these types too, the `match` of [`read`](Self::read) would
    /// become a jump through a table, which is slower than its two tests.
    #[cold]
    #[inline(never)]
    fn fixed(mut self, wire_type: u64) -> Result<(Wire<'a>, &'a [u8]), WireError> {
        let value = match wire_type {
            FIXED_64 => {
                let bytes = self
                    .take_bytes(8)?
                    .try_into()
                    .map_err(|_| WireError::Short)?;
                Wire::Fixed64(u64::from_le_bytes(bytes))
            }
            FIXED_32 => self.take_bytes(4).map(|_| Wire::Fixed32)?,
            _ => return Err(WireError::Malformed),
        };
        Ok((value, self.0))
    }

    /// The number of the next field, and at the end one that is above all.
    #[inline(always)]
    pub fn next_number(mut self) -> u64 {
        if self.0.is_empty() {
            return u64::MAX;
        }
        self.varint().map_or(u64::MAX, |tag| tag >> 3)
    }

    /// The number and the length of the next field, whose content need not have arrived.
    pub fn read_header(&mut self) -> Result<(u64, u64), WireError> {
        let tag = self.varint()?;
        if tag & 7 != DELIMITED {
            return Err(WireError::Malformed);
        }
        Ok((tag >> 3, self.varint()?))
    }

    /// The content of the field with this number; empty if there is none.
    pub fn bytes_of(mut self, wanted: u64) -> &'a [u8] {
        match self.find(|(number, _)| *number == wanted) {
            Some((_, Wire::Bytes(bytes))) => bytes,
            _ => &[],
        }
    }
}

/// It ends at a field that cannot be read. A message that has been checked has none.
impl<'a> Iterator for Fields<'a> {
    type Item = (u64, Wire<'a>);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.0.is_empty() {
            return None;
        }
        let field = self.read().ok();
        if field.is_none() {
            self.0 = &[];
        }
        field
    }
}

/// What comes before `length` bytes of content.
#[inline]
pub(crate) fn write_header(number: u64, length: usize, out: &mut Vec<u8>) {
    write_varint(number << 3 | DELIMITED, out);
    write_varint(length as u64, out);
}

/// A whole field.
pub(crate) fn write_number(number: u64, value: u64, out: &mut Vec<u8>) {
    write_varint(number << 3 | VARINT, out);
    write_varint(value, out);
}

/// Seven bits a byte, the lowest first. The eighth says that more follow.
#[inline]
pub(crate) fn write_varint(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}
