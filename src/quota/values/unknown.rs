//! The answer in place of a usage that cannot be told.

use std::sync::Arc;

/// Why a usage cannot be told.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unknown(Arc<String>);

impl Unknown {
    pub(in crate::quota) fn because(cause: impl ToString) -> Self {
        Self(cause.to_string().into())
    }
}
