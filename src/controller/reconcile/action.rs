//! What a reconciler can ask for next.

use std::{error::Error, time::Duration};

use crate::{BoxError, connection::explain_chain};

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
/// Return it from a reconciler, or have it among the `source`s of your own error. It is also found
/// behind `#[error(transparent)]` and in an `anyhow::Error`, but not as the `context` of one.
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
#[error("{}", .0.error)]
pub struct Terminal(#[source] Mark);

/// A transparent wrapper hides the error in it, but not that one's source. So this is what is looked for.
#[derive(Debug, thiserror::Error)]
#[error("terminal error")]
struct Mark {
    reason: String,
    #[source]
    error: BoxError,
}

impl Terminal {
    /// Marks an error, or a message, as terminal.
    pub fn new(error: impl Into<BoxError>) -> Self {
        Self::because("Failed", error)
    }

    /// The same, with the reason that a declared status gives in `Ready`: one word in UpperCamelCase.
    pub fn because(reason: &str, error: impl Into<BoxError>) -> Self {
        Self(Mark {
            reason: reason.into(),
            error: error.into(),
        })
    }

    /// The reason, if `error` or any of its sources is terminal.
    pub(super) fn reason_behind<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a str> {
        let mark = causes(error).find_map(|cause| cause.downcast_ref::<Mark>())?;
        Some(&mark.reason)
    }
}

/// An error, and each of its sources.
pub(super) fn causes<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

/// An error with its sources, as it is logged and put into a status.
pub(in crate::controller) fn explain_failure(error: &(dyn Error + 'static)) -> String {
    explain_chain(causes(error).filter(|cause| !cause.is::<Mark>()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, thiserror::Error)]
    #[error(transparent)]
    struct Transparent(Terminal);

    #[test]
    fn a_terminal_error_is_found_behind_a_transparent_one() {
        let error = Transparent(Terminal::because("NoContent", "it is missing"));
        assert_eq!(Terminal::reason_behind(&error), Some("NoContent"));
        assert_eq!(explain_failure(&error), "it is missing");
    }

    #[test]
    fn a_terminal_error_is_found_in_an_anyhow_error() {
        let bare = anyhow::Error::new(Terminal::new("it is missing"));
        let with_context = anyhow::Error::new(Terminal::new("it is missing")).context("no content");
        for (error, text) in [
            (bare, "it is missing"),
            (with_context, "no content: it is missing"),
        ] {
            let error = BoxError::from(error);
            assert_eq!(Terminal::reason_behind(&*error), Some("Failed"));
            assert_eq!(explain_failure(&*error), text);
        }
    }

    #[test]
    fn another_error_is_not_terminal() {
        assert_eq!(Terminal::reason_behind(&*BoxError::from("try again")), None);
    }
}
