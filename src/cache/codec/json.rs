//! The JSON codec. It finds objects and their metadata with [`scan`], and builds no tree.

use std::borrow::Cow;

use http::StatusCode;
use k8s_openapi::jiff::Timestamp;

use super::boundary::{
    DecodeError, Decoder, END_OF_LIST, Identity, Item, Metadata, RawObject, ReplyKind,
    version_number,
};
use crate::{
    cache::record::{
        LabelTexts, OwnerRef, Shape,
        scan::{self, Cursor, ScanError, Scanned},
    },
    protobuf::Message,
};

const MALFORMED: DecodeError = DecodeError::Malformed("JSON");

pub(super) fn decoder(kind: ReplyKind) -> Box<dyn Decoder> {
    match kind {
        ReplyKind::Object => Box::new(ObjectDecoder),
        ReplyKind::Page => Box::new(PageDecoder::default()),
        ReplyKind::Watch => Box::new(WatchDecoder::default()),
    }
}

impl From<ScanError> for DecodeError {
    fn from(error: ScanError) -> Self {
        match error {
            ScanError::Incomplete => Self::Incomplete,
            ScanError::Malformed => MALFORMED,
        }
    }
}

struct ObjectDecoder;

impl Decoder for ObjectDecoder {
    fn decode(
        &mut self,
        bytes: &[u8],
        emit: &mut dyn FnMut(Item<'_>),
    ) -> Result<usize, DecodeError> {
        let mut cursor = Cursor::new(bytes);
        emit(Item::Stored(&cursor.object()?));
        Ok(cursor.position())
    }
}

/// A list's members come in any order: a custom resource's has its `items` before its `metadata`.
#[derive(Default)]
struct PageDecoder {
    place: Place,
    has_items: bool,
    version: String,
    continue_token: String,
}

#[derive(Default)]
enum Place {
    #[default]
    Start,
    AmongMembers,
    AmongItems,
}

impl Decoder for PageDecoder {
    fn decode(
        &mut self,
        bytes: &[u8],
        emit: &mut dyn FnMut(Item<'_>),
    ) -> Result<usize, DecodeError> {
        let mut cursor = Cursor::new(bytes);
        match self.place {
            Place::Start => {
                cursor.expect(b'{')?;
                self.place = Place::AmongMembers;
            }
            Place::AmongMembers => self.member(&mut cursor, emit)?,
            Place::AmongItems => {
                cursor.accept(b',')?;
                if cursor.accept(b']')? {
                    self.place = Place::AmongMembers;
                } else {
                    emit(Item::Stored(&cursor.object()?));
                }
            }
        }
        Ok(cursor.position())
    }
}

impl PageDecoder {
    fn member(
        &mut self,
        cursor: &mut Cursor<'_>,
        emit: &mut dyn FnMut(Item<'_>),
    ) -> Result<(), DecodeError> {
        match cursor.key()? {
            Some(b"items") => {
                self.has_items = true;
                if cursor.accept(b'[')? {
                    self.place = Place::AmongItems;
                } else {
                    // Go writes `null` for no items.
                    cursor.value()?;
                }
            }
            Some(b"metadata") => {
                for (field, json) in scan::members(cursor.value()?) {
                    match field {
                        b"resourceVersion" => self.version = scan::text(json).into(),
                        b"continue" => self.continue_token = scan::text(json).into(),
                        _ => {}
                    }
                }
            }
            Some(_) => {
                cursor.value()?;
            }
            // Taking some other JSON for an empty list would delete every object.
            None if !self.has_items => return Err(MALFORMED),
            None => emit(Item::EndOfPage {
                version: std::mem::take(&mut self.version),
                continue_token: std::mem::take(&mut self.continue_token),
            }),
        }
        Ok(())
    }
}

/// A watch is one event a line.
#[derive(Default)]
struct WatchDecoder {
    /// How many bytes are known to hold no line break, so that a long event is searched only once.
    searched: usize,
}

impl Decoder for WatchDecoder {
    fn decode(
        &mut self,
        bytes: &[u8],
        emit: &mut dyn FnMut(Item<'_>),
    ) -> Result<usize, DecodeError> {
        let Some(found) = memchr::memchr(b'\n', &bytes[self.searched..]) else {
            self.searched = bytes.len();
            return Err(DecodeError::Incomplete);
        };
        let line = &bytes[..=self.searched + found];
        self.searched = 0;
        // The line is whole, so no more bytes could mend it.
        decode_event(line, emit).map_err(|_| MALFORMED)?;
        Ok(line.len())
    }
}

fn decode_event(line: &[u8], emit: &mut dyn FnMut(Item<'_>)) -> Result<(), ScanError> {
    let mut cursor = Cursor::new(line);
    let mut kind: &[u8] = b"";
    let mut object = None;
    cursor.expect(b'{')?;
    while let Some(key) = cursor.key()? {
        match key {
            b"object" => object = Some(cursor.object()?),
            b"type" => kind = cursor.value()?,
            _ => {
                cursor.value()?;
            }
        }
    }
    emit(match (kind, &object) {
        (br#""ADDED""#, Some(object)) => Item::Stored(object),
        (br#""MODIFIED""#, Some(object)) => Item::Modified(object),
        (br#""DELETED""#, Some(object)) => Item::Deleted(object),
        (br#""BOOKMARK""#, Some(object)) => Item::Bookmark {
            version: object.resource_version(),
            ends_list: scan::members(object.field("annotations"))
                .any(|(key, _)| key == END_OF_LIST.as_bytes()),
        },
        _ => error_in(line).ok_or(ScanError::Malformed)?,
    });
    Ok(())
}

/// The `Status` in an `ERROR` event, or one that stands in the place of an event.
fn error_in(line: &[u8]) -> Option<Item<'static>> {
    let object = scan::members(line).find(|(key, _)| *key == b"object");
    let status: kube::core::Status =
        serde_json::from_slice(object.map_or(line, |(_, json)| json)).ok()?;
    Some(Item::Error {
        status: StatusCode::from_u16(status.code).ok()?,
        message: status.message,
    })
}

impl RawObject for Scanned<'_> {
    fn identity(&self) -> Identity<'_> {
        Identity {
            namespace: self.text("namespace"),
            name: self.text("name"),
            uid: self.text("uid"),
            version: version_number(&self.resource_version()),
        }
    }

    fn resource_version(&self) -> Cow<'_, str> {
        self.text("resourceVersion")
    }

    fn labels(&self) -> LabelTexts {
        let mut labels = LabelTexts::default();
        for (key, value) in scan::members(self.field("labels")) {
            labels.push(&String::from_utf8_lossy(key), &scan::text(value));
        }
        labels
    }

    /// An object whose references make no sense is still worth caching, as one with no owners.
    fn owners(&self) -> Vec<OwnerRef> {
        let json = self.field("ownerReferences");
        if json.is_empty() || json == b"null" {
            return Vec::new();
        }
        serde_json::from_slice(json).unwrap_or_else(|_| {
            let identity = self.identity();
            tracing::warn!(
                namespace = &*identity.namespace,
                name = &*identity.name,
                "cannot read an object's owner references"
            );
            Vec::new()
        })
    }

    fn metadata(&self) -> Metadata<'_> {
        let generation = str::from_utf8(self.field("generation")).ok();
        Metadata {
            raw_labels: self.field("labels"),
            raw_owners: self.field("ownerReferences"),
            generation: generation.and_then(|text| text.parse().ok()).unwrap_or(0),
            created: self
                .text("creationTimestamp")
                .parse()
                .map_or(0, Timestamp::as_second),
            deleting: !self.text("deletionTimestamp").is_empty(),
        }
    }

    fn checksum(&self) -> u32 {
        let mut crc = flate2::Crc::new();
        for value in self.values() {
            crc.update(value);
        }
        crc.sum()
    }

    fn message(&self) -> Option<&'static Message> {
        None
    }

    fn write(&self, shape: &Shape, out: &mut Vec<u8>) {
        self.write_after(&shape.head, shape.format.keep(), out);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives a decoder one more byte at a time, and describes the items that come out.
    fn decode(kind: ReplyKind, reply: &str) -> Result<Vec<String>, DecodeError> {
        let mut decoder = decoder(kind);
        let mut items = Vec::new();
        let mut describe = |item: Item<'_>| {
            items.push(match item {
                Item::Stored(object) => format!("stored {}", object.identity().name),
                Item::Modified(object) => format!("modified {}", object.identity().name),
                Item::Deleted(object) => format!("deleted {}", object.identity().name),
                Item::Bookmark { version, ends_list } => format!("bookmark {version} {ends_list}"),
                Item::EndOfPage {
                    version,
                    continue_token,
                } => format!("end {version} {continue_token}"),
                Item::Error { status, message } => format!("{} {message}", status.as_u16()),
            });
        };
        let mut start = 0;
        for end in 1..=reply.len() {
            loop {
                match decoder.decode(&reply.as_bytes()[start..end], &mut describe) {
                    Ok(length) => start += length,
                    Err(DecodeError::Incomplete) => break,
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(items)
    }

    #[test]
    fn a_page_may_have_its_metadata_after_its_items() {
        let page = r#"{"items":[{"metadata":{"name":"a"}}, {"metadata":{"name":"b"}}],"kind":"L",
            "metadata":{"continue":"next","resourceVersion":"7"}}"#;
        assert_eq!(
            decode(ReplyKind::Page, page).unwrap(),
            ["stored a", "stored b", "end 7 next"]
        );
    }

    #[test]
    fn null_items_are_an_empty_page() {
        let page = r#"{"metadata":{"resourceVersion":"7"},"items":null}"#;
        assert_eq!(decode(ReplyKind::Page, page).unwrap(), ["end 7 "]);
    }

    #[test]
    fn other_json_is_not_taken_for_an_empty_page() {
        assert_eq!(
            decode(ReplyKind::Page, r#"{"login":"required"}"#),
            Err(MALFORMED)
        );
    }

    #[test]
    fn each_kind_of_event_is_told_apart() {
        let lines = [
            r#"{"type":"MODIFIED","object":{"metadata":{"name":"a"}}}"#,
            r#"{"object":{"metadata":{"name":"b"}},"type":"DELETED"}"#,
            r#"{"type":"BOOKMARK","object":{"metadata":{"resourceVersion":"8"}}}"#,
            r#"{"type":"BOOKMARK","object":{"metadata":{"resourceVersion":"9","annotations":{"k8s.io/initial-events-end":"true"}}}}"#,
            r#"{"type":"ERROR","object":{"code":410,"message":"too old"}}"#,
        ];
        assert_eq!(
            decode(ReplyKind::Watch, &(lines.join("\n") + "\n")).unwrap(),
            [
                "modified a",
                "deleted b",
                "bookmark 8 false",
                "bookmark 9 true",
                "410 too old"
            ]
        );
    }

    #[test]
    fn a_whole_line_that_is_half_an_event_is_malformed() {
        assert_eq!(
            decode(ReplyKind::Watch, "{\"type\":\"ADDED\",\n"),
            Err(MALFORMED)
        );
    }
}
