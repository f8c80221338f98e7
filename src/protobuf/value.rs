//! A view of bytes as the JSON value that they stand for. It reads only what it is asked for.
//!
//! It does not fail, and is right only for bytes that have passed the check. In others it skips what
//! it cannot read.

use std::{borrow::Cow, sync::LazyLock};

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::jiff::{SignedDuration, civil, fmt::temporal::DateTimePrinter};

use super::{
    schema::{Element, Field, Form, Message, Omit, Shape},
    wire::{Fields, Wire},
};

pub(super) const MAP_KEY: u64 = 1;
pub(super) const MAP_VALUE: u64 = 2;
pub(super) const SECONDS: u64 = 1;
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

    /// A short cut to its [`node`](Self::node), if it is a string field that is UTF-8.
    #[inline]
    pub(super) fn plain_text(self) -> Option<&'a str> {
        match self.0 {
            Content::One(Element::String, Wire::Bytes(bytes)) => str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    /// The same, if it is a message whose JSON is just its fields.
    #[inline]
    pub(super) fn plain_members(self) -> Option<Members<'a>> {
        match self.0 {
            Content::One(Element::Message(message), Wire::Bytes(bytes)) if is_plain(message) => {
                Some(Members::new(message, bytes))
            }
            _ => None,
        }
    }

    /// Of a list or a map, as they are on the wire. Empty for any other value.
    pub fn raw_items(self) -> &'a [u8] {
        match self.0 {
            Content::List(_, items) | Content::Map(_, items) => items.0,
            _ => &[],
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

#[inline]
fn is_plain(message: &Message) -> bool {
    message.form == Form::Object && message.name != CLAIM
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
        (Element::Message(message), Wire::Bytes(bytes)) if is_plain(message) => {
            Node::Object(Members::new(message, bytes))
        }
        (Element::Message(message), Wire::Bytes(bytes)) => node_of_special(message, bytes),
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

/// A message whose JSON is not just its fields.
fn node_of_special<'a>(message: &'static Message, bytes: &'a [u8]) -> Node<'a> {
    match message.form {
        Form::Object => Node::Object(Members::new(message, bytes).with_head(&CLAIM_HEAD)),
        Form::Time => node_of_time(bytes, 0),
        Form::MicroTime => node_of_time(bytes, 6),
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

/// `digits` are those after the seconds.
fn node_of_time<'a>(bytes: &[u8], digits: u8) -> Node<'a> {
    let Some(time) = time_of(bytes).filter(|_| !bytes.is_empty()) else {
        return Node::Null;
    };
    let mut text = String::with_capacity("0000-00-00T00:00:00.000000Z".len());
    let printer = DateTimePrinter::new().precision(Some(digits));
    // Writing to a String cannot fail.
    let _ = printer.print_datetime(&time, &mut text);
    text.push('Z');
    Node::Text(text.into())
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

    /// The next member of the head, or of an inline message.
    #[cold]
    fn next_borrowed(&mut self) -> Option<(&'static str, Value<'a>)> {
        if let Some(text) = self.head.split_off_first() {
            let name = if self.head.is_empty() {
                "kind"
            } else {
                "apiVersion"
            };
            return Some((name, Value(Content::Constant(text))));
        }
        let member = self.inline.as_mut()?.next();
        if member.is_none() {
            self.inline = None;
        }
        member
    }

    /// Takes the further occurrences of a field, and returns all from `start` on.
    #[inline]
    fn run_from(&mut self, start: Fields<'a>, number: u64) -> Fields<'a> {
        while self.fields.next_number() == number {
            self.fields.next();
        }
        Fields(&start.0[..start.0.len() - self.fields.0.len()])
    }
}

impl<'a> Iterator for Members<'a> {
    type Item = (&'static str, Value<'a>);

    /// Most of a typed read is spent here, so each field of the bytes is parsed only once.
    fn next(&mut self) -> Option<Self::Item> {
        if (!self.head.is_empty() || self.inline.is_some())
            && let Some(member) = self.next_borrowed()
        {
            return Some(member);
        }
        loop {
            let start = self.fields;
            let (number, wire) = self.fields.next().unwrap_or((u64::MAX, Wire::Fixed32));
            while let [absent, later @ ..] = self.expected
                && absent.number < number
            {
                self.expected = later;
                if absent.is_null_when_absent {
                    self.fields = start;
                    return Some((absent.name, Value::default()));
                }
            }
            let (field, later) = self.expected.split_first()?;
            if field.number != number {
                continue;
            }
            self.expected = later;
            let content = match (field.shape, field.element, wire) {
                (Shape::Value, ..) if is_omitted(field, wire) => continue,
                (Shape::List, element, _) => Content::List(element, self.run_from(start, number)),
                (Shape::Map, element, _) => Content::Map(element, self.run_from(start, number)),
                (Shape::Inline, Element::Message(part), Wire::Bytes(bytes)) => {
                    self.inline = Some(Box::new(Members::new(part, bytes)));
                    match self.next_borrowed() {
                        None => continue,
                        member => return member,
                    }
                }
                (_, element, wire) => Content::One(element, wire),
            };
            return Some((field.name, Value(content)));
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
