//! The protobuf codec. It checks each object once, and hands it on in the bytes that it came in.

use std::borrow::Cow;

use http::StatusCode;
use serde::Deserialize;

use super::boundary::{
    DecodeError, Decoder, END_OF_LIST, Identity, Item, MAX_OBJECT_BYTES, Metadata, RawObject,
    ReplyKind, version_number,
};
use crate::{
    cache::record::{LabelTexts, OwnerRef, Shape},
    protobuf::{
        self, Message, Node, Rules, Unfit, Value,
        envelope::{Opening, Status},
        wire::{Fields, Wire, WireError},
    },
};

/// A server or a proxy that gets protobuf wrong may still have JSON.
const MALFORMED: DecodeError = DecodeError::Unfit(Unfit::Wire(WireError::Malformed));
/// The fields of every list.
const LIST_META: u64 = 1;
const ITEM: u64 = 2;
/// The fields of an event. Its object is wrapped in a message of one field.
const EVENT_TYPE: u64 = 1;
const EVENT_OBJECT: u64 = 2;
const WRAPPED: u64 = 1;

/// The objects that a reply is expected to hold.
#[derive(Clone, Copy)]
pub(super) struct Expected {
    kind: &'static Message,
    rules: &'static Rules,
    keeps_managed_fields: bool,
}

impl Expected {
    pub fn new(kind: &'static Message, keeps_managed_fields: bool) -> Self {
        Self {
            kind,
            rules: Rules::of(kind),
            keeps_managed_fields,
        }
    }

    pub fn decoder(self, kind: ReplyKind) -> Box<dyn Decoder> {
        match kind {
            ReplyKind::Object => Box::new(ObjectDecoder(self)),
            ReplyKind::Page => Box::new(PageDecoder::new(self)),
            ReplyKind::Watch => Box::new(WatchDecoder(self)),
        }
    }

    fn checked(self, bytes: &[u8]) -> Result<Object<'_>, DecodeError> {
        protobuf::check(self.rules, bytes, self.keeps_managed_fields)?;
        Ok(Object::new(self.kind, bytes))
    }

    /// Another kind's bytes could pass the check, and would be read as nonsense.
    fn opening<'a>(self, bytes: &'a [u8], suffix: &str) -> Result<Opening<'a>, DecodeError> {
        let opening = Opening::read(bytes)?;
        if opening.kind.strip_suffix(suffix.as_bytes()) != Some(self.kind.kind().as_bytes()) {
            return Err(Unfit::OtherKind.into());
        }
        Ok(opening)
    }
}

impl From<WireError> for DecodeError {
    fn from(error: WireError) -> Self {
        match error {
            WireError::Short => Self::Incomplete,
            WireError::Malformed => MALFORMED,
        }
    }
}

/// Refuses a length before that much has been waited for.
fn bounded(length: u64) -> Result<usize, DecodeError> {
    match usize::try_from(length) {
        Ok(length @ ..=MAX_OBJECT_BYTES) => Ok(length),
        _ => Err(DecodeError::TooLarge),
    }
}

struct ObjectDecoder(Expected);

impl Decoder for ObjectDecoder {
    fn decode(
        &mut self,
        bytes: &[u8],
        emit: &mut dyn FnMut(Item<'_>),
    ) -> Result<usize, DecodeError> {
        let opening = self.0.opening(bytes, "")?;
        bounded(opening.content_length)?;
        emit(Item::Stored(&self.0.checked(opening.content()?)?));
        Ok(bytes.len())
    }
}

/// A page is one message, which is taken apart as it arrives.
struct PageDecoder {
    expected: Expected,
    /// How many of its bytes are still to come, once the envelope has said so.
    remaining: Option<u64>,
    version: String,
    continue_token: String,
}

impl PageDecoder {
    fn new(expected: Expected) -> Self {
        Self {
            expected,
            remaining: None,
            version: String::new(),
            continue_token: String::new(),
        }
    }

    fn note_list_meta(&mut self, bytes: &[u8]) {
        let list_meta = self.expected.kind.schema().meta("ListMeta");
        for (name, value) in Value::message(list_meta, bytes).members() {
            match name {
                "resourceVersion" => self.version = value.text().into(),
                "continue" => self.continue_token = value.text().into(),
                _ => {}
            }
        }
    }
}

impl Decoder for PageDecoder {
    fn decode(
        &mut self,
        bytes: &[u8],
        emit: &mut dyn FnMut(Item<'_>),
    ) -> Result<usize, DecodeError> {
        let Some(remaining) = self.remaining else {
            let opening = self.expected.opening(bytes, "List")?;
            self.remaining = Some(opening.content_length);
            return Ok(bytes.len() - opening.rest.len());
        };
        if remaining == 0 {
            emit(Item::EndOfPage {
                version: std::mem::take(&mut self.version),
                continue_token: std::mem::take(&mut self.continue_token),
            });
            return Ok(0);
        }
        let mut fields = Fields(bytes);
        let (number, length) = fields.read_header()?;
        let length = bounded(length)?;
        let taken = bytes.len() - fields.0.len() + length;
        let remaining = remaining.checked_sub(taken as u64).ok_or(MALFORMED)?;
        let content = fields.0.get(..length).ok_or(DecodeError::Incomplete)?;
        match number {
            LIST_META => self.note_list_meta(content),
            ITEM => emit(Item::Stored(&self.expected.checked(content)?)),
            _ => return Err(MALFORMED),
        }
        self.remaining = Some(remaining);
        Ok(taken)
    }
}

/// A watch is frames, each a length in four bytes and an event.
struct WatchDecoder(Expected);

impl Decoder for WatchDecoder {
    fn decode(
        &mut self,
        bytes: &[u8],
        emit: &mut dyn FnMut(Item<'_>),
    ) -> Result<usize, DecodeError> {
        let (header, rest) = bytes.split_first_chunk().ok_or(DecodeError::Incomplete)?;
        let length = bounded(u32::from_be_bytes(*header).into())?;
        let event = rest.get(..length).ok_or(DecodeError::Incomplete)?;
        match self.event(Fields(event), emit) {
            Ok(()) => Ok(header.len() + length),
            // The frame is whole, so no more bytes could mend it.
            Err(DecodeError::Incomplete) => Err(MALFORMED),
            Err(error) => Err(error),
        }
    }
}

impl WatchDecoder {
    fn event(
        &self,
        mut event: Fields<'_>,
        emit: &mut dyn FnMut(Item<'_>),
    ) -> Result<(), DecodeError> {
        let ((EVENT_TYPE, Wire::Bytes(kind)), (EVENT_OBJECT, Wire::Bytes(wrapper))) =
            (event.read()?, event.read()?)
        else {
            return Err(MALFORMED);
        };
        let envelope = Fields(wrapper).bytes_of(WRAPPED);
        if kind == b"ERROR" {
            let Status { code, message } = Status::read(envelope).ok_or(MALFORMED)?;
            let status = StatusCode::from_u16(code).map_err(|_| MALFORMED)?;
            emit(Item::Error { status, message });
            return Ok(());
        }
        let bytes = self.0.opening(envelope, "")?.content()?;
        match kind {
            b"ADDED" => emit(Item::Stored(&self.0.checked(bytes)?)),
            b"MODIFIED" => emit(Item::Modified(&self.0.checked(bytes)?)),
            b"DELETED" => emit(Item::Deleted(&self.0.checked(bytes)?)),
            // It is an empty object of the kind, of which nothing is kept.
            b"BOOKMARK" => {
                let object = Object::new(self.0.kind, bytes);
                let mut annotations = object.annotations.entries();
                emit(Item::Bookmark {
                    version: object.version.text(),
                    ends_list: annotations.any(|(key, _)| key == END_OF_LIST),
                });
            }
            _ => return Err(MALFORMED),
        }
        Ok(())
    }
}

/// An object, and where the fields of its metadata are.
struct Object<'a> {
    kind: &'static Message,
    bytes: &'a [u8],
    namespace: Value<'a>,
    name: Value<'a>,
    uid: Value<'a>,
    version: Value<'a>,
    generation: Value<'a>,
    created: Value<'a>,
    deleted: Value<'a>,
    labels: Value<'a>,
    annotations: Value<'a>,
    owners: Value<'a>,
}

impl<'a> Object<'a> {
    fn new(kind: &'static Message, bytes: &'a [u8]) -> Self {
        let absent = Value::default();
        let mut object = Self {
            kind,
            bytes,
            namespace: absent,
            name: absent,
            uid: absent,
            version: absent,
            generation: absent,
            created: absent,
            deleted: absent,
            labels: absent,
            annotations: absent,
            owners: absent,
        };
        for (name, value) in Value::message(kind, bytes).member("metadata").members() {
            match name {
                "namespace" => object.namespace = value,
                "name" => object.name = value,
                "uid" => object.uid = value,
                "resourceVersion" => object.version = value,
                "generation" => object.generation = value,
                "creationTimestamp" => object.created = value,
                "deletionTimestamp" => object.deleted = value,
                "labels" => object.labels = value,
                "annotations" => object.annotations = value,
                "ownerReferences" => object.owners = value,
                _ => {}
            }
        }
        object
    }
}

impl RawObject for Object<'_> {
    fn identity(&self) -> Identity<'_> {
        Identity {
            namespace: self.namespace.text(),
            name: self.name.text(),
            uid: self.uid.text(),
            version: version_number(&self.version.text()),
        }
    }

    fn resource_version(&self) -> Cow<'_, str> {
        self.version.text()
    }

    fn labels(&self) -> LabelTexts {
        let mut labels = LabelTexts::default();
        for (key, value) in self.labels.entries() {
            labels.push(&key, &value.text());
        }
        labels
    }

    fn owners(&self) -> Vec<OwnerRef> {
        // The check has seen to the types of their fields.
        let owners = Option::<Vec<OwnerRef>>::deserialize(self.owners);
        owners.ok().flatten().unwrap_or_default()
    }

    fn metadata(&self) -> Metadata<'_> {
        Metadata {
            raw_labels: self.labels.raw_items(),
            raw_owners: self.owners.raw_items(),
            generation: match self.generation.node() {
                Node::Int(generation) => generation,
                _ => 0,
            },
            created: self.created.seconds(),
            deleting: !self.deleted.is_null(),
        }
    }

    fn checksum(&self) -> u32 {
        let mut crc = flate2::Crc::new();
        crc.update(self.bytes);
        crc.sum()
    }

    fn message(&self) -> Option<&'static Message> {
        Some(self.kind)
    }

    fn write(&self, shape: &Shape, out: &mut Vec<u8>) {
        protobuf::select(self.kind, self.bytes, &shape.format.keep().into(), out);
    }
}
