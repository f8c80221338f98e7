//! The loop of one controller in one cluster: from keys, through the queue, to reconciles.
//!
//! It sleeps until a key comes, a reconcile ends, a view or the gate changes, or a time comes that
//! somebody asked for. An idle controller has no timer.

use std::{sync::Arc, time::Duration};

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, OptionFuture},
    stream::{self, FuturesUnordered},
};
use tokio::{
    task::JoinSet,
    time::{self, Instant},
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{
    attempt::{Attempt, Finished},
    key::{Key, PackedKey},
    plan::{Plan, Reconcile, Runnable},
    queue::{Cause, Outcome, Queue, Turn},
    views::Unready,
};
use crate::controller::{
    leader::{
        gate::{Gate, GateChange},
        leadership::Leadership,
    },
    metrics::controller::{ControllerMetrics, WorkerMetrics},
};

/// The longest that a key waits for its own writes to come back through the cache.
const OWN_WRITES_LIMIT: Duration = Duration::from_secs(10);
/// Syncing is normal, and worth a warning only when it takes this long.
const SLOW_SYNC: Duration = Duration::from_secs(10);
/// How many changes are queued between two looks at finished reconciles.
const BATCH: usize = 256;
/// A standby would otherwise remember every object that ever came and went. Those that exist are
/// all queued when it takes over.
const STANDBY_KEYS: usize = 50_000;

/// One task owns all of this. A key that the queue counts as running is in either `running` or
/// `awaiting_writes`.
pub(in crate::controller) struct Worker {
    plan: Plan,
    reconcile: Arc<Reconcile>,
    cluster: String,
    gate: Gate,
    metrics: WorkerMetrics,
    queue: Queue<PackedKey>,
    running: JoinSet<Finished>,
    /// Keys whose writes the cache does not show yet. They do not count against the concurrency.
    awaiting_writes: FuturesUnordered<BoxFuture<'static, Finished>>,
    waiting_for: Option<Unready>,
    /// When to log `waiting_for`.
    warn_at: Option<Instant>,
    resync_at: Option<Instant>,
    /// Why every object is to be queued, as soon as keys may start.
    queue_all: Option<Cause>,
}

impl Worker {
    pub fn new(
        controller: Runnable,
        cluster: &str,
        leadership: Leadership,
        metrics: Arc<ControllerMetrics>,
    ) -> Self {
        let Runnable { plan, reconcile } = controller;
        Self {
            reconcile,
            cluster: cluster.into(),
            gate: Gate::new(plan.runs_on, leadership),
            metrics: WorkerMetrics::new(metrics, plan.concurrency),
            queue: Queue::new(plan.backoff, plan.debounce),
            running: JoinSet::new(),
            awaiting_writes: FuturesUnordered::new(),
            waiting_for: None,
            warn_at: None,
            resync_at: None,
            queue_all: None,
            plan,
        }
    }

    /// Runs until `stop`, and then until the reconciles under way have ended. Dropping it cancels them.
    pub async fn run(mut self, stop: CancellationToken) {
        let sources = std::mem::take(&mut self.plan.sources);
        let mut keys = stream::select_all(sources).ready_chunks(BATCH);
        // These start before the first look at the views and the gate, so that no change is missed.
        let mut status_changes = self.plan.views.status_changes();
        let mut gate_changes = self.gate.changes();
        self.schedule_resync();
        self.on_status_change();
        loop {
            self.dispatch();
            let alarm = OptionFuture::from(self.next_alarm().map(time::sleep_until));
            tokio::select! {
                () = stop.cancelled() => break,
                Some(batch) = keys.next() => self.on_keys(batch),
                Some(Ok(finished)) = self.running.join_next() => self.on_reconciled(finished),
                Some(finished) = self.awaiting_writes.next() => self.finish(finished),
                Some(()) = status_changes.next() => self.on_status_change(),
                Some(change) = gate_changes.next() => self.on_gate_change(change),
                Some(()) = alarm => self.on_alarm(),
            }
        }
        while self.running.join_next().await.is_some() {}
    }

    fn on_keys(&mut self, batch: Vec<(Key, Cause)>) {
        if !self.gate.is_open() && self.queue.depth() >= STANDBY_KEYS {
            return;
        }
        let now = Instant::now();
        for (key, cause) in batch {
            self.queue.add(PackedKey::from(&key), cause, now);
        }
    }

    /// Keeps the key from its next turn until the cache shows what this one wrote.
    fn on_reconciled(&mut self, finished: Finished) {
        if finished.writes.is_empty() {
            self.finish(finished);
            return;
        }
        let views = self.plan.views.clone();
        let deadline = Instant::now() + OWN_WRITES_LIMIT;
        let shown = async move {
            // Past the deadline, an outdated read is better than a key that is stuck.
            let _ = time::timeout_at(deadline, views.show(&finished.writes)).await;
            finished
        };
        self.awaiting_writes.push(shown.boxed());
    }

    fn finish(&mut self, Finished { key, outcome, .. }: Finished) {
        self.queue
            .finish(PackedKey::from(&key), outcome, Instant::now());
        match outcome {
            Outcome::Failed => self.metrics.count_retry(),
            // The gate that closed on this key may have opened again already.
            Outcome::Held => self.queue.release(),
            Outcome::Done { .. } => {}
        }
    }

    fn on_status_change(&mut self) {
        let worst = self.plan.views.worst();
        if worst != self.waiting_for {
            self.warn_at = match &worst {
                None => None,
                Some(view) if view.status.state.is_failed() => Some(Instant::now()),
                Some(_) => Some(Instant::now() + SLOW_SYNC),
            };
            self.metrics
                .set_waiting_for(worst.as_ref().map(Unready::to_string));
            self.waiting_for = worst;
        }
        self.queue.release();
    }

    fn on_gate_change(&mut self, change: GateChange) {
        if change == GateChange::TookOver {
            self.queue_all.get_or_insert(Cause::Listed);
        }
        self.queue.release();
    }

    fn next_alarm(&self) -> Option<Instant> {
        let alarms = [self.queue.next_timer(), self.resync_at, self.warn_at];
        alarms.into_iter().flatten().min()
    }

    fn on_alarm(&mut self) {
        let now = Instant::now();
        self.queue.fire_timers(now);
        if self.resync_at.is_some_and(|at| at <= now) {
            self.queue_all = Some(Cause::Resync);
            self.schedule_resync();
        }
        if self.warn_at.is_some_and(|at| at <= now) {
            self.warn_at = None;
            tracing::warn!(
                controller = self.plan.name,
                cluster = self.cluster,
                cause = self.waiting_for.as_ref().map(Unready::to_string),
                "waiting"
            );
        }
    }

    fn schedule_resync(&mut self) {
        if let Some(interval) = self.plan.resync {
            self.resync_at = Instant::now().checked_add(interval);
        }
    }

    /// Starts as many reconciles as may start.
    fn dispatch(&mut self) {
        let has_work = self.queue_all.is_some() || (self.queue.can_start() && self.has_room());
        // Views are asked afresh, as one may have gone stale since its last notice was read.
        if has_work && self.gate.is_open() && !self.plan.views.pause_every_key() {
            if let Some(cause) = self.queue_all.take() {
                self.queue_every_object(cause);
            }
            self.start_turns();
        }
        self.metrics
            .set_queue(self.queue.depth(), self.queue.adds());
    }

    fn has_room(&self) -> bool {
        self.running.len() < self.plan.concurrency
    }

    fn queue_every_object(&mut self, cause: Cause) {
        let now = Instant::now();
        for entry in self.plan.views.primary().held() {
            self.queue
                .add(PackedKey::from(&Key::from(&entry)), cause, now);
        }
    }

    fn start_turns(&mut self) {
        while self.has_room()
            && let Some((packed, turn)) = self.queue.start()
        {
            let key = packed.unpack();
            if self.plan.views.are_ready_for(&key) {
                self.spawn(key, turn);
            } else {
                self.queue.finish(packed, Outcome::Held, Instant::now());
            }
        }
    }

    fn spawn(&mut self, key: Key, turn: Turn) {
        let span = tracing::info_span!(
            "reconcile",
            controller = self.plan.name,
            cluster = self.cluster,
            key = key.to_string(),
            cause = ?turn.cause
        );
        let attempt = Attempt {
            key,
            reconcile: self.reconcile.clone(),
            timeout: self.plan.timeout,
            gate: self.gate.clone(),
            metrics: self.metrics.start_reconcile(turn.since.elapsed()),
        };
        self.running.spawn(attempt.run().instrument(span));
    }
}
