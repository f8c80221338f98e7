//! One call of the reconciler: bounded by its timeout and its gate, counted, and with its writes noted.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use futures::FutureExt;
use tokio::time::Instant;

use super::{
    action::{Action, Terminal, explain_failure},
    key::Key,
    plan::{ErrorHook, Reconcile},
    queue::Outcome,
};
use crate::{
    BoxError,
    connection::writes::{Journal, Write},
    controller::{
        leader::gate::Pass,
        metrics::controller::{ActiveReconcile, ReconcileResult},
    },
};

/// What one reconcile needs, so that it can run as a task of its own.
pub(super) struct Attempt {
    pub key: Key,
    pub reconcile: Arc<Reconcile>,
    pub on_error: Option<Arc<ErrorHook>>,
    pub timeout: Option<Duration>,
    pub pass: Pass,
    pub journal: Journal,
    pub metrics: ActiveReconcile,
}

/// What an attempt hands back to its worker.
pub(super) struct Finished {
    pub key: Key,
    pub outcome: Outcome,
    /// Why it failed, whether or not it is retried.
    pub error: Option<String>,
    pub duration: Duration,
    /// What it wrote, however it ended.
    pub writes: Vec<Write>,
    pub refused_writes: Vec<String>,
}

/// Why a reconciler did not come to its end.
#[derive(Debug, thiserror::Error)]
pub(super) enum Cut {
    #[error("it panicked")]
    Panicked,
    #[error("it timed out")]
    TimedOut,
}

impl Cut {
    /// Runs `work`, and makes an error of its panic or its timeout.
    pub async fn guard<T>(
        timeout: Option<Duration>,
        work: impl Future<Output = Result<T, BoxError>>,
    ) -> Result<T, BoxError> {
        let work = AssertUnwindSafe(work).catch_unwind();
        let ended = tokio::time::timeout(timeout.unwrap_or(Duration::MAX), work).await;
        ended
            .map_err(|_| Self::TimedOut)?
            .map_err(|_| Self::Panicked)?
    }
}

impl Attempt {
    pub async fn run(self) -> Finished {
        let began = Instant::now();
        let mut error = None;
        let outcome = match self.pass.tenure.run(self.call_in_time()).await {
            Some(Ok(action)) => self.succeed(action),
            // Its write was refused for that reason, most likely.
            Some(Err(_)) if !self.pass.tenure.lasts() => Outcome::Held,
            Some(Err(failure)) => {
                let cause = error.insert(explain_failure(&*failure));
                tracing::warn!(cause, "the reconcile failed");
                self.fail(&failure)
            }
            // Its term ended, and the reconciler was dropped at an `await`.
            None => Outcome::Held,
        };
        Finished {
            key: self.key,
            outcome,
            error,
            duration: began.elapsed(),
            writes: self.journal.take(),
            refused_writes: self.journal.take_refused(),
        }
    }

    async fn call_in_time(&self) -> Result<Action, BoxError> {
        // The call is inside the block, as a reconciler may panic before it returns its future.
        let work = async {
            self.journal
                .recording((self.reconcile)(self.key.clone()))
                .await
        };
        Cut::guard(self.timeout, work).await
    }

    fn succeed(&self, Action { requeue_after }: Action) -> Outcome {
        self.metrics.count(match requeue_after {
            Some(_) => ReconcileResult::RequeueAfter,
            None => ReconcileResult::Success,
        });
        Outcome::Done { requeue_after }
    }

    fn fail(&self, error: &BoxError) -> Outcome {
        let is_terminal = Terminal::reason_behind(&**error).is_some();
        self.metrics.count(match error.downcast_ref() {
            Some(Cut::Panicked) => ReconcileResult::Panic,
            Some(Cut::TimedOut) => ReconcileResult::Timeout,
            None if is_terminal => ReconcileResult::TerminalError,
            None => ReconcileResult::Error,
        });
        match self.ask_hook(error) {
            Some(Action { requeue_after }) => Outcome::Done { requeue_after },
            None if is_terminal => Outcome::Done {
                requeue_after: None,
            },
            None => Outcome::Failed,
        }
    }

    /// A hook that panics has said nothing.
    fn ask_hook(&self, error: &BoxError) -> Option<Action> {
        let hook = self.on_error.as_ref()?;
        catch_unwind(AssertUnwindSafe(|| hook(&self.key, error))).ok()?
    }
}
