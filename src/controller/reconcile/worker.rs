//! The loop of one controller in one cluster: from changes, through the queue, to reconciles.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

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

use crate::controller::{
    Action, Key, Leadership, Runnable, Terminal,
    metrics::controller::{Gauges, Report},
    reconcile::builder::{Plan, Reconcile},
    reconcile::queue::{Cause, Outcome, Queue, Turn},
};
use crate::{
    cache::{State, Status, View},
    connection::writes::{Journal, Write},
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

pub(crate) struct Worker {
    plan: Plan,
    reconcile: Arc<Reconcile>,
    cluster: String,
    leadership: Leadership,
    gauges: Gauges,
    queue: Queue,
    running: JoinSet<(Key, Outcome, Vec<Write>)>,
    /// Keys that have been reconciled and wait for their writes. They take no place in `running`.
    settling: FuturesUnordered<BoxFuture<'static, (Key, Outcome)>>,
    /// The views that cannot be read.
    behind: Vec<(View, Status)>,
    warn_at: Option<Instant>,
    /// Why every object is due, once the primary view can be read.
    sweep: Option<Cause>,
}

impl Worker {
    pub fn new(job: Runnable, cluster: &str, leadership: Leadership, report: Arc<Report>) -> Self {
        let Runnable { plan, reconcile } = job;
        let (gauges, queue) = (
            Gauges::new(report, plan.concurrency),
            Queue::new(plan.backoff),
        );
        let (running, settling, behind) = Default::default();
        Self {
            plan,
            reconcile,
            cluster: cluster.into(),
            leadership,
            gauges,
            queue,
            running,
            settling,
            behind,
            warn_at: None,
            sweep: None,
        }
    }

    /// Runs until `stop`, and then until the reconciles under way have ended. Dropping it cancels them.
    pub async fn run(mut self, stop: CancellationToken) {
        let mut keys =
            stream::select_all(std::mem::take(&mut self.plan.sources)).ready_chunks(BATCH);
        let mut statuses = stream::select_all(
            self.plan
                .views
                .iter()
                .map(|view| view.cache().status_changes()),
        );
        let mut terms = self.leadership.0.subscribe();
        let next_resync = |plan: &Plan| {
            plan.resync
                .and_then(|interval| Instant::now().checked_add(interval))
        };
        let mut resync_at = next_resync(&self.plan);
        self.check_views();
        loop {
            self.dispatch();
            let alarm = [self.queue.next_timer(), resync_at, self.warn_at]
                .into_iter()
                .flatten()
                .min();
            tokio::select! {
                () = stop.cancelled() => break,
                Some(batch) = keys.next() => {
                    if self.may_act() || self.queue.depth < STANDBY_KEYS {
                        batch.into_iter().for_each(|(key, cause)| self.queue.add(key, cause));
                    }
                }
                Some(Ok((key, outcome, writes))) = self.running.join_next() => self.settle(key, outcome, writes),
                Some((key, outcome)) = self.settling.next() => self.finish(key, outcome),
                Some(()) = statuses.next() => self.check_views(),
                Ok(()) = terms.changed() => {
                    self.sweep = self.sweep.or(self.leadership.is_leader().then_some(Cause::Listed));
                    self.queue.release();
                }
                Some(()) = OptionFuture::from(alarm.map(time::sleep_until)) => {
                    self.queue.fire_timers();
                    if resync_at.is_some_and(|at| at <= Instant::now()) {
                        (self.sweep, resync_at) = (Some(Cause::Resync), next_resync(&self.plan));
                    }
                    if self.warn_at.take_if(|at| *at <= Instant::now()).is_some() {
                        tracing::warn!(controller = self.plan.name, cluster = self.cluster, cause = self.waiting_for(), "waiting");
                    }
                }
            }
        }
        while self.running.join_next().await.is_some() {}
    }

    fn may_act(&self) -> bool {
        !self.plan.leader_only || self.leadership.is_leader()
    }

    fn waiting_for(&self) -> Option<String> {
        self.behind
            .first()
            .map(|(view, status)| format!("{} is {status}", view.resource()))
    }

    fn check_views(&mut self) {
        let before = self.waiting_for();
        let statuses = self
            .plan
            .views
            .iter()
            .map(|view| (view.clone(), view.status()));
        self.behind = statuses
            .filter(|(_, status)| !status.state.is_ready())
            .collect();
        self.behind
            .sort_by_key(|(_, status)| std::cmp::Reverse(status.state));
        let now = self.waiting_for();
        if now != before {
            let patience = |status: &Status| {
                if status.state.is_failed() {
                    Duration::ZERO
                } else {
                    SLOW_SYNC
                }
            };
            self.warn_at = self
                .behind
                .first()
                .map(|(_, status)| Instant::now() + patience(status));
            self.gauges.set_waiting(now);
        }
        self.queue.release();
    }

    fn dispatch(&mut self) {
        // Views are asked afresh, as one may have gone stale since its last notice was read.
        let is_paused = |views: &[View]| {
            views
                .iter()
                .map(|view| view.status().state)
                .any(|s| !s.is_ready() && s != State::Forbidden)
        };
        let has_room = |worker: &Self| worker.running.len() < worker.plan.concurrency;
        if (self.sweep.is_some() || (self.queue.depth > 0 && has_room(self)))
            && self.may_act()
            && !is_paused(&self.plan.views)
        {
            if let Some(cause) = self.sweep.take() {
                self.plan.views[0]
                    .held()
                    .iter()
                    .for_each(|entry| self.queue.add(Key::from(entry), cause));
            }
            while let Some((key, turn)) = has_room(self).then(|| self.queue.start()).flatten() {
                if self
                    .plan
                    .views
                    .iter()
                    .all(|view| is_ready_for(view, &self.plan.views[0], &key))
                {
                    self.spawn(key, turn);
                } else {
                    self.queue.finish(key, Outcome::Held);
                }
            }
        }
        self.gauges.set_queue(self.queue.depth, self.queue.adds);
    }

    fn spawn(&mut self, key: Key, turn: Turn) {
        let (reconcile, limit) = (
            self.reconcile.clone(),
            self.plan.timeout.unwrap_or(Duration::MAX),
        );
        let leadership = self.plan.leader_only.then(|| self.leadership.clone());
        let (name, cluster, cause) = (&self.plan.name, &self.cluster, turn.cause);
        let span = tracing::info_span!(
            "reconcile",
            controller = name,
            cluster,
            key = key.to_string(),
            ?cause
        );
        let timer = self.gauges.start(turn.since.elapsed());
        let task = async move {
            let journal = Journal::default();
            let work = AssertUnwindSafe(async { journal.recording(reconcile(key.clone())).await })
                .catch_unwind();
            let work = time::timeout(limit, work);
            let ended = match leadership {
                Some(leadership) => leadership.while_leading(work).await,
                None => Some(work.await),
            };
            let report = timer.report();
            let outcome = match ended {
                None => Outcome::Held,
                Some(Ok(Ok(Ok(Action { requeue_after })))) => {
                    if requeue_after.is_some() {
                        &report.requeue_after
                    } else {
                        &report.success
                    }
                    .inc();
                    Outcome::Done { requeue_after }
                }
                Some(Ok(Ok(Err(error)))) if Terminal::is_behind(&*error) => {
                    report.fail(Some(&report.terminal_errors), &error.to_string());
                    Outcome::Done {
                        requeue_after: None,
                    }
                }
                Some(Ok(Ok(Err(error)))) => report.fail(None, &error.to_string()),
                Some(Ok(Err(_))) => report.fail(Some(&report.panics), "it panicked"),
                Some(Err(_)) => report.fail(Some(&report.timeouts), "it timed out"),
            };
            (key, outcome, journal.take())
        };
        self.running.spawn(task.instrument(span));
    }

    fn settle(&mut self, key: Key, outcome: Outcome, writes: Vec<Write>) {
        if writes.is_empty() {
            return self.finish(key, outcome);
        }
        let views = self.plan.views.clone();
        let shown = async move {
            for (write, view) in writes
                .iter()
                .flat_map(|write| views.iter().map(move |view| (write, view)))
                .collect::<Vec<_>>()
            {
                view.cache().shown(write).await;
            }
        };
        self.settling.push(
            time::timeout(OWN_WRITES_LIMIT, shown)
                .map(move |_| (key, outcome))
                .boxed(),
        );
    }

    fn finish(&mut self, key: Key, outcome: Outcome) {
        self.gauges.count_retry(outcome == Outcome::Failed);
        self.queue.finish(key, outcome);
        // A key that lost its term may finish after the next term has begun.
        if outcome == Outcome::Held {
            self.queue.release();
        }
    }
}

fn is_ready_for(view: &View, primary: &View, key: &Key) -> bool {
    match view.status_in(&key.namespace) {
        _ if key.namespace.is_empty() => view.status().state.is_ready(),
        Some(status) => status.state.is_ready(),
        None => {
            // Views with the same glob or selector each take up a new namespace in their own time.
            let asked = view.asked_namespaces();
            let is_coming = asked.needs_namespace_list() && asked == primary.asked_namespaces();
            view.status().state.is_ready()
                && !(is_coming && primary.status_in(&key.namespace).is_some())
        }
    }
}
