//! A compiled expression, and what can be told of it without an object.

use std::ops::Range;

use super::{
    fault::{Failure, Fault},
    functions::{Function, Pattern},
    operators::{Access, Operator},
    value::Value,
};

/// The variable `object`. Those of loops follow it, the outermost first.
pub(super) const OBJECT: usize = 0;

pub(in crate::operator::rules) struct Node {
    pub(super) kind: Kind,
    /// The byte offset of its operator, field or function.
    pub(super) at: usize,
    pub(super) span: Range<usize>,
    pub(super) depth: usize,
    pub(super) reads: Reads,
}

pub(super) enum Kind {
    Literal(Value),
    Variable(usize),
    List(Vec<Element>),
    /// Keys, and their values.
    Map(Vec<(Node, Element)>),
    /// `a.b`, `a[b]`, `a.?b`, `a[?b]` and `has(a.b)`.
    Access {
        mode: Access,
        container: Box<Node>,
        key: Box<Node>,
    },
    Not(Box<Node>),
    Negate(Box<Node>),
    Binary(Operator, Box<Node>, Box<Node>),
    /// `a && b && c`
    All(Vec<Node>),
    /// `a || b || c`
    Any(Vec<Node>),
    Conditional {
        condition: Box<Node>,
        then: Box<Node>,
        otherwise: Box<Node>,
    },
    /// `a.or(b)`, or `a.orValue(b)` if it `unwraps`. `b` is evaluated only if `a` has no value.
    Fallback {
        optional: Box<Node>,
        fallback: Box<Node>,
        unwraps: bool,
    },
    Call {
        function: &'static Function,
        arguments: Vec<Node>,
        /// Its pattern, if it takes one and that is a literal.
        pattern: Option<Pattern>,
    },
    Macro(Box<Macro>),
}

pub(super) struct Element {
    pub value: Node,
    /// Written with `?`, and so left out if it has no value.
    pub is_optional: bool,
}

/// A call that binds variables, such as `subject.map(x, filter, body)`.
pub(super) struct Macro {
    pub kind: MacroKind,
    pub subject: Node,
    /// Whether it has two variables, for an index or key and its value.
    pub binds_pairs: bool,
    pub filter: Option<Node>,
    pub body: Node,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum MacroKind {
    All,
    Exists,
    ExistsOne,
    Filter,
    Map,
    SortBy,
    TransformMap,
    TransformMapEntry,
    OptMap,
    OptFlatMap,
    Bind,
}

/// The parts of the object that a value may come from.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Reads {
    status: bool,
    rest: bool,
}

impl Reads {
    pub const WHOLE_OBJECT: Self = Self {
        status: true,
        rest: true,
    };
    const ONLY_STATUS: Self = Self {
        status: true,
        rest: false,
    };
}

impl Node {
    pub(super) fn new(kind: Kind, at: usize, span: Range<usize>) -> Self {
        let mut depth = 1;
        let mut reads = Reads::default();
        for child in kind.children() {
            depth = depth.max(child.depth + 1);
            reads.status |= child.reads.status;
            reads.rest |= child.reads.rest;
        }
        if let Kind::Access { container, key, .. } = &kind
            && matches!(container.kind, Kind::Variable(OBJECT))
            && let Some(field) = key.as_text()
        {
            reads.status = field == "status";
            reads.rest = !reads.status;
        }
        Self {
            kind,
            at,
            span,
            depth,
            reads,
        }
    }

    pub fn fail(&self, fault: Fault) -> Box<Failure> {
        Box::new(Failure {
            awaits_status: fault.is_absence() && self.reads_only_status(),
            fault,
            at: self.at,
            span: self.span.clone(),
        })
    }

    pub fn reads_status(&self) -> bool {
        self.reads.status
    }

    pub fn reads_only_status(&self) -> bool {
        self.reads == Reads::ONLY_STATUS
    }

    /// The parts that `&&` joins, each of which has to hold for this to.
    pub fn conjuncts(&self) -> Vec<&Self> {
        match &self.kind {
            Kind::All(parts) => parts.iter().flat_map(Self::conjuncts).collect(),
            _ => vec![self],
        }
    }

    /// The fields that it takes for granted, such as `["status", "phase"]`.
    pub fn required_paths(&self) -> Vec<Vec<&str>> {
        match self.as_path() {
            Some(path) => vec![path],
            None => {
                let children = self.kind.children().into_iter();
                children.flat_map(Self::required_paths).collect()
            }
        }
    }

    fn as_path(&self) -> Option<Vec<&str>> {
        match &self.kind {
            Kind::Variable(OBJECT) => Some(Vec::new()),
            Kind::Access {
                mode: Access::Required,
                container,
                key,
            } => {
                let mut path = container.as_path()?;
                path.push(key.as_text()?);
                Some(path)
            }
            _ => None,
        }
    }

    pub(super) fn as_text(&self) -> Option<&str> {
        match &self.kind {
            Kind::Literal(Value::String(text)) => Some(text),
            _ => None,
        }
    }
}

impl Kind {
    fn children(&self) -> Vec<&Node> {
        match self {
            Self::Literal(_) | Self::Variable(_) => Vec::new(),
            Self::List(elements) => elements.iter().map(|element| &element.value).collect(),
            Self::Map(entries) => entries
                .iter()
                .flat_map(|(key, element)| [key, &element.value])
                .collect(),
            Self::Access { container, key, .. } => vec![container, key],
            Self::Not(operand) | Self::Negate(operand) => vec![operand],
            Self::Binary(_, left, right) => vec![left, right],
            Self::All(parts) | Self::Any(parts) => parts.iter().collect(),
            Self::Conditional {
                condition,
                then,
                otherwise,
            } => vec![condition, then, otherwise],
            Self::Fallback {
                optional, fallback, ..
            } => vec![optional, fallback],
            Self::Call { arguments, .. } => arguments.iter().collect(),
            Self::Macro(call) => [&call.subject, &call.body]
                .into_iter()
                .chain(&call.filter)
                .collect(),
        }
    }
}
