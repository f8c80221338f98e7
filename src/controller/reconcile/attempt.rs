//! One call of the reconciler: bounded by its timeout and its gate, counted, and with its writes noted.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;

use super::{
    action::{Action, Terminal},
    key::Key,
    plan::Reconcile,
    queue::Outcome,
};
use crate::{
    BoxError,
    connection::writes::{Journal, Write},
    controller::{
        leader::gate::Gate,
        metrics::controller::{ActiveReconcile, ReconcileResult},
    },
};

/// What one reconcile needs, so that it can run as a task of its own.
pub(super) struct Attempt {
    pub key: Key,
    pub reconcile: Arc<Reconcile>,
    pub timeout: Option<Duration>,
    pub gate: Gate,
    pub metrics: ActiveReconcile,
}

/// What an attempt hands back to its worker.
pub(super) struct Finished {
    pub key: Key,
    pub outcome: Outcome,
    /// What it wrote, however it ended.
    pub writes: Vec<Write>,
}

enum Ended {
    Succeeded(Action),
    Failed(BoxError),
    Panicked,
    TimedOut,
    /// The gate closed, and the reconciler was dropped at an `await`.
    Interrupted,
}

impl Attempt {
    pub async fn run(self) -> Finished {
        let journal = Journal::default();
        let ended = self.gate.while_open(self.call_in_time(&journal)).await;
        let outcome = self.conclude(ended.unwrap_or(Ended::Interrupted));
        Finished {
            key: self.key,
            outcome,
            writes: journal.take(),
        }
    }

    async fn call_in_time(&self, journal: &Journal) -> Ended {
        let limit = self.timeout.unwrap_or(Duration::MAX);
        let ended = tokio::time::timeout(limit, self.call(journal)).await;
        ended.unwrap_or(Ended::TimedOut)
    }

    async fn call(&self, journal: &Journal) -> Ended {
        // The call is inside the block, as a reconciler may panic before it returns its future.
        let work = async {
            let reconciling = (self.reconcile)(self.key.clone());
            match journal.recording(reconciling).await {
                Ok(action) => Ended::Succeeded(action),
                Err(error) => Ended::Failed(error),
            }
        };
        let ended = AssertUnwindSafe(work).catch_unwind().await;
        ended.unwrap_or(Ended::Panicked)
    }

    /// Counts and logs how it ended, and says what the queue is to do.
    fn conclude(&self, ended: Ended) -> Outcome {
        match ended {
            Ended::Succeeded(Action { requeue_after }) => {
                self.metrics.count(match requeue_after {
                    Some(_) => ReconcileResult::RequeueAfter,
                    None => ReconcileResult::Success,
                });
                Outcome::Done { requeue_after }
            }
            Ended::Failed(error) if Terminal::is_behind(&*error) => {
                self.report_failure(ReconcileResult::TerminalError, &error.to_string());
                Outcome::Done {
                    requeue_after: None,
                }
            }
            Ended::Failed(error) => {
                self.report_failure(ReconcileResult::Error, &error.to_string());
                Outcome::Failed
            }
            Ended::Panicked => {
                self.report_failure(ReconcileResult::Panic, "it panicked");
                Outcome::Failed
            }
            Ended::TimedOut => {
                self.report_failure(ReconcileResult::Timeout, "it timed out");
                Outcome::Failed
            }
            Ended::Interrupted => Outcome::Held,
        }
    }

    fn report_failure(&self, result: ReconcileResult, cause: &str) {
        tracing::warn!(cause, "the reconcile failed");
        self.metrics.count(result);
    }
}
