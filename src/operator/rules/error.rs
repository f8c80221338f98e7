//! Why a rule does not compile, or does not work on an object. Users read these in statuses.

use cel::ExecutionError;

use super::cost_limit::BUDGET;
use crate::{
    cache,
    connection::NameError,
    quota::{Quantity, QuantityError},
};

pub(super) const MAX_SOURCE_BYTES: usize = 2048;
pub(super) const MAX_DEPTH: usize = 48;
/// The interpreter's errors quote values, which can be as large as the object.
const MAX_QUOTED_CHARS: usize = 200;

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
    #[error("{field}: {source}")]
    Expression {
        field: &'static str,
        source: SyntaxError,
    },
}

#[derive(Debug, Clone, thiserror::Error)]
pub(in crate::operator) enum SyntaxError {
    /// The first line of the parser's report. The others draw the source.
    #[error("{0}")]
    Parser(String),
    #[error("it does not parse")]
    ParserFailed,
    #[error("it is nested more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("{0:?} is unknown; the object is called object")]
    UnknownName(String),
}

/// Two are equal if they say the same, so an update can be told to fail as the stored object does.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {fault}")]
pub(in crate::operator) struct EvaluationError {
    pub(super) field: &'static str,
    #[source]
    pub(super) fault: Fault,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(super) enum Fault {
    #[error("it exceeds the cost limit of {BUDGET}")]
    OverBudget,
    #[error("No such key: {0}")]
    NoSuchKey(String),
    /// The start of the interpreter's message.
    #[error("{0}")]
    Interpreter(String),
    #[error("it cannot be evaluated")]
    Panicked,
    #[error("it gives {found} where {wanted} should be")]
    WrongType { found: String, wanted: &'static str },
    #[error(transparent)]
    NoQuantity(QuantityError),
    #[error("{0} is negative")]
    Negative(Quantity),
}

impl From<ExecutionError> for Fault {
    fn from(error: ExecutionError) -> Self {
        let start = |text: &str| text.chars().take(MAX_QUOTED_CHARS).collect();
        match error {
            ExecutionError::NoSuchKey(key) => Self::NoSuchKey(start(&key)),
            other => Self::Interpreter(start(&other.to_string())),
        }
    }
}
