//! A value written as JSON.

use serde::Serialize;

use super::value::{Node, Value};

impl Value<'_> {
    pub fn write_json(self, out: &mut Vec<u8>) {
        match self.node() {
            Node::Null => out.extend_from_slice(b"null"),
            Node::Bool(flag) => write_scalar(flag, out),
            Node::Int(number) => write_scalar(number, out),
            Node::Uint(number) => write_scalar(number, out),
            Node::Double(number) => write_scalar(number, out),
            Node::Text(text) => write_scalar(text, out),
            Node::Json(json) => out.extend_from_slice(json),
            Node::List(items) => write_all(*b"[]", items, Value::write_json, out),
            Node::Map(entries) => write_all(*b"{}", entries, write_member, out),
            Node::Object(members) => write_all(*b"{}", members, write_member, out),
        }
    }
}

fn write_scalar(scalar: impl Serialize, out: &mut Vec<u8>) {
    // Neither a scalar nor a `Vec` can make it fail.
    let _ = serde_json::to_writer(out, &scalar);
}

fn write_member((key, value): (impl Serialize, Value<'_>), out: &mut Vec<u8>) {
    write_scalar(key, out);
    out.push(b':');
    value.write_json(out);
}

fn write_all<T>(
    [opening, closing]: [u8; 2],
    parts: impl Iterator<Item = T>,
    write: impl Fn(T, &mut Vec<u8>),
    out: &mut Vec<u8>,
) {
    out.push(opening);
    for (position, part) in parts.enumerate() {
        if position > 0 {
            out.push(b',');
        }
        write(part, out);
    }
    out.push(closing);
}
