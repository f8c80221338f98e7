//! Why an expression does not compile, or has no value.

use std::ops::Range;

use crate::quota::{Quantity, QuantityError};

pub(super) const COST_LIMIT: usize = 5_000_000;
pub(super) const MAX_DEPTH: usize = 64;
/// Messages quote values, which can be as large as the object.
const MAX_QUOTED_CHARS: usize = 200;

#[derive(Debug, Clone)]
pub(in crate::operator::rules) struct SyntaxError {
    /// A byte offset into the source.
    pub at: usize,
    pub fault: SyntaxFault,
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub(in crate::operator) enum SyntaxFault {
    #[error("expected {wanted}, found {found}")]
    Expected { wanted: String, found: String },
    #[error("{0:?} has no meaning here")]
    StrayCharacter(char),
    #[error("the quote is not closed")]
    OpenQuote,
    #[error("the escape is unknown; write a backslash as \\\\, or use a raw string: r'...'")]
    Escape,
    #[error("the number is malformed or too large")]
    Number,
    #[error("it is nested more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("{0:?} is unknown; the object is called object")]
    UnknownName(String),
    #[error("there is no function {0}")]
    UnknownFunction(String),
    #[error("there is no function {name}; did you mean {similar}?")]
    MisspeltFunction { name: String, similar: &'static str },
    #[error("wrong number of arguments; write {0}")]
    Arity(&'static str),
    #[error("has takes one field, as in has(object.spec.size)")]
    HasWithoutField,
    #[error("{0}")]
    Pattern(String),
}

impl SyntaxFault {
    pub(super) fn at(self, at: usize) -> SyntaxError {
        SyntaxError { at, fault: self }
    }
}

/// A fault, and the part of the expression that had it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(in crate::operator::rules) struct Failure {
    pub fault: Fault,
    /// The byte offset of the part's operator, field or function.
    pub at: usize,
    pub span: Range<usize>,
    /// Whether it only says that the object's status lacks something.
    pub awaits_status: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(in crate::operator::rules) enum Fault {
    #[error("it exceeds the cost limit of {COST_LIMIT}")]
    TooCostly,
    #[error("it was not evaluated in time")]
    Late,
    #[error("No such key: {0}")]
    NoSuchKey(String),
    #[error("the index {index} is out of range for a length of {length}")]
    OutOfRange { index: i64, length: usize },
    #[error("there is no value")]
    NoValue,
    #[error("{operation} does not take ({types})")]
    Mismatch {
        operation: &'static str,
        types: String,
    },
    #[error("it gives {found} where {wanted} should be")]
    WrongType {
        found: &'static str,
        wanted: &'static str,
    },
    #[error("the result is too large")]
    Overflow,
    #[error("it divides by zero")]
    DivisionByZero,
    #[error("the key {0} is there twice")]
    RepeatedKey(String),
    #[error("{text:?} is not {wanted}")]
    Conversion { text: String, wanted: &'static str },
    #[error("{0}")]
    Argument(&'static str),
    #[error("the pattern is not valid: {0}")]
    Pattern(String),
    #[error(transparent)]
    NoQuantity(#[from] QuantityError),
    #[error("{0} is negative")]
    Negative(Quantity),
    /// The start of what a library function said.
    #[error("{0}")]
    Library(String),
    #[error("it cannot be evaluated")]
    Panicked,
}

impl Fault {
    /// Whether it ends the evaluation, so that not even `|| true` gets past it.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::TooCostly | Self::Late)
    }

    pub(super) fn is_absence(&self) -> bool {
        matches!(
            self,
            Self::NoSuchKey(_) | Self::OutOfRange { .. } | Self::NoValue
        )
    }
}

/// As much of `text` as a message may quote.
pub(super) fn excerpt(text: &str) -> String {
    text.chars().take(MAX_QUOTED_CHARS).collect()
}
