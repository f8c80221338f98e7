//! What a harness finds wrong.

use std::fmt;

use super::steps::Steps;
use crate::{BoxError, connection::explain};

/// What a [`Harness`](crate::testing::Harness) has found, or could not do. `Debug` prints the same
/// as `Display`, so that a test which returns it is easy to read.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum HarnessError {
    /// One key has had a hundred turns in a row. These are the last ones.
    #[error("the operator never comes to rest; its last turns:\n{0}")]
    NeverIdle(Steps),
    /// These turns have written although nothing had changed.
    #[error("a second turn writes, although nothing has changed:\n{0}")]
    SecondTurnWrites(Steps),
    /// A scenario has ended otherwise under a fault than without one.
    #[error("the operator does not converge when {fault}: {difference}")]
    Diverged {
        /// Which write was hit, and how.
        fault: String,
        /// What differs.
        difference: String,
    },
    /// The operator has made a request that its derived role does not allow.
    #[error("{0}; declare that right with RuntimeBuilder::needs")]
    Forbidden(String),
    /// A view has not synced or caught up, or a turn has not ended, in time.
    #[error("waited in vain for {0}")]
    Stuck(String),
    /// This cannot be kept apart from other tests.
    #[error("{0}; give this test a control plane of its own with Harness::start_on")]
    CannotShare(String),
    /// A request of the test has failed, or the harness could not be set up.
    #[error(transparent)]
    Other(#[from] BoxError),
}

impl fmt::Debug for HarnessError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl HarnessError {
    pub(super) fn other(error: impl Into<BoxError>) -> Self {
        Self::Other(error.into())
    }

    /// Only the server's own words are kept.
    pub(super) fn request(error: kube::Error) -> Self {
        Self::other(explain(&error))
    }
}
