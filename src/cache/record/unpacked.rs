//! A record's bytes, unpacked and still in the encoding that they came in.

use std::{
    any::Any,
    borrow::Cow,
    cell::RefCell,
    sync::{Arc, Weak},
};

use serde::de::DeserializeOwned;

use super::{
    Record, Shape,
    compression::UnpackError,
    scan::{Cursor, Keep, ScanError},
};
use crate::protobuf::{self, Message, Value};

/// About how much larger an object is as JSON than as protobuf.
const JSON_GROWTH: usize = 2;
const MAX_HANDED_OVER_BYTES: usize = 256 * 1024;

thread_local! {
    /// The `Weak` keeps its address from being given to another record.
    static HANDED_OVER: RefCell<Option<(Weak<Record>, Vec<u8>)>> = const { RefCell::new(None) };
}

/// Saves the record's first reader on this thread from unpacking it, until the next is handed over.
/// `bytes` are what it has been packed from.
pub(crate) fn hand_over(record: &Arc<Record>, bytes: Vec<u8>) {
    if !bytes.is_empty() && bytes.capacity() <= MAX_HANDED_OVER_BYTES {
        HANDED_OVER.set(Some((Arc::downgrade(record), bytes)));
    }
}

fn take_handed_over(record: &Record) -> Option<Vec<u8>> {
    HANDED_OVER.with_borrow_mut(|last| {
        let (_, bytes) = last.take_if(|(last, _)| std::ptr::eq(last.as_ptr(), record))?;
        Some(bytes)
    })
}

#[derive(Debug, thiserror::Error)]
pub(super) enum ReadError {
    #[error(transparent)]
    Unpack(#[from] UnpackError),
    #[error(transparent)]
    Scan(#[from] ScanError),
    #[error(transparent)]
    Text(#[from] std::str::Utf8Error),
    #[error(transparent)]
    Type(#[from] serde_json::Error),
}

pub(super) struct Unpacked<'a> {
    bytes: Cow<'a, [u8]>,
    /// `None` for JSON.
    message: Option<&'static Message>,
    shape: &'a Shape,
}

impl<'a> Unpacked<'a> {
    /// All that the record keeps.
    pub fn whole(record: &'a Record) -> Result<Self, ReadError> {
        Ok(Self {
            bytes: match take_handed_over(record) {
                Some(bytes) => bytes.into(),
                None => record.unpack()?,
            },
            message: record.shape().message,
            shape: record.shape(),
        })
    }

    pub fn metadata(record: &'a Record) -> Result<Self, ReadError> {
        let mut unpacked = Self::whole(record)?;
        let format = &record.shape().format;
        if !format.detail.body {
            return Ok(unpacked);
        }
        let keep = Keep {
            body: false,
            managed_fields: true,
            copies: !format.served.name.is_secrets(),
        };
        let mut metadata = Vec::new();
        if let Some(kind) = &mut unpacked.message {
            protobuf::select(kind, &unpacked.bytes, &keep.into(), &mut metadata);
            *kind = kind.schema().meta("PartialObjectMetadata");
        } else {
            let object = Cursor::new(&unpacked.bytes).object()?;
            object.write_after(&record.shape().head, keep, &mut metadata);
        }
        unpacked.bytes = metadata.into();
        Ok(unpacked)
    }

    fn as_protobuf(&self) -> Option<Value<'_>> {
        let kind = self.message?;
        Some(Value::object(kind, &self.bytes, &self.shape.type_names))
    }

    fn json_of(&self, value: Value<'_>) -> Vec<u8> {
        let mut json = Vec::with_capacity(self.json_size());
        value.write_json(&mut json);
        json
    }

    pub fn into_json(self) -> Cow<'a, [u8]> {
        match self.as_protobuf() {
            Some(value) => self.json_of(value).into(),
            None => self.bytes,
        }
    }

    /// An estimate, for protobuf.
    pub fn json_size(&self) -> usize {
        match self.message {
            Some(_) => JSON_GROWTH * self.bytes.len(),
            None => self.bytes.len(),
        }
    }

    /// The same as [`parse`](Self::parse) and quicker, where that is to be had.
    pub fn read_directly<K: Any + Send + Sync>(&self) -> Option<Arc<K>> {
        protobuf::typed::read(self.message?, &self.bytes)
    }

    /// A type that cannot be read straight from protobuf gets its JSON. So every type that fits the
    /// JSON is read, and every error is the one that the JSON gives.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, ReadError> {
        match self.as_protobuf() {
            Some(value) => T::deserialize(value).or_else(|_| parse_json(&self.json_of(value))),
            None => parse_json(&self.bytes),
        }
    }
}

fn parse_json<T: DeserializeOwned>(json: &[u8]) -> Result<T, ReadError> {
    // Checking UTF-8 once is faster than letting serde check each string.
    Ok(serde_json::from_str(str::from_utf8(json)?)?)
}
