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

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::Hash,
    time::Duration,
};

use tokio::time::Instant;

/// While both kinds of work wait, one turn in this many goes to the backlog.
const BACKLOG_TURN: u64 = 8;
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
    fn is_backlog(self) -> bool {
        matches!(self, Self::Listed | Self::Resync)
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
    /// When the key came to be owed it.
    pub since: Instant,
}

/// All that is known of one key.
#[derive(Default)]
struct Item {
    owed: Option<Turn>,
    /// Its place in the lane of `owed`.
    ticket: Option<u64>,
    running: Option<Turn>,
    /// When it is added again.
    timer: Option<Instant>,
    /// Since its last success.
    failures: u32,
}

/// The keys that can start, each lane in the order of its tickets.
struct Lanes<K> {
    fresh: BTreeMap<u64, K>,
    backlog: BTreeMap<u64, K>,
    last_ticket: u64,
    /// How many keys have been taken.
    turns: u64,
}

impl<K> Lanes<K> {
    /// Puts a key at the end of its lane, and returns its ticket.
    fn push(&mut self, key: K, cause: Cause) -> u64 {
        self.last_ticket += 1;
        if cause.is_backlog() {
            self.backlog.insert(self.last_ticket, key);
        } else {
            self.fresh.insert(self.last_ticket, key);
        }
        self.last_ticket
    }

    fn pop(&mut self) -> Option<K> {
        let is_backlog_turn = (self.turns + 1).is_multiple_of(BACKLOG_TURN);
        let (preferred, other) = if is_backlog_turn {
            (&mut self.backlog, &mut self.fresh)
        } else {
            (&mut self.fresh, &mut self.backlog)
        };
        let (_, key) = preferred.pop_first().or_else(|| other.pop_first())?;
        self.turns += 1;
        Some(key)
    }
}

/// The keys of one worker, which alone holds it. Between calls:
///
/// - A key has an item exactly while it is owed a turn, is running or has a timer.
/// - A key is in a lane, once, exactly while it is owed a turn and is neither running nor held. So
///   no key runs twice at once, and none is lost.
/// - `timers` has exactly the timers of the items, and a running key has none.
/// - `depth` is the number of keys that are owed a turn.
pub(super) struct Queue<K> {
    items: HashMap<K, Item>,
    lanes: Lanes<K>,
    timers: BTreeSet<(Instant, K)>,
    held: BTreeSet<K>,
    backoff: Backoff,
    depth: usize,
    adds: u64,
}

impl<K: Clone + Ord + Hash> Queue<K> {
    pub fn new(backoff: Backoff) -> Self {
        Self {
            items: HashMap::new(),
            lanes: Lanes {
                fresh: BTreeMap::new(),
                backlog: BTreeMap::new(),
                last_ticket: 0,
                turns: 0,
            },
            timers: BTreeSet::new(),
            held: BTreeSet::new(),
            backoff,
            depth: 0,
            adds: 0,
        }
    }

    /// How many keys are owed a turn.
    pub fn depth(&self) -> usize {
        self.depth
    }

    /// How many times a key came to be owed a turn.
    pub fn adds(&self) -> u64 {
        self.adds
    }

    /// Owes a key one more turn, however often it is added before that turn starts.
    pub fn add(&mut self, key: K, cause: Cause, now: Instant) {
        self.owe(key, Turn { cause, since: now });
    }

    /// Starts the next turn. The key gets no other until [`finish`](Self::finish).
    pub fn start(&mut self) -> Option<(K, Turn)> {
        let key = self.lanes.pop()?;
        let item = self.items.get_mut(&key)?;
        let turn = item.owed.take()?;
        item.ticket = None;
        item.running = Some(turn);
        self.depth -= 1;
        // This turn does what the timer was set for.
        if let Some(at) = item.timer.take() {
            self.timers.remove(&(at, key.clone()));
        }
        Some((key, turn))
    }

    /// Ends the turn of a running key.
    pub fn finish(&mut self, key: K, outcome: Outcome, now: Instant) {
        let Some(item) = self.items.get_mut(&key) else {
            return;
        };
        let Some(turn) = item.running.take() else {
            return;
        };
        let delay = match outcome {
            Outcome::Held => {
                self.held.insert(key.clone());
                self.owe(key, turn);
                return;
            }
            Outcome::Done { requeue_after } => {
                item.failures = 0;
                requeue_after
            }
            Outcome::Failed => {
                let delay = self.backoff.delay(item.failures);
                item.failures = item.failures.saturating_add(1);
                Some(delay)
            }
        };
        // A delay that the clock cannot hold never ends.
        item.timer = delay.and_then(|delay| now.checked_add(delay));
        if let Some(at) = item.timer {
            self.timers.insert((at, key.clone()));
        }
        if item.owed.is_some() {
            self.line_up(key);
        } else if item.timer.is_none() {
            self.forget(&key);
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
        self.timers.first().map(|(at, _)| *at)
    }

    /// Adds each key whose retry or requeue is due.
    pub fn fire_timers(&mut self, now: Instant) {
        while self.next_timer().is_some_and(|at| at <= now)
            && let Some((_, key)) = self.timers.pop_first()
            && let Some(item) = self.items.get_mut(&key)
        {
            item.timer = None;
            let cause = if item.failures == 0 {
                Cause::Requeued
            } else {
                Cause::Retried
            };
            self.add(key, cause, now);
        }
    }

    fn owe(&mut self, key: K, turn: Turn) {
        let item = self.items.entry(key.clone()).or_default();
        match &mut item.owed {
            None => {
                item.owed = Some(turn);
                self.depth += 1;
                self.adds += 1;
            }
            // A fresh change takes a key out of the backlog.
            Some(owed) if owed.cause.is_backlog() && !turn.cause.is_backlog() => {
                owed.cause = turn.cause;
                if let Some(ticket) = item.ticket.take() {
                    self.lanes.backlog.remove(&ticket);
                }
            }
            Some(_) => {}
        }
        self.line_up(key);
    }

    /// Gives a key a place in a lane, if it can start and has none.
    fn line_up(&mut self, key: K) {
        if let Some(item) = self.items.get_mut(&key)
            && let Some(turn) = item.owed
            && item.ticket.is_none()
            && item.running.is_none()
            && !self.held.contains(&key)
        {
            item.ticket = Some(self.lanes.push(key, turn.cause));
        }
    }

    fn forget(&mut self, key: &K) {
        self.items.remove(key);
        if self.items.is_empty() {
            self.items.shrink_to(IDLE_CAPACITY);
        }
    }
}

#[cfg(test)]
mod tests;
