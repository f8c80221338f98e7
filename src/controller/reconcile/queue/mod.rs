//! The work queue, as a state machine with no task, no clock and no I/O of its own.
//!
//! ```text
//!        add           start            finish
//! idle ──────▶ owed ──────────▶ running ───────▶ idle, with a timer after a failure or a requeue
//!               ▲                  │
//!               └─ release ─ held ◀┘ finish(Held)
//! ```
//!
//! kube's scheduler orders keys by time alone. This one also puts fresh changes before a backlog,
//! and holds single keys back.

mod lanes;
mod rate_limit;
#[cfg(test)]
mod tests;
mod timers;

use std::{
    collections::{BTreeSet, HashMap},
    hash::Hash,
    time::Duration,
};

use tokio::time::Instant;

pub use self::lanes::Priority;
pub(super) use self::rate_limit::RateLimit;
use self::{
    lanes::{Lanes, Ticket},
    timers::Timers,
};

/// A key that never stops changing gets its turn after this many times the debounce.
const MAX_DEBOUNCES: u32 = 10;
/// An empty queue keeps room for this many keys, and frees what a burst made it take.
const IDLE_CAPACITY: usize = 64;

/// Why a key is reconciled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    /// The object came with a list, or this replica has just become the leader.
    Listed,
    /// The resync interval has passed.
    Resync,
    /// The object itself changed.
    Changed,
    /// An object that maps to it changed.
    Related,
    /// A stream of the author's named it.
    Triggered,
    /// Its last reconcile asked for another.
    Requeued,
    /// Its last reconcile failed.
    Retried,
}

impl Cause {
    pub fn priority(self) -> Priority {
        match self {
            Self::Listed | Self::Resync => Priority::Low,
            _ => Priority::Normal,
        }
    }

    fn is_change(self) -> bool {
        matches!(self, Self::Changed | Self::Related | Self::Triggered)
    }
}

/// How a turn ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    /// It needs no retry, and its backoff starts over.
    Done { requeue_after: Option<Duration> },
    /// It is retried after its backoff.
    Failed,
    /// Not reconciled, through no fault of the key: it waits for [`Queue::release`].
    Held,
}

/// The wait after a failure: `min`, doubled for each further failure, up to `max`.
///
/// A backoff of the `backon` crate is an iterator, of which each key would need its own. This is a
/// function of a count.
#[derive(Debug, Clone, Copy)]
pub(super) struct Backoff {
    pub min: Duration,
    pub max: Duration,
}

impl Backoff {
    fn delay(self, earlier_failures: u32) -> Duration {
        let factor = 2_u32.saturating_pow(earlier_failures);
        self.min.saturating_mul(factor).min(self.max)
    }
}

/// One reconcile that a key is owed, or is having.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Turn {
    pub cause: Cause,
    pub priority: Priority,
    /// When the key came to be owed it.
    pub since: Instant,
}

/// After a list there is one for each object, so it is kept small.
struct Owed {
    turn: Turn,
    /// Its place in the lane of the turn's priority.
    ticket: Option<Ticket>,
}

/// The keys of one worker, which alone holds it. Between calls:
///
/// - A key is in a lane, once, exactly while it is owed a turn and is not running, held or
///   settling. So no key runs twice at once, and none is lost.
/// - A key that is held or settling is owed a turn.
/// - A running key has no timer in `retries`.
pub(super) struct Queue<K> {
    owed: HashMap<K, Owed>,
    lanes: Lanes<K>,
    running: HashMap<K, Turn>,
    held: BTreeSet<K>,
    /// When a key's changes count as having stopped.
    settling: Timers<K>,
    /// When a key is added again, after a failure or for a requeue.
    retries: Timers<K>,
    /// Since each key's last success.
    failures: HashMap<K, u32>,
    backoff: Backoff,
    debounce: Duration,
    adds: u64,
}

impl<K: Clone + Ord + Hash> Queue<K> {
    pub fn new(backoff: Backoff, debounce: Duration) -> Self {
        Self {
            owed: HashMap::new(),
            lanes: Lanes::new(),
            running: HashMap::new(),
            held: BTreeSet::new(),
            settling: Timers::new(),
            retries: Timers::new(),
            failures: HashMap::new(),
            backoff,
            debounce,
            adds: 0,
        }
    }

    /// How many keys are owed a turn.
    pub fn depth(&self) -> usize {
        self.owed.len()
    }

    /// Whether [`start`](Self::start) would give a key.
    pub fn can_start(&self) -> bool {
        self.lanes.len() > 0
    }

    /// How many times a key came to be owed a turn.
    pub fn adds(&self) -> u64 {
        self.adds
    }

    /// Owes a key one more turn, however often it is added before that turn starts.
    pub fn add(&mut self, key: K, cause: Cause, now: Instant) {
        self.add_with(key, cause, cause.priority(), now);
    }

    /// The turn gets the highest priority that the key is added with.
    pub fn add_with(&mut self, key: K, cause: Cause, priority: Priority, now: Instant) {
        let since = now;
        if cause.is_change() && !self.debounce.is_zero() {
            self.let_settle(&key, now);
        }
        self.owe(
            key,
            Turn {
                cause,
                priority,
                since,
            },
        );
    }

    /// Starts the next turn. The key gets no other until [`finish`](Self::finish).
    pub fn start(&mut self) -> Option<(K, Turn)> {
        let key = self.lanes.pop()?;
        let turn = self.owed.remove(&key)?.turn;
        if self.owed.is_empty() {
            self.owed.shrink_to(IDLE_CAPACITY);
        }
        // This turn does what the timer was set for.
        self.retries.cancel(&key);
        self.running.insert(key.clone(), turn);
        Some((key, turn))
    }

    /// Ends the turn of a running key.
    pub fn finish(&mut self, key: K, outcome: Outcome, now: Instant) {
        let Some(turn) = self.running.remove(&key) else {
            return;
        };
        let delay = match outcome {
            Outcome::Held => {
                self.held.insert(key.clone());
                self.owe(key, turn);
                return;
            }
            Outcome::Done { requeue_after } => {
                self.failures.remove(&key);
                requeue_after
            }
            Outcome::Failed => {
                let failures = self.failures.entry(key.clone()).or_default();
                let delay = self.backoff.delay(*failures);
                *failures = failures.saturating_add(1);
                Some(delay)
            }
        };
        // A delay that the clock cannot hold never ends.
        if let Some(at) = delay.and_then(|delay| now.checked_add(delay)) {
            self.retries.set(key.clone(), at);
        }
        self.line_up(key);
    }

    /// Takes back the turn that a running key has come to be owed.
    pub fn withdraw(&mut self, key: &K) {
        if self.running.contains_key(key) {
            self.owed.remove(key);
            self.settling.cancel(key);
        }
    }

    /// When a key is added again, after a failure or for a requeue.
    pub fn retry_at(&self, key: &K) -> Option<Instant> {
        self.retries.of(key)
    }

    /// How often a key has failed since its last success.
    pub fn failures_of(&self, key: &K) -> u32 {
        self.failures.get(key).copied().unwrap_or(0)
    }

    /// The keys whose last turn has failed.
    pub fn failing(&self) -> impl ExactSizeIterator<Item = &K> {
        self.failures.keys()
    }

    /// In one word, where a key stands.
    pub fn state_of(&self, key: &K) -> &'static str {
        if self.running.contains_key(key) {
            "Running"
        } else if self.held.contains(key) {
            "Held"
        } else if self.settling.of(key).is_some() {
            "Debouncing"
        } else if self.owed.contains_key(key) {
            "Queued"
        } else if self.retries.of(key).is_some() {
            "Scheduled"
        } else {
            "Idle"
        }
    }

    /// Lets the held keys try again.
    pub fn release(&mut self) {
        for key in std::mem::take(&mut self.held) {
            self.line_up(key);
        }
    }

    /// When [`fire_timers`](Self::fire_timers) next has something to do.
    pub fn next_timer(&self) -> Option<Instant> {
        let timers = [self.retries.next(), self.settling.next()];
        timers.into_iter().flatten().min()
    }

    /// Adds each key whose retry or requeue is due, and lines up those that have settled.
    pub fn fire_timers(&mut self, now: Instant) {
        while let Some(key) = self.retries.pop_due(now) {
            let cause = if self.failures.contains_key(&key) {
                Cause::Retried
            } else {
                Cause::Requeued
            };
            self.add(key, cause, now);
        }
        while let Some(key) = self.settling.pop_due(now) {
            self.line_up(key);
        }
    }

    /// Keeps a key out of the lanes until its changes have stopped. One that has a place keeps it.
    fn let_settle(&mut self, key: &K, now: Instant) {
        let since = match self.owed.get(key) {
            Some(owed) if owed.ticket.is_some() => return,
            Some(owed) => owed.turn.since,
            None => now,
        };
        let longest = self.debounce.saturating_mul(MAX_DEBOUNCES);
        let wait = self.debounce.min(longest.saturating_sub(now - since));
        if let Some(at) = now.checked_add(wait) {
            self.settling.set(key.clone(), at);
        }
    }

    fn owe(&mut self, key: K, turn: Turn) {
        let owed = self.owed.entry(key.clone()).or_insert_with(|| {
            self.adds += 1;
            Owed { turn, ticket: None }
        });
        if turn.priority > owed.turn.priority {
            if let Some(ticket) = owed.ticket.take() {
                self.lanes.remove(ticket, owed.turn.priority);
            }
            owed.turn.cause = turn.cause;
            owed.turn.priority = turn.priority;
        }
        self.line_up(key);
    }

    /// Gives a key a place in a lane, if it can start and has none.
    fn line_up(&mut self, key: K) {
        if let Some(owed) = self.owed.get_mut(&key)
            && owed.ticket.is_none()
            && !self.running.contains_key(&key)
            && !self.held.contains(&key)
            && self.settling.of(&key).is_none()
        {
            owed.ticket = Some(self.lanes.push(key, owed.turn.priority));
        }
    }
}
