//! The answer in place of a usage that cannot be told.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;

/// Why a usage cannot be told.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}", .0.text)]
pub struct Unknown(Arc<Cause>);

#[derive(Debug, PartialEq, Eq)]
struct Cause {
    text: String,
    retry_at: Option<Timestamp>,
}

impl Unknown {
    pub(crate) fn because(cause: impl ToString) -> Self {
        Self(Arc::new(Cause {
            text: cause.to_string(),
            retry_at: None,
        }))
    }

    /// For a cause that says nothing about the object, which is to be evaluated again.
    pub(in crate::quota) fn until(retry_at: Timestamp, cause: impl ToString) -> Self {
        Self(Arc::new(Cause {
            text: cause.to_string(),
            retry_at: Some(retry_at),
        }))
    }

    /// `None` if the object is at fault.
    pub(in crate::quota) fn retry_at(&self) -> Option<Timestamp> {
        self.0.retry_at
    }
}
