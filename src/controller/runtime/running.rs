//! The task of one controller, from its start to its stop.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::controller::metrics::controller::ControllerMetrics;

/// How long to wait for cancelled reconciles to be dropped. One that blocks its thread cannot be.
pub(super) const CANCEL_LIMIT: Duration = Duration::from_secs(1);

/// A controller that runs. Dropping this cancels it, with its reconciles.
pub(super) struct Running {
    stop: CancellationToken,
    metrics: Arc<ControllerMetrics>,
    task: AbortOnDropHandle<()>,
}

impl Running {
    /// Spawns the future that `run` makes, which is to end after its token is cancelled.
    pub fn spawn<F: Future<Output = ()> + Send + 'static>(
        metrics: ControllerMetrics,
        run: impl FnOnce(Arc<ControllerMetrics>, CancellationToken) -> F,
    ) -> Self {
        let metrics = Arc::new(metrics);
        let stop = CancellationToken::new();
        let task = tokio::spawn(run(metrics.clone(), stop.clone()));
        Self {
            stop,
            metrics,
            task: AbortOnDropHandle::new(task),
        }
    }

    pub fn waiting_for(&self) -> Option<String> {
        self.metrics.waiting_for()
    }

    /// Stops controllers side by side. Reconciles get `grace` to end, and are then cancelled.
    pub async fn stop_all(controllers: Vec<Self>, grace: Duration) {
        for controller in &controllers {
            controller.stop.cancel();
        }
        let deadline = Instant::now() + grace;
        for controller in controllers {
            controller.join(deadline).await;
        }
    }

    async fn join(mut self, deadline: Instant) {
        if timeout_at(deadline, &mut self.task).await.is_ok() {
            return;
        }
        tracing::warn!("cancelling reconciles that outlasted the shutdown deadline");
        self.task.abort();
        // Each reconcile is a task of its own, and holds the metrics until it is really dropped.
        let _ = timeout(CANCEL_LIMIT, self.metrics.released()).await;
    }
}
