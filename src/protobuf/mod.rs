//! Kubernetes' protobuf, read as the JSON that the server would have sent. Nothing here does I/O.
//!
//! There are no message types of our own. A generated table ([`Schema`]) gives each field's number, its name in
//! JSON and when JSON leaves it out. An object is [checked](check) against that once, when it
//! arrives, and is then kept as bytes. A [`Value`] is a view of those, which can be written as JSON
//! or handed to serde. The most common kinds also have a [short cut](typed) to their Rust types.

mod check;
mod deserializer;
pub(crate) mod envelope;
mod json;
mod rules;
mod schema;
mod select;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod typed;
mod value;
pub(crate) mod wire;

pub(crate) use self::{
    check::{Unfit, check},
    rules::Rules,
    schema::{Message, Schema},
    select::{Selection, select},
    value::{Node, Value},
};

pub(crate) const MEDIA_TYPE: &str = "application/vnd.kubernetes.protobuf";

/// Whether a reply with these headers is protobuf.
pub(crate) fn is_reply(headers: &http::HeaderMap) -> bool {
    let content_type = headers.get(http::header::CONTENT_TYPE);
    content_type.is_some_and(|value| value.as_bytes().starts_with(MEDIA_TYPE.as_bytes()))
}
