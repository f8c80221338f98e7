//! The loop of one controller in one cluster: from keys, through the queue, to reconciles.
//!
//! It sleeps until a key comes, a reconcile ends, a view or the gate changes, or a time comes that
//! somebody asked for. An idle controller is woken at most once more, by its [`Alarm`].

mod alarm;
mod answers;
mod hangs;
#[cfg(feature = "testing")]
pub(in crate::controller) mod stepper;
mod takeovers;

use std::{sync::Arc, time::Duration};

use futures::{
    FutureExt, Stream, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream, FuturesUnordered, SelectAll},
};
use tokio::{
    sync::mpsc,
    task::{JoinSet, coop},
    time::{self, Instant},
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use self::{
    alarm::Alarm,
    hangs::{Hang, Hangs},
    takeovers::Takeovers,
};
use super::{
    attempt::{Attempt, Finished},
    debug::{History, Inspectors, Question},
    feedback::{Echoes, Heard},
    key::{Key, PackedKey},
    plan::{Plan, Reconcile, Runnable},
    queue::{Cause, Outcome, Queue, Turn},
    sources::Wake,
    views::Unready,
};
use crate::connection::writes::{Journal, Write};
use crate::controller::{
    leader::{
        gate::{Duties, Gate, Pass},
        shards::Terms,
    },
    metrics::controller::{ControllerMetrics, WorkerMetrics},
};

/// The longest that a key waits for its own writes to come back through the cache.
const OWN_WRITES_LIMIT: Duration = Duration::from_secs(10);
/// Syncing is normal, and worth a warning only when it takes this long.
const SLOW_SYNC: Duration = Duration::from_secs(10);
/// How many changes are queued between two looks at finished reconciles.
const BATCH: usize = 256;
/// A list would wake the worker for each of its objects. So while this many keys wait for a view,
/// further changes are left to pile up for `GATHER_FOR` at a time.
const GATHER_FROM_KEYS: usize = 1000;
const GATHER_FOR: Duration = Duration::from_millis(10);
/// A standby would otherwise remember every object that ever came and went. Those that exist are
/// all queued when it takes over.
const STANDBY_KEYS: usize = 50_000;

/// What happens seldom. It comes in one stream, which takes one poll in place of four.
enum Notice {
    Stop,
    StatusChange,
    GateChange,
    Question(Question),
}

/// Polls only those of the streams that have been woken.
fn merge<T: Send + 'static>(
    mut streams: Vec<BoxStream<'static, T>>,
) -> SelectAll<BoxStream<'static, T>> {
    // `SelectAll` yields whenever it has polled all of its streams, and that wakes another thread.
    // With one that is never woken, it does so only at the start.
    streams.push(stream::pending().boxed());
    stream::select_all(streams)
}

/// Whether a batch that has just been taken is all from lists, and has left nothing waiting.
fn has_caught_up_with_list(batch: &[Wake]) -> bool {
    // A batch also ends when its task has spent its budget.
    let is_all = batch.len() < BATCH && coop::has_budget_remaining();
    // Whoever sends triggers may be waiting for room in a channel.
    is_all && batch.iter().all(|wake| wake.cause == Cause::Listed)
}

/// One task owns all of this. A key that the queue counts as running is in either `running` or
/// `awaiting_writes`.
pub(in crate::controller) struct Worker {
    plan: Plan,
    reconcile: Arc<Reconcile>,
    cluster: String,
    gate: Gate,
    takeovers: Takeovers,
    metrics: WorkerMetrics,
    queue: Queue<PackedKey>,
    running: JoinSet<Finished>,
    /// Keys whose writes the cache does not show yet. They do not count against the concurrency.
    awaiting_writes: FuturesUnordered<BoxFuture<'static, Finished>>,
    echoes: Echoes,
    hangs: Hangs,
    /// These two are there while the runtime has a debug listener.
    history: Option<History>,
    questions: Option<mpsc::Receiver<Question>>,
    /// When the rate limit lets the next key start, while one waits for that.
    throttled_until: Option<Instant>,
    /// Until when it takes no more keys from its sources.
    gathers_until: Option<Instant>,
    /// How many views were required or served at the last look.
    present_views: usize,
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
        duties: Duties,
        metrics: Arc<ControllerMetrics>,
        inspectors: Option<&Inspectors>,
    ) -> Self {
        controller.divide_views(&duties);
        let Runnable { plan, reconcile } = controller;
        Self {
            reconcile,
            cluster: cluster.into(),
            gate: Gate::new(plan.runs_on, duties),
            takeovers: Takeovers::default(),
            metrics: WorkerMetrics::new(metrics, plan.concurrency),
            queue: Queue::new(plan.backoff, plan.debounce),
            running: JoinSet::new(),
            awaiting_writes: FuturesUnordered::new(),
            echoes: Echoes::default(),
            hangs: Hangs::new(plan.hang_after),
            history: inspectors.map(|_| History::default()),
            questions: inspectors.map(|all| all.join(&plan.name, cluster)),
            throttled_until: None,
            gathers_until: None,
            present_views: usize::MAX,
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
        let mut keys = merge(sources).ready_chunks(BATCH);
        // These start before the first look at the views and the gate, so that no change is missed.
        let mut notices = self.notices(stop);
        let mut alarm = Alarm::default();
        self.schedule_resync();
        self.on_status_change();
        self.notice_shards();
        loop {
            self.dispatch();
            alarm.ring_by(self.next_alarm());
            tokio::select! {
                Some(batch) = keys.next(), if self.gathers_until.is_none() => {
                    let may_gather = has_caught_up_with_list(&batch);
                    self.on_keys(batch);
                    if may_gather {
                        self.gather_if_paused();
                    }
                }
                Some(Ok(finished)) = self.running.join_next() => self.on_reconciled(finished),
                Some(finished) = self.awaiting_writes.next() => self.finish(finished),
                Some(shards) = self.takeovers.next() => self.on_taken_over(&shards),
                () = alarm.rung() => self.on_alarm(),
                Some(notice) = notices.next() => match notice {
                    Notice::Stop => break,
                    Notice::StatusChange => self.on_status_change(),
                    Notice::GateChange => self.on_gate_change(),
                    Notice::Question(question) => self.answer(question),
                },
            }
        }
        while self.running.join_next().await.is_some() {}
    }

    fn notices(&mut self, stop: CancellationToken) -> impl Stream<Item = Notice> + Unpin + use<> {
        let stop = stop.cancelled_owned().into_stream();
        let status_changes = self.plan.views.status_changes();
        let mut notices = vec![
            stop.map(|()| Notice::Stop).boxed(),
            status_changes.map(|()| Notice::StatusChange).boxed(),
            self.gate.changes().map(|()| Notice::GateChange).boxed(),
        ];
        if let Some(mut questions) = self.questions.take() {
            let questions = stream::poll_fn(move |context| questions.poll_recv(context));
            notices.push(questions.map(Notice::Question).boxed());
        }
        merge(notices)
    }

    /// This delays no key that could have started.
    fn gather_if_paused(&mut self) {
        if self.queue.depth() >= GATHER_FROM_KEYS
            && self.waiting_for.is_some()
            && self.plan.views.pause_every_key()
        {
            self.gathers_until = Some(Instant::now() + GATHER_FOR);
        }
    }

    fn on_keys(&mut self, batch: Vec<Wake>) {
        if !self.gate.is_open() && self.queue.depth() >= STANDBY_KEYS {
            return;
        }
        let now = Instant::now();
        for wake in batch {
            if !self.gate.concerns(&wake.key.namespace) {
                continue;
            }
            let heard = self.echoes.hear(&wake);
            self.report_loop(&wake.key, &heard);
            if heard.is_held_back {
                continue;
            }
            if let (Some(history), Some(trigger)) = (&mut self.history, &wake.trigger) {
                history.note_trigger(&wake.key, trigger);
            }
            self.queue
                .add_with(PackedKey::from(&wake.key), wake.cause, wake.priority, now);
        }
    }

    fn report_loop(&self, key: &Key, heard: &Heard) {
        let Some(write) = &heard.looping_write else {
            return;
        };
        self.metrics.count_loop();
        tracing::warn!(
            controller = self.plan.name,
            cluster = self.cluster,
            key = key.to_string(),
            write,
            "a key keeps waking itself; write only what differs"
        );
    }

    fn report_hang(&self, hang: &Hang) {
        self.metrics.count_hang();
        tracing::warn!(
            controller = self.plan.name,
            cluster = self.cluster,
            key = hang.key.to_string(),
            request = hang.request,
            last_write = hang.last_write,
            "a reconcile has been running for {:?}",
            self.plan.hang_after
        );
    }

    /// Keeps the key from its next turn until the cache shows what this one wrote.
    fn on_reconciled(&mut self, finished: Finished) {
        self.hangs.end(&finished.key);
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

    fn finish(&mut self, mut finished: Finished) {
        let now = Instant::now();
        let writes = std::mem::take(&mut finished.writes);
        let key = &finished.key;
        let packed = PackedKey::from(key);
        let described = self
            .history
            .as_ref()
            .map(|_| Vec::from_iter(writes.iter().map(Write::to_string)));
        let heard = self.echoes.end(key, writes, finished.error.is_some(), now);
        self.report_loop(key, &heard);
        if heard.is_held_back {
            self.queue.withdraw(&packed);
        }
        self.queue.finish(packed.clone(), finished.outcome, now);
        if let (Some(history), Some(writes)) = (&mut self.history, described) {
            if heard.is_held_back {
                history.forget_triggers(key);
            }
            let retry_in = self.queue.retry_at(&packed).map(|at| at - now);
            history.end(&finished, &writes, retry_in);
        }
        match finished.outcome {
            Outcome::Failed => self.metrics.count_retry(),
            // The gate that closed on this key may have opened again already.
            Outcome::Held => self.queue.release(),
            Outcome::Done { .. } => {}
        }
    }

    fn on_status_change(&mut self) {
        self.gathers_until = None;
        let present_views = self.plan.views.present().count();
        if present_views > std::mem::replace(&mut self.present_views, present_views) {
            // An optional resource has come, and any object may have use for it.
            self.queue_all.get_or_insert(Cause::Listed);
        }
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

    /// Whoever was responsible for a key before may have left it half done, so it is due again.
    fn on_gate_change(&mut self) {
        if self.gate.holdings().is_none() && self.gate.is_leader() {
            self.queue_all.get_or_insert(Cause::Listed);
        }
        self.notice_shards();
        self.queue.release();
    }

    fn notice_shards(&mut self) {
        if let Some(holdings) = self.gate.holdings() {
            self.takeovers.notice(holdings, &self.plan.views);
        }
    }

    /// The objects that are still being listed are queued as they come.
    fn on_taken_over(&mut self, shards: &Terms) {
        let Some(holdings) = self.gate.holdings() else {
            return;
        };
        let now = Instant::now();
        for entry in self.plan.views.primary().held() {
            if shards.contains_key(&holdings.shard_of(entry.namespace())) {
                self.queue
                    .add(PackedKey::from(&Key::from(&entry)), Cause::Listed, now);
            }
        }
        self.queue.release();
    }

    fn next_alarm(&self) -> Option<Instant> {
        let alarms = [
            self.queue.next_timer(),
            self.hangs.next_due(),
            self.throttled_until,
            self.gathers_until,
            self.resync_at,
            self.warn_at,
        ];
        alarms.into_iter().flatten().min()
    }

    fn on_alarm(&mut self) {
        let now = Instant::now();
        self.queue.fire_timers(now);
        self.gathers_until.take_if(|until| *until <= now);
        for hang in self.hangs.take_due(now) {
            self.report_hang(&hang);
        }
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
        self.throttled_until = None;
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
        self.echoes.wake_all();
        for entry in self.plan.views.primary().held() {
            if self.gate.concerns(entry.namespace()) {
                self.queue
                    .add(PackedKey::from(&Key::from(&entry)), cause, now);
            }
        }
    }

    fn start_turns(&mut self) {
        while self.has_room()
            && !self.is_throttled()
            && let Some((packed, turn)) = self.queue.start()
        {
            let key = packed.unpack();
            if let Some(pass) = self.pass_for(&key) {
                self.spawn(key, turn, pass);
            } else if self.gate.concerns(&key.namespace) {
                self.queue.finish(packed, Outcome::Held, Instant::now());
            } else {
                // The next holder of its shard starts with every object.
                let forgotten = Outcome::Done {
                    requeue_after: None,
                };
                self.queue.finish(packed, forgotten, Instant::now());
            }
        }
    }

    fn pass_for(&self, key: &Key) -> Option<Pass> {
        let pass = self.gate.pass(&key.namespace)?;
        let is_taken_over = self.gate.holdings().is_none_or(|holdings| {
            self.takeovers
                .is_complete(holdings.shard_of(&key.namespace), pass.tenure.term())
        });
        (is_taken_over && self.plan.views.are_ready_for(key)).then_some(pass)
    }

    /// If so, and a key waits, it also sets the alarm.
    fn is_throttled(&mut self) -> bool {
        let limit = self.plan.rate_limit.as_ref();
        let until = limit.and_then(|limit| limit.empty_until(Instant::now()));
        if self.queue.can_start() {
            self.throttled_until = until;
        }
        until.is_some()
    }

    fn spawn(&mut self, key: Key, turn: Turn, pass: Pass) {
        let now = Instant::now();
        let tenure = pass.tenure.clone();
        let journal = Journal::guarded(move || tenure.lasts());
        self.echoes.begin(&key);
        self.hangs.begin(&key, journal.clone(), now);
        if let Some(limit) = &mut self.plan.rate_limit {
            limit.take(now);
        }
        if let Some(history) = &mut self.history {
            history.begin(&key, turn);
        }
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
            on_error: self.plan.on_error.clone(),
            journal,
            timeout: self.plan.timeout,
            pass,
            metrics: self.metrics.start_reconcile(now - turn.since),
        };
        self.running.spawn(attempt.run().instrument(span));
    }
}
