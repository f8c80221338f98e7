//! The messages of one minor version of Kubernetes, from the table that `scripts/protobuf-table` makes.
//!
//! A message's fields are read from the table when they are first needed. The table is our own, and
//! a test reads all of it, so a line that does not parse is a panic.

use std::{collections::HashMap, fmt, sync::OnceLock};

const TABLE: &str = include_str!("table.txt");
const FIRST_MINOR: u32 = 31;
const LAST_MINOR: u32 = 37;
#[cfg(test)]
pub(super) const MINORS: std::ops::RangeInclusive<u32> = FIRST_MINOR..=LAST_MINOR;

pub(crate) struct Schema {
    pub(super) messages: HashMap<&'static str, Message>,
}

pub(crate) struct Message {
    /// For a kind, `APIVERSION.KIND`.
    pub name: &'static str,
    pub(super) form: Form,
    minor: u32,
    rows: &'static str,
    fields: OnceLock<Box<[Field]>>,
}

/// What a message is in JSON.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Object,
    /// The last of its fields that is set: a quantity, raw JSON, or one side of a union.
    Last,
    Time,
    MicroTime,
    IntOrString,
}

pub(super) struct Field {
    pub number: u64,
    pub name: &'static str,
    pub element: Element,
    pub shape: Shape,
    pub omit: Omit,
    /// What is not in the bytes is nil in Go. Another minor's field is understood too, as the servers
    /// of one cluster differ during an upgrade, but is not missed.
    pub is_null_when_absent: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Element {
    String,
    Bytes,
    /// Bytes that hold JSON.
    Json,
    Bool,
    Int,
    Double,
    Message(&'static Message),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    Value,
    Pointer,
    /// Its members count as those of the message around it.
    Inline,
    List,
    Map,
}

/// When JSON leaves a field out: Go's `omitempty` and `omitzero`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Omit {
    Never,
    Empty,
    Zero,
}

impl Schema {
    /// `None` for a server that is older than the table. A newer one gets the newest.
    pub fn of(minor: u32) -> Option<&'static Self> {
        (minor >= FIRST_MINOR).then(|| Self::known(minor.min(LAST_MINOR)))
    }

    pub fn newest() -> &'static Self {
        Self::known(LAST_MINOR)
    }

    fn known(minor: u32) -> &'static Self {
        const COUNT: usize = (LAST_MINOR - FIRST_MINOR + 1) as usize;
        static SCHEMAS: [OnceLock<Schema>; COUNT] = [const { OnceLock::new() }; COUNT];
        SCHEMAS[(minor - FIRST_MINOR) as usize].get_or_init(|| Self::read(minor))
    }

    fn read(minor: u32) -> Self {
        let mut messages = HashMap::new();
        let mut rest = TABLE;
        while let Some((line, after)) = rest.split_once('\n') {
            let lines = after.split_inclusive('\n');
            let rows = lines.take_while(|row| row.starts_with(' '));
            let (rows, next) = after.split_at(rows.map(str::len).sum());
            rest = next;
            if line.starts_with('#') {
                continue;
            }
            let (name, form) = line.split_once(' ').expect("a name and a form");
            let message = Message {
                name,
                form: Form::named(form.trim_end()),
                minor,
                rows,
                fields: OnceLock::new(),
            };
            messages.insert(name, message);
        }
        Self { messages }
    }

    /// `None` for a kind that is not built in.
    pub fn kind(&'static self, api_version: &str, kind: &str) -> Option<&'static Message> {
        self.messages.get(&*format!("{api_version}.{kind}"))
    }

    /// One of the messages that all resources share, such as `Status`.
    pub fn meta(&'static self, name: &str) -> &'static Message {
        let message = self.kind("meta.k8s.io/v1", name);
        message.expect("a message that the generator starts from")
    }
}

impl Form {
    fn named(name: &str) -> Self {
        match name {
            "object" => Self::Object,
            "last" => Self::Last,
            "time" => Self::Time,
            "microtime" => Self::MicroTime,
            "intorstring" => Self::IntOrString,
            other => panic!("the table has the form {other}"),
        }
    }
}

impl Message {
    pub fn kind(&self) -> &'static str {
        self.name
            .rsplit_once('.')
            .map_or(self.name, |parts| parts.1)
    }

    pub fn schema(&self) -> &'static Schema {
        Schema::known(self.minor)
    }

    /// In the order of their numbers.
    #[inline]
    pub(super) fn fields(&self) -> &[Field] {
        self.fields.get_or_init(|| {
            let mut rows: Vec<_> = self.rows.lines().map(|row| self.field(row)).collect();
            rows.sort_by_key(|(distance, field)| (field.number, *distance));
            rows.dedup_by_key(|(_, field)| field.number);
            rows.into_iter().map(|(_, field)| field).collect()
        })
    }

    /// A row, and how many minors lie between it and this message.
    fn field(&self, row: &'static str) -> (u32, Field) {
        let words: Vec<&str> = row.split_whitespace().collect();
        let [number, name, element, shape, omit, minors] = words[..] else {
            panic!("the table has the row {row}");
        };
        let (first, last) = minors.split_once('-').expect("two minors");
        let [first, last] = [first, last].map(|minor| minor.parse().expect("a minor"));
        let distance = self.minor.abs_diff(self.minor.clamp(first, last));
        let field = Field {
            number: number.parse().expect("a field's number"),
            name,
            element: match element {
                "string" => Element::String,
                "bytes" => Element::Bytes,
                "json" => Element::Json,
                "bool" => Element::Bool,
                "int" => Element::Int,
                "double" => Element::Double,
                message => Element::Message(&self.schema().messages[message]),
            },
            shape: match shape {
                "value" => Shape::Value,
                "pointer" => Shape::Pointer,
                "inline" => Shape::Inline,
                "list" => Shape::List,
                "map" => Shape::Map,
                other => panic!("the table has the shape {other}"),
            },
            omit: match omit {
                "never" => Omit::Never,
                "empty" => Omit::Empty,
                "zero" => Omit::Zero,
                other => panic!("the table has the omission {other}"),
            },
            is_null_when_absent: distance == 0 && omit == "never" && shape != "inline",
        };
        (distance, field)
    }
}

/// There is one of each message for each minor.
impl PartialEq for Message {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of 1.{}", self.name, self.minor)
    }
}
