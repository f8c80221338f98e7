//! A worker that a test drives by hand, one turn at a time and with no clock.

use std::time::Duration;

use futures::{
    FutureExt, StreamExt,
    stream::{self, SelectAll},
};
use prometheus::Registry;
use tokio::{
    task::coop::unconstrained,
    time::{Instant, timeout},
};

use super::{OWN_WRITES_LIMIT, Worker};
use crate::{
    cache::View,
    connection::writes::Write,
    controller::{
        leader::{gate::Duties, leadership::Leadership},
        metrics::controller::ControllerMetrics,
        reconcile::{
            key::{Key, PackedKey},
            plan::Runnable,
            queue::{Cause, Outcome},
            sources::Source,
        },
    },
};

/// Its sources, its queue and its attempts are those of a real worker. Dropping it cancels its turn.
pub(crate) struct Stepper {
    worker: Worker,
    keys: SelectAll<Source>,
    /// The only one whose keys it takes.
    namespace: Option<String>,
}

/// One turn that has ended.
pub(crate) struct Stepped {
    pub key: Key,
    pub writes: Vec<Write>,
    pub error: Option<String>,
    pub requeue_after: Option<Duration>,
}

impl Stepper {
    pub fn new(mut controller: Runnable, namespace: Option<&str>) -> prometheus::Result<Self> {
        controller.plan.debounce = Duration::ZERO;
        let keys = stream::select_all(std::mem::take(&mut controller.plan.sources));
        let metrics = ControllerMetrics::register(&Registry::new(), controller.name())?;
        Ok(Self {
            worker: Worker::new(
                controller,
                "",
                Duties::unsharded(Leadership::always()),
                metrics.into(),
                None,
            ),
            keys,
            namespace: namespace.map(String::from),
        })
    }

    pub fn name(&self) -> &str {
        &self.worker.plan.name
    }

    /// The primary one is first.
    pub fn views(&self) -> Vec<View> {
        self.worker.plan.views.present().cloned().collect()
    }

    /// Which view cannot be read, and why.
    pub fn waiting_for(&self) -> Option<String> {
        Some(self.worker.plan.views.worst()?.to_string())
    }

    /// Queues the keys of all changes that its views have had.
    pub fn take_keys(&mut self) {
        while let Some(Some(wake)) = unconstrained(self.keys.next()).now_or_never() {
            if self.takes(&wake.key) {
                self.worker.on_keys(vec![wake]);
            }
        }
    }

    /// `None` if no key is due.
    pub async fn step(&mut self) -> Option<Stepped> {
        let (packed, turn) = self.worker.queue.start()?;
        let key = packed.unpack();
        let pass = self.worker.gate.pass(&key.namespace)?;
        self.worker.spawn(key, turn, pass);
        let finished = self.worker.running.join_next().await?.ok()?;
        self.worker.hangs.end(&finished.key);
        let views = self.worker.plan.views.clone();
        let _ = timeout(OWN_WRITES_LIMIT, views.show(&finished.writes)).await;
        let stepped = Stepped {
            key: finished.key.clone(),
            writes: finished.writes.clone(),
            error: finished.error.clone(),
            requeue_after: match finished.outcome {
                Outcome::Done { requeue_after } => requeue_after,
                Outcome::Failed | Outcome::Held => None,
            },
        };
        self.worker.finish(finished);
        if stepped.requeue_after == Some(Duration::ZERO) {
            self.worker
                .queue
                .add(packed, Cause::Requeued, Instant::now());
        }
        Some(stepped)
    }

    /// Makes each key due that waits for a requeue or a retry.
    pub fn skip_waits(&mut self) {
        while let Some(due) = self.worker.queue.next_timer() {
            self.worker.queue.fire_timers(due);
        }
    }

    /// Makes the key of each object due, as a resync does.
    pub fn resync(&mut self) {
        self.worker.echoes.wake_all();
        for entry in self.worker.plan.views.primary().held() {
            let key = Key::from(&entry);
            if self.takes(&key) {
                let packed = PackedKey::from(&key);
                self.worker.queue.add(packed, Cause::Resync, Instant::now());
            }
        }
    }

    fn takes(&self, key: &Key) -> bool {
        self.namespace
            .as_ref()
            .is_none_or(|own| *own == key.namespace)
    }
}
