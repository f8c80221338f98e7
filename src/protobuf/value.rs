//! A view of bytes as the JSON value that they stand for. It reads only what it is asked for.
//!
//! It does not fail, and is right only for bytes that have passed the check. In others it skips what
//! it cannot read.

use std::{borrow::Cow, sync::LazyLock};

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::jiff::{SignedDuration, civil};

use super::{
    schema::{Element, Field, Form, Message, Omit, Shape},
    wire::{Fields, Wire},
};

pub(super) const MAP_KEY: u64 = 1;
pub(super) const MAP_VALUE: u64 = 2;
const SECONDS: u64 = 1;
const NANOS: u64 = 2;
/// The server adds a kind to each claim template of a StatefulSet, which only its JSON has room
/// for. No other kind is ever part of an object.
const CLAIM: &str = "v1.PersistentVolumeClaim";
static CLAIM_HEAD: LazyLock<[String; 2]> =
    LazyLock::new(|| ["v1".into(), "PersistentVolumeClaim".into()]);

#[derive(Clone, Copy)]
pub(crate) struct Value<'a>(Content<'a>);

#[derive(Clone, Copy)]
enum Content<'a> {
    Null,
    Constant(&'a str),
    /// A whole object. Its `apiVersion` and `kind` are not among its bytes.
    Object(&'static Message, &'a [u8], &'a [String; 2]),
    One(Element, Wire<'a>),
    /// All occurrences of one field.
    List(Element, Fields<'a>),
    Map(Element, Fields<'a>),
}

/// The outermost level of a value.
pub(crate) enum Node<'a> {
    Null,
    Bool(bool),
    Int(i64),
    /// Above the range of `Int`.
    Uint(u64),
    Double(f64),
    Text(Cow<'a, str>),
    Json(&'a [u8]),
    List(Items<'a>),
    Map(Entries<'a>),
    Object(Members<'a>),
}

impl<'a> Value<'a> {
    /// `head` is the object's `apiVersion` and `kind`.
    pub fn object(kind: &'static Message, bytes: &'a [u8], head: &'a [String; 2]) -> Self {
        Self(Content::Object(kind, bytes, head))
    }

    pub fn message(message: &'static Message, bytes: &'a [u8]) -> Self {
        Self(Content::One(Element::Message(message), Wire::Bytes(bytes)))
    }

    #[inline]
    pub fn node(self) -> Node<'a> {
        match self.0 {
            Content::Null => Node::Null,
            Content::Constant(text) => Node::Text(text.into()),
            Content::Object(kind, bytes, head) => {
                Node::Object(Members::new(kind, bytes).with_head(head))
            }
            Content::One(element, wire) => node_of(element, wire),
            Content::List(element, fields) => Node::List(Items { element, fields }),
            Content::Map(element, fields) => Node::Map(Entries { element, fields }),
        }
    }

    /// The same as a [`node`](Self::node) that is null, without making one where that costs.
    #[inline]
    pub fn is_null(self) -> bool {
        match self.0 {
            Content::Null => true,
            Content::One(Element::Message(message), Wire::Bytes(bytes)) => match message.form {
                Form::Object => false,
                Form::Time | Form::MicroTime => bytes.is_empty(),
                Form::Last | Form::IntOrString => matches!(self.node(), Node::Null),
            },
            _ => false,
        }
    }

    /// Empty unless it is a string.
    pub fn text(self) -> Cow<'a, str> {
        match self.node() {
            Node::Text(text) => text,
            _ => Cow::Borrowed(""),
        }
    }

    /// Of a time, in seconds since 1970; 0 for any other value.
    pub fn seconds(self) -> i64 {
        match self.0 {
            Content::One(Element::Message(message), Wire::Bytes(bytes))
                if message.form == Form::Time =>
            {
                varint_of(bytes, SECONDS)
            }
            _ => 0,
        }
    }

    /// None unless it is an object.
    pub fn members(self) -> impl Iterator<Item = (&'static str, Value<'a>)> {
        let members = match self.node() {
            Node::Object(members) => Some(members),
            _ => None,
        };
        members.into_iter().flatten()
    }

    /// Null if there is none.
    pub fn member(self, wanted: &str) -> Self {
        let found = self.members().find(|(name, _)| *name == wanted);
        found.map(|(_, value)| value).unwrap_or_default()
    }

    /// None unless it is a map.
    pub fn entries(self) -> impl Iterator<Item = (Cow<'a, str>, Value<'a>)> {
        let entries = match self.node() {
            Node::Map(entries) => Some(entries),
            _ => None,
        };
        entries.into_iter().flatten()
    }
}

impl Default for Value<'_> {
    fn default() -> Self {
        Self(Content::Null)
    }
}

/// Like Go's JSON, it replaces what is not UTF-8.
#[inline]
fn text_of(bytes: &[u8]) -> Cow<'_, str> {
    // The strict conversion is several times faster on ASCII.
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

#[inline]
fn node_of(element: Element, wire: Wire<'_>) -> Node<'_> {
    match (element, wire) {
        (Element::String, Wire::Bytes(bytes)) => Node::Text(text_of(bytes)),
        (Element::Message(message), Wire::Bytes(bytes)) => node_of_message(message, bytes),
        (Element::Int, Wire::Varint(number)) => Node::Int(number.cast_signed()),
        (Element::Bool, Wire::Varint(number)) => Node::Bool(number != 0),
        (Element::Bytes, Wire::Bytes(bytes)) => Node::Text(BASE64_STANDARD.encode(bytes).into()),
        (Element::Json, Wire::Bytes(b"" | b"null")) => Node::Null,
        (Element::Json, Wire::Bytes(json)) => Node::Json(json),
        (Element::Double, Wire::Fixed64(bits)) => node_of_double(f64::from_bits(bits)),
        _ => Node::Null,
    }
}

/// Like Rust, Go writes a whole number as its shortest digits, and so it is read as an integer.
fn node_of_double<'a>(number: f64) -> Node<'a> {
    let text = number.to_string();
    let integer = text.parse().map(Node::Int).or(text.parse().map(Node::Uint));
    integer.unwrap_or(Node::Double(number))
}

fn node_of_message<'a>(message: &'static Message, bytes: &'a [u8]) -> Node<'a> {
    let time = |format: fn(civil::DateTime) -> String| match time_of(bytes) {
        Some(time) if !bytes.is_empty() => Node::Text(format(time).into()),
        _ => Node::Null,
    };
    match message.form {
        Form::Object if message.name == CLAIM => {
            Node::Object(Members::new(message, bytes).with_head(&CLAIM_HEAD))
        }
        Form::Object => Node::Object(Members::new(message, bytes)),
        Form::Time => time(|time| format!("{time:.0}Z")),
        Form::MicroTime => time(|time| format!("{time:.6}Z")),
        Form::Last => {
            let values = Members::new(message, bytes).map(|(_, value)| value);
            let set = values.filter(|value| !matches!(value.0, Content::Null));
            set.last().unwrap_or_default().node()
        }
        Form::IntOrString => {
            let mut values = Members::new(message, bytes).map(|(_, value)| value.node());
            match (values.next(), values.next(), values.next()) {
                (Some(Node::Int(0)), Some(number), _) => number,
                (_, _, text) => text.unwrap_or(Node::Null),
            }
        }
    }
}

fn varint_of(bytes: &[u8], wanted: u64) -> i64 {
    match Fields(bytes).find(|(number, _)| *number == wanted) {
        Some((_, Wire::Varint(number))) => number.cast_signed(),
        _ => 0,
    }
}

/// Whether it is in the years 0 to 9999, which JSON can write.
pub(super) fn is_time(bytes: &[u8]) -> bool {
    (-62_167_219_200..253_402_300_800).contains(&varint_of(bytes, SECONDS))
        && (0..1_000_000_000).contains(&varint_of(bytes, NANOS))
}

fn time_of(bytes: &[u8]) -> Option<civil::DateTime> {
    let seconds = SignedDuration::from_secs(varint_of(bytes, SECONDS));
    let since = seconds.checked_add(SignedDuration::from_nanos(varint_of(bytes, NANOS)))?;
    let epoch = civil::date(1970, 1, 1).at(0, 0, 0, 0);
    epoch.checked_add(since).ok()
}

pub(crate) struct Items<'a> {
    element: Element,
    fields: Fields<'a>,
}

impl<'a> Iterator for Items<'a> {
    type Item = Value<'a>;

    #[inline]
    fn next(&mut self) -> Option<Value<'a>> {
        let (_, wire) = self.fields.next()?;
        Some(Value(Content::One(self.element, wire)))
    }
}

impl Items<'_> {
    pub(super) fn remaining(&self) -> usize {
        self.fields.count()
    }
}

pub(crate) struct Entries<'a> {
    element: Element,
    fields: Fields<'a>,
}

impl<'a> Iterator for Entries<'a> {
    type Item = (Cow<'a, str>, Value<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        let (_, Wire::Bytes(entry)) = self.fields.next()? else {
            return None;
        };
        let mut key = Cow::Borrowed("");
        let mut value = Content::Null;
        for part in Fields(entry) {
            match part {
                (MAP_KEY, Wire::Bytes(bytes)) => key = text_of(bytes),
                (_, wire) => value = Content::One(self.element, wire),
            }
        }
        Some((key, Value(value)))
    }
}

/// The members of an object in JSON. It goes through the table and the bytes side by side.
pub(crate) struct Members<'a> {
    /// `apiVersion` and `kind`, while they are still to come.
    head: &'a [String],
    expected: &'static [Field],
    fields: Fields<'a>,
    inline: Option<Box<Members<'a>>>,
}

impl<'a> Members<'a> {
    #[inline]
    fn new(message: &'static Message, bytes: &'a [u8]) -> Self {
        Self {
            head: &[],
            expected: message.fields(),
            fields: Fields(bytes),
            inline: None,
        }
    }

    fn with_head(mut self, head: &'a [String; 2]) -> Self {
        self.head = head;
        self
    }

    /// Passes over the fields that are not in the bytes, and that JSON does not miss either.
    #[inline]
    fn next_field(&mut self) -> Option<&'static Field> {
        let upcoming = self.fields.next_number();
        loop {
            let field = self.expected.split_off_first()?;
            if field.number >= upcoming || field.is_null_when_absent {
                return Some(field);
            }
        }
    }

    /// Takes the occurrences of a field, or nothing if the bytes go on with a later one.
    #[inline]
    fn take(&mut self, field: &Field) -> Option<Content<'a>> {
        while self.fields.next_number() < field.number {
            self.fields.next()?;
        }
        if self.fields.next_number() != field.number {
            return None;
        }
        let start = self.fields.0;
        let (_, wire) = self.fields.next()?;
        if !matches!(field.shape, Shape::List | Shape::Map) {
            return Some(Content::One(field.element, wire));
        }
        while self.fields.next_number() == field.number {
            self.fields.next()?;
        }
        let run = Fields(&start[..start.len() - self.fields.0.len()]);
        Some(match field.shape {
            Shape::Map => Content::Map(field.element, run),
            _ => Content::List(field.element, run),
        })
    }
}

impl<'a> Iterator for Members<'a> {
    type Item = (&'static str, Value<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        if let Some(text) = self.head.split_off_first() {
            let name = if self.head.is_empty() {
                "kind"
            } else {
                "apiVersion"
            };
            return Some((name, Value(Content::Constant(text))));
        }
        loop {
            if let Some(inline) = &mut self.inline {
                match inline.next() {
                    None => self.inline = None,
                    member => return member,
                }
            }
            let field = self.next_field()?;
            match (self.take(field), field.shape) {
                (Some(Content::One(Element::Message(part), Wire::Bytes(bytes))), Shape::Inline) => {
                    self.inline = Some(Box::new(Members::new(part, bytes)));
                }
                (Some(Content::One(_, wire)), Shape::Value) if is_omitted(field, wire) => {}
                (Some(content), _) => return Some((field.name, Value(content))),
                (None, _) if field.is_null_when_absent => {
                    return Some((field.name, Value::default()));
                }
                (None, _) => {}
            }
        }
    }
}

/// Protobuf has every field that is no pointer, even one that JSON leaves out.
#[inline]
fn is_omitted(field: &Field, wire: Wire<'_>) -> bool {
    match (field.omit, field.element) {
        (Omit::Never, _) | (Omit::Empty, Element::Message(_)) => false,
        // A zero time has no bytes either.
        _ => matches!(wire, Wire::Varint(0) | Wire::Fixed64(0) | Wire::Bytes([])),
    }
}
