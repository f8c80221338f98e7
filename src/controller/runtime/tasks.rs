//! Work that runs on the leader alone, and is no controller.

use std::{panic::AssertUnwindSafe, time::Duration};

use futures::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::running::CANCEL_LIMIT;
use crate::{
    BoxError,
    controller::{leader::leadership::Leadership, reconcile::action::explain_failure},
};

const MIN_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(60);

pub(super) struct Task {
    pub name: String,
    pub start: Box<dyn Fn() -> BoxFuture<'static, Result<(), BoxError>> + Send + Sync>,
}

impl Task {
    /// Runs it once in each term. It never returns.
    pub async fn run(self, leadership: Leadership) {
        loop {
            leadership.elected().await;
            let once = async {
                self.until_it_succeeds().await;
                std::future::pending::<()>().await;
            };
            leadership.while_leading(once).await;
        }
    }

    async fn until_it_succeeds(&self) {
        let mut pause = MIN_PAUSE;
        loop {
            let began = Instant::now();
            // The call is inside the block, as it may panic before it returns its future.
            let cause = match AssertUnwindSafe(async { (self.start)().await })
                .catch_unwind()
                .await
            {
                Ok(Ok(())) => return,
                Ok(Err(error)) => explain_failure(&*error),
                Err(_) => "it panicked".into(),
            };
            tracing::warn!(task = self.name, cause, "the task failed");
            if began.elapsed() > MAX_PAUSE {
                pause = MIN_PAUSE;
            }
            sleep(pause).await;
            pause = MAX_PAUSE.min(2 * pause);
        }
    }
}

/// Waits until they have been dropped, so that none runs beside the next leader's.
pub(super) async fn cancel_all(tasks: impl IntoIterator<Item = AbortOnDropHandle<()>>) {
    let tasks = Vec::from_iter(tasks);
    for task in &tasks {
        task.abort();
    }
    // One that blocks its thread cannot be.
    let _ = timeout(CANCEL_LIMIT, join_all(tasks)).await;
}
