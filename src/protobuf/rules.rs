//! What the check needs to know of a kind and of every message in it, in one small array.
//!
//! An event mostly finds the processor's caches cold. A pod has some fifty different messages, and
//! fetching the [`Field`]s of each from memory would take longer than checking them.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::schema::{Element, Field, Form, Message, Shape};

pub(crate) struct Rules {
    /// Those of the kind itself.
    pub(super) root: Span,
    all: Vec<Rule>,
    /// Whose rules each span has.
    messages: Vec<(Span, &'static Message)>,
}

/// Where the rules of one message are, each at the index of its field's number. It is never empty.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Span {
    start: u16,
    end: u16,
}

#[derive(Clone, Copy)]
pub(super) struct Rule {
    pub fits: Fits,
    pub occurs: Occurs,
}

/// What one value of a field has to be.
#[derive(Clone, Copy)]
pub(super) enum Fits {
    /// No field has this number.
    Nothing,
    Bytes,
    Varint,
    Double,
    Json,
    Message(Span),
    Time(Span),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Occurs {
    Once,
    InList,
    InMap,
    /// A list that may be passed over.
    InManagedFields,
}

impl Rule {
    pub const NO_FIELD: Self = Self {
        fits: Fits::Nothing,
        occurs: Occurs::Once,
    };
}

impl Rules {
    /// They are made once for each kind and minor.
    pub fn of(kind: &'static Message) -> &'static Self {
        /// By the address of the kind. No other lock is taken under it.
        static MADE: Mutex<BTreeMap<usize, &'static Rules>> = Mutex::new(BTreeMap::new());
        let mut made = MADE.lock();
        made.entry(std::ptr::from_ref(kind).addr())
            .or_insert_with(|| Box::leak(Box::new(Self::new(kind))))
    }

    fn new(kind: &'static Message) -> Self {
        let mut rules = Self {
            root: Span { start: 0, end: 0 },
            all: Vec::new(),
            messages: Vec::new(),
        };
        rules.root = rules.add(kind);
        rules
    }

    /// Adds a message and those in it, unless it is there already. It may be in itself.
    fn add(&mut self, message: &'static Message) -> Span {
        if let Some((span, _)) = self.messages.iter().find(|(_, known)| *known == message) {
            return *span;
        }
        let start = self.all.len();
        let highest = message.fields().last().map_or(0, |field| field.number);
        let end = start + highest as usize + 1;
        self.all.resize(end, Rule::NO_FIELD);
        let short = |index| u16::try_from(index).expect("the whole table has fewer rules");
        let span = Span {
            start: short(start),
            end: short(end),
        };
        self.messages.push((span, message));
        for field in message.fields() {
            self.all[start + field.number as usize] = self.rule_for(field);
        }
        span
    }

    fn rule_for(&mut self, field: &Field) -> Rule {
        let fits = match field.element {
            Element::String | Element::Bytes => Fits::Bytes,
            Element::Bool | Element::Int => Fits::Varint,
            Element::Double => Fits::Double,
            Element::Json => Fits::Json,
            Element::Message(message) => match message.form {
                Form::Object | Form::Last | Form::IntOrString => Fits::Message(self.add(message)),
                Form::Time | Form::MicroTime => Fits::Time(self.add(message)),
            },
        };
        let occurs = match field.shape {
            Shape::Value | Shape::Pointer | Shape::Inline => Occurs::Once,
            Shape::List if field.name == "managedFields" => Occurs::InManagedFields,
            Shape::List => Occurs::InList,
            Shape::Map => Occurs::InMap,
        };
        Rule { fits, occurs }
    }

    #[inline]
    pub(super) fn within(&self, span: Span) -> &[Rule] {
        &self.all[span.start.into()..span.end.into()]
    }

    pub(super) fn message_of(&self, span: Span) -> &'static Message {
        let found = self.messages.iter().find(|(known, _)| *known == span);
        found.expect("a span of these rules").1
    }
}
