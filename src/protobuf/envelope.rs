//! What is around an object in a reply: four magic bytes, and a message that names its kind.

use serde::Deserialize;

use super::{
    schema::Schema,
    value::Value,
    wire::{Fields, WireError},
};

const MAGIC: &[u8] = b"k8s\0";
const TYPE_META: u64 = 1;
const KIND: u64 = 2;
const CONTENT: u64 = 2;
/// The names of a group, a version and a kind together are shorter.
const MAX_TYPE_META_BYTES: u64 = 1024;

/// The start of an envelope, up to its content.
pub(crate) struct Opening<'a> {
    pub kind: &'a [u8],
    pub content_length: u64,
    /// As much of the content as there is, and whatever follows it.
    pub rest: &'a [u8],
}

impl<'a> Opening<'a> {
    pub fn read(bytes: &'a [u8]) -> Result<Self, WireError> {
        let Some(rest) = bytes.strip_prefix(MAGIC) else {
            let is_short = MAGIC.starts_with(bytes);
            return Err(if is_short {
                WireError::Short
            } else {
                WireError::Malformed
            });
        };
        let mut fields = Fields(rest);
        let (TYPE_META, length @ 0..=MAX_TYPE_META_BYTES) = fields.read_header()? else {
            return Err(WireError::Malformed);
        };
        let type_meta = fields.0.split_off(..length as usize);
        let type_meta = type_meta.ok_or(WireError::Short)?;
        let (CONTENT, content_length) = fields.read_header()? else {
            return Err(WireError::Malformed);
        };
        Ok(Self {
            kind: Fields(type_meta).bytes_of(KIND),
            content_length,
            rest: fields.0,
        })
    }

    pub fn content(&self) -> Result<&'a [u8], WireError> {
        let length = usize::try_from(self.content_length).map_err(|_| WireError::Malformed)?;
        self.rest.get(..length).ok_or(WireError::Short)
    }
}

/// What is needed of a `Status`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Status {
    pub code: u16,
    pub message: String,
}

impl Status {
    /// `None` if the envelope holds anything else.
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let opening = Opening::read(bytes).ok()?;
        if opening.kind != b"Status" {
            return None;
        }
        let message = Schema::newest().meta("Status");
        Self::deserialize(Value::message(message, opening.content().ok()?)).ok()
    }
}
