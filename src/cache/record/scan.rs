//! One pass over an object's JSON that finds its metadata and builds nothing.
//!
//! It does not recurse, so nesting costs no stack. It checks structure only: a body that is not
//! valid JSON fails when it is decoded.

use std::borrow::Cow;

use crate::protobuf::Selection;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ScanError {
    #[error("the reply ends in the middle of a JSON value")]
    Incomplete,
    #[error("the reply is not the JSON that was asked for")]
    Malformed,
}

type Result<T> = std::result::Result<T, ScanError>;

/// Annotations in which deployment tools keep a copy of the whole object.
const COPIES: [&[u8]; 2] = [
    b"kubectl.kubernetes.io/last-applied-configuration",
    b"kapp.k14s.io/original",
];

/// A position in JSON text.
pub(crate) struct Cursor<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0 }
    }

    pub fn position(&self) -> usize {
        self.at
    }

    fn peek(&mut self) -> Result<u8> {
        loop {
            match *self.bytes.get(self.at).ok_or(ScanError::Incomplete)? {
                b' ' | b'\t' | b'\r' | b'\n' => self.at += 1,
                byte => return Ok(byte),
            }
        }
    }

    /// Steps over `byte` if it comes next.
    pub fn accept(&mut self, byte: u8) -> Result<bool> {
        let found = self.peek()? == byte;
        self.at += usize::from(found);
        Ok(found)
    }

    pub fn expect(&mut self, byte: u8) -> Result<()> {
        if self.accept(byte)? {
            Ok(())
        } else {
            Err(ScanError::Malformed)
        }
    }

    /// The next key of the object that the cursor is in, without its quotes, or `None` at its end.
    pub fn key(&mut self) -> Result<Option<&'a [u8]>> {
        self.accept(b',')?;
        if self.accept(b'}')? {
            return Ok(None);
        }
        self.expect(b'"')?;
        let start = self.at;
        self.at = string_end(self.bytes, start)?;
        let key = &self.bytes[start..self.at - 1];
        self.expect(b':')?;
        Ok(Some(key))
    }

    /// Steps over one value and returns its text.
    pub fn value(&mut self) -> Result<&'a [u8]> {
        let first = self.peek()?;
        let start = self.at;
        self.at = match first {
            b'"' => string_end(self.bytes, start + 1)?,
            b'{' | b'[' => container_end(self.bytes, start)?,
            b',' | b':' | b'}' | b']' => return Err(ScanError::Malformed),
            _ => {
                let is_end =
                    |byte: &u8| matches!(byte, b',' | b'}' | b']') || byte.is_ascii_whitespace();
                start
                    + self.bytes[start..]
                        .iter()
                        .position(is_end)
                        .ok_or(ScanError::Incomplete)?
            }
        };
        Ok(&self.bytes[start..self.at])
    }

    /// Steps over one object.
    pub fn object(&mut self) -> Result<Scanned<'a>> {
        let mut object = Scanned {
            metadata: Vec::with_capacity(12),
            ..Scanned::default()
        };
        self.expect(b'{')?;
        while let Some(key) = self.key()? {
            if key == b"metadata" && self.accept(b'{')? {
                while let Some(key) = self.key()? {
                    object.metadata.push((key, self.value()?));
                }
            } else {
                let value = self.value()?;
                if !matches!(key, b"apiVersion" | b"kind" | b"metadata") {
                    object.rest.push((key, value));
                }
            }
        }
        Ok(object)
    }
}

/// The index after the closing quote of the string whose content starts at `at`.
#[inline]
fn string_end(bytes: &[u8], mut at: usize) -> Result<usize> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    // Sets the high bit of the first byte of `word` that equals `byte`, and of none before it.
    let find = |word: u64, byte: u8| {
        let difference = word ^ (ONES * u64::from(byte));
        difference.wrapping_sub(ONES) & !difference & (ONES << 7)
    };
    loop {
        // Most strings are too short for memchr to repay its set-up, so look at a word at a time.
        while let Some(word) = bytes.get(at..).and_then(<[u8]>::first_chunk) {
            let word = u64::from_le_bytes(*word);
            let hits = find(word, b'"') | find(word, b'\\');
            if hits != 0 {
                at += hits.trailing_zeros() as usize / 8;
                break;
            }
            at += 8;
        }
        match bytes.get(at).ok_or(ScanError::Incomplete)? {
            b'"' => return Ok(at + 1),
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
}

fn container_end(bytes: &[u8], mut at: usize) -> Result<usize> {
    let mut depth = 0usize;
    loop {
        let byte = *bytes.get(at).ok_or(ScanError::Incomplete)?;
        at += 1;
        if byte == b'"' {
            at = string_end(bytes, at)?;
        } else {
            // Brackets differ from braces in one bit. Counting without branches is the fastest here.
            depth = depth + usize::from(byte | 0x20 == b'{') - usize::from(byte | 0x20 == b'}');
            if depth == 0 {
                return Ok(at);
            }
        }
    }
}

/// A key without its quotes, and the text of its value.
pub(crate) type Member<'a> = (&'a [u8], &'a [u8]);

/// The members of the object in `json`; none if it is no object.
pub(crate) fn members(json: &[u8]) -> impl Iterator<Item = Member<'_>> {
    let mut cursor = Cursor::new(json);
    let is_object = cursor.expect(b'{').is_ok();
    let next_member = move || {
        if !is_object {
            return None;
        }
        let key = cursor.key().ok()??;
        Some((key, cursor.value().ok()?))
    };
    std::iter::from_fn(next_member).fuse()
}

/// The content of a JSON string; empty for any other value.
pub(crate) fn text(json: &[u8]) -> Cow<'_, str> {
    match json {
        [b'"', content @ .., b'"'] if !content.contains(&b'\\') => {
            str::from_utf8(content).unwrap_or_default().into()
        }
        _ => serde_json::from_slice::<String>(json)
            .unwrap_or_default()
            .into(),
    }
}

/// An object, cut into members. `apiVersion` and `kind` are dropped, as list items lack them anyway.
#[derive(Debug, Default)]
pub(crate) struct Scanned<'a> {
    metadata: Vec<Member<'a>>,
    rest: Vec<Member<'a>>,
}

/// Which parts of an object to keep.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Keep {
    pub body: bool,
    pub managed_fields: bool,
    /// Annotations that hold a copy of the body.
    pub copies: bool,
}

impl From<Keep> for Selection<'static> {
    fn from(keep: Keep) -> Self {
        Self {
            body: keep.body,
            managed_fields: keep.managed_fields,
            without_annotations: if keep.copies { &[] } else { &COPIES },
        }
    }
}

impl<'a> Scanned<'a> {
    /// The JSON of a metadata field; empty if it is absent.
    pub fn field(&self, name: &str) -> &'a [u8] {
        self.metadata
            .iter()
            .find(|(key, _)| *key == name.as_bytes())
            .map_or(&[], |(_, value)| value)
    }

    /// A metadata field that is a string; empty if it is absent.
    pub fn text(&self, name: &str) -> Cow<'a, str> {
        match self.field(name) {
            [] => Cow::Borrowed(""),
            json => text(json),
        }
    }

    /// The JSON of each field but `apiVersion` and `kind`, which the items of a list may lack.
    pub fn values(&self) -> impl Iterator<Item = &'a [u8]> {
        let members = self.metadata.iter().chain(&self.rest);
        members.map(|(_, value)| *value)
    }

    /// Writes the object again after `head`, which opens it and holds its `apiVersion` and `kind`.
    pub fn write_after(&self, head: &str, keep: Keep, out: &mut Vec<u8>) {
        out.extend_from_slice(head.as_bytes());
        out.extend_from_slice(br#","metadata":{"#);
        for &(key, value) in &self.metadata {
            match key {
                b"managedFields" if !keep.managed_fields => {}
                b"annotations" if !keep.copies => {
                    write_member((key, b"{"), out);
                    for annotation in members(value).filter(|(key, _)| !COPIES.contains(key)) {
                        write_member(annotation, out);
                    }
                    out.push(b'}');
                }
                _ => write_member((key, value), out),
            }
        }
        out.push(b'}');
        if keep.body {
            for &member in &self.rest {
                write_member(member, out);
            }
        }
        out.push(b'}');
    }
}

fn write_member((key, value): Member<'_>, out: &mut Vec<u8>) {
    if out.last() != Some(&b'{') {
        out.push(b',');
    }
    for part in [b"\"", key, b"\":", value] {
        out.extend_from_slice(part);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    const ALL: Keep = Keep {
        body: true,
        managed_fields: true,
        copies: true,
    };

    fn rewritten(json: &[u8], keep: Keep) -> Value {
        let mut out = Vec::new();
        Cursor::new(json)
            .object()
            .unwrap()
            .write_after(r#"{"kind":"K""#, keep, &mut out);
        serde_json::from_slice(&out).unwrap()
    }

    fn any_json() -> impl Strategy<Value = Value> {
        let text = || r#"[a"\\{}\[\],: é\n]{0,20}"#;
        let leaf = prop_oneof![
            Just(Value::Null),
            any::<i64>().prop_map(Value::from),
            text().prop_map(Value::from)
        ];
        leaf.prop_recursive(4, 40, 5, move |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..5).prop_map(Value::from),
                prop::collection::btree_map(text(), inner, 0..5).prop_map(Value::from_iter),
            ]
        })
    }

    fn any_object() -> impl Strategy<Value = Value> {
        (any_json(), any_json(), "\\PC*").prop_map(|(spec, extra, name)| {
            json!({"kind": "K", "a": extra, "metadata": {"name": name, "x": extra}, "spec": spec})
        })
    }

    #[test]
    fn metadata_keeps_no_copy_of_the_body() {
        let annotations =
            json!({"kubectl.kubernetes.io/last-applied-configuration": "s3cr3t", "team": "a"});
        let secret = json!({"data": {"k": "s3cr3t"}, "metadata": {"annotations": annotations, "managedFields": []}});
        let keep = Keep {
            body: false,
            managed_fields: false,
            copies: false,
        };
        let expected = json!({"kind": "K", "metadata": {"annotations": {"team": "a"}}});
        assert_eq!(rewritten(secret.to_string().as_bytes(), keep), expected);
    }

    #[test]
    fn nesting_costs_no_stack() {
        let json = format!(
            r#"{{"spec":{}{},"metadata":{{"name":"n"}}}}"#,
            "[".repeat(500_000),
            "]".repeat(500_000)
        );
        assert_eq!(
            Cursor::new(json.as_bytes()).object().unwrap().text("name"),
            "n"
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn an_object_is_written_again_as_it_was(object in any_object()) {
            for json in [serde_json::to_vec(&object).unwrap(), serde_json::to_vec_pretty(&object).unwrap()] {
                prop_assert_eq!(&rewritten(&json, ALL), &object);
                prop_assert_eq!(Cursor::new(&json).object().unwrap().text("name"), object["metadata"]["name"].as_str().unwrap());
            }
        }

        #[test]
        fn every_prefix_of_an_object_is_incomplete(object in any_object()) {
            for json in [serde_json::to_vec(&object).unwrap(), serde_json::to_vec_pretty(&object).unwrap()] {
                for end in (0..json.len()).step_by(7) {
                    prop_assert_eq!(Cursor::new(&json[..end]).object().unwrap_err(), ScanError::Incomplete);
                }
            }
        }

        #[test]
        fn garbage_is_never_read_past_its_end(junk in r#"(\{"metadata":)?[{}\[\]",:\\a1 ]{0,40}"#) {
            let mut cursor = Cursor::new(junk.as_bytes());
            if cursor.object().is_ok() {
                prop_assert_eq!(junk.as_bytes()[cursor.position() - 1], b'}');
            }
        }
    }
}
