//! Why a rule does not compile, or does not work on an object. Users read these in statuses.

use std::fmt;

use super::language::{Fault, SyntaxFault};
use crate::{cache, connection::NameError};

pub(super) const MAX_SOURCE_BYTES: usize = 2048;

/// A place in an expression. Lines and columns count from 1, and columns count characters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::operator) struct Location {
    /// The field of the spec that holds the expression.
    pub field: &'static str,
    pub line: usize,
    pub column: usize,
}

impl Location {
    pub(super) fn new(field: &'static str, source: &str, offset: usize) -> Self {
        let before = &source[..offset];
        let start_of_line = before.rfind('\n').map_or(0, |newline| newline + 1);
        Self {
            field,
            line: before.matches('\n').count() + 1,
            column: before[start_of_line..].chars().count() + 1,
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}, column {}", self.line, self.column)
    }
}

#[derive(Debug, Clone, thiserror::Error)]
pub(in crate::operator) enum CompileError {
    #[error(transparent)]
    Unreadable(#[from] cache::Error),
    #[error("resource: {0}")]
    Resource(#[from] NameError),
    #[error("rules may not evaluate Secrets")]
    Secrets,
    #[error("Kubernetes itself counts the key {0:?}; write domain/name with a domain of your own")]
    KubernetesKey(String),
    #[error("give sum or distinct, not both")]
    TwoMeasures,
    #[error("{field} is longer than {MAX_SOURCE_BYTES} bytes")]
    TooLong { field: &'static str },
    #[error("{}: {source} ({location})", location.field)]
    Expression {
        location: Location,
        source: SyntaxFault,
    },
}

impl CompileError {
    pub fn location(&self) -> Option<Location> {
        match self {
            Self::Expression { location, .. } => Some(*location),
            _ => None,
        }
    }
}

/// Two are equal if they say the same, so an update can be told to fail as the stored object does.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}: {fault} (in {part})", location.field)]
pub(in crate::operator) struct EvaluationError {
    pub(super) location: Location,
    /// The part of the expression that failed, which names the object's field.
    pub(super) part: String,
    #[source]
    pub(super) fault: Fault,
    pub(super) awaits_status: bool,
}

impl EvaluationError {
    pub fn location(&self) -> Option<Location> {
        Some(self.location)
    }

    /// Whether it only says that the object's status lacks something.
    pub fn awaits_status(&self) -> bool {
        self.awaits_status
    }

    pub fn is_too_costly(&self) -> bool {
        self.fault == Fault::TooCostly
    }

    /// Whether the deadline passed, which says nothing about the object.
    pub fn is_late(&self) -> bool {
        self.fault == Fault::Late
    }
}
