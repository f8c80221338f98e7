//! The events in the body of a watch, in either encoding.

use serde_json::json;

#[derive(Clone, Copy)]
pub enum Framing {
    /// JSON, one event a line.
    Lines,
    /// Protobuf, each event after its length.
    Frames,
}

impl Framing {
    pub fn of(headers: &http::HeaderMap) -> Self {
        match headers.get("content-type").map(|value| value.to_str()) {
            Some(Ok(name)) if name.contains("protobuf") => Self::Frames,
            _ => Self::Lines,
        }
    }

    /// Takes the first event out of `pending`, if it is all there.
    pub fn take_event(self, pending: &mut Vec<u8>) -> Option<Vec<u8>> {
        let length = match self {
            Self::Lines => pending.iter().position(|byte| *byte == b'\n')? + 1,
            Self::Frames => 4 + u32::from_be_bytes(*pending.first_chunk()?) as usize,
        };
        (length <= pending.len()).then(|| pending.drain(..length).collect())
    }

    pub fn is_bookmark(self, event: &[u8]) -> bool {
        match self {
            Self::Lines => event.starts_with(br#"{"type":"BOOKMARK""#),
            Self::Frames => event[4..].starts_with(&field(1, b"BOOKMARK")),
        }
    }

    /// The event that ends a watch with a 410.
    pub fn expired(self) -> Vec<u8> {
        const MESSAGE: &str = "injected 410";
        if let Self::Lines = self {
            let status = json!({"kind": "Status", "code": 410, "message": MESSAGE});
            return format!("{}\n", json!({"type": "ERROR", "object": status})).into();
        }
        let code = vec![6 << 3, 0x9a, 0x03];
        let status = [field(3, MESSAGE.as_bytes()), code].concat();
        let kind = field(1, &field(2, b"Status"));
        let envelope = [b"k8s\0".to_vec(), kind, field(2, &status)].concat();
        let event = [field(1, b"ERROR"), field(2, &field(1, &envelope))].concat();
        [&(event.len() as u32).to_be_bytes()[..], &event].concat()
    }
}

/// A field of less than 128 bytes.
fn field(number: u8, content: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2, content.len() as u8], content].concat()
}
