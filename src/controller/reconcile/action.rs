//! What a reconciler can ask for next.

use std::time::Duration;

use crate::BoxError;

/// What to do after a successful reconcile. It has the constructors of kube's `Action`.
///
/// ```
/// use std::time::Duration;
/// use watchkeeper::controller::Action;
///
/// fn next(is_rolling_out: bool) -> Action {
///     if is_rolling_out {
///         Action::requeue(Duration::from_secs(30))
///     } else {
///         Action::await_change()
///     }
/// }
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub struct Action {
    pub(super) requeue_after: Option<Duration>,
}

impl Action {
    /// Reconcile again after this long, or sooner if something changes.
    pub const fn requeue(duration: Duration) -> Self {
        Self {
            requeue_after: Some(duration),
        }
    }

    /// Reconcile again only when something changes.
    pub const fn await_change() -> Self {
        Self {
            requeue_after: None,
        }
    }
}

/// An error that trying again cannot mend: the key waits for its next change, without backoff.
///
/// Return it from a reconciler, or have it among the `source`s of your own error.
///
/// ```
/// use watchkeeper::controller::{Action, Terminal};
///
/// fn check(replicas: i32) -> Result<Action, Terminal> {
///     if replicas < 0 {
///         return Err(Terminal::new("replicas is negative"));
///     }
///     Ok(Action::await_change())
/// }
/// ```
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Terminal(BoxError);

impl Terminal {
    /// Marks an error, or a message, as terminal.
    pub fn new(error: impl Into<BoxError>) -> Self {
        Self(error.into())
    }

    /// Whether `error` or any of its sources is terminal.
    pub(super) fn is_behind(error: &(dyn std::error::Error + 'static)) -> bool {
        std::iter::successors(Some(error), |&error| error.source())
            .any(<dyn std::error::Error>::is::<Self>)
    }
}
