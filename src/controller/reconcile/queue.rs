//! The work queue, as a state machine with no tasks of its own.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use tokio::time::Instant;

use crate::controller::Key;

/// While both kinds of work wait, one turn in this many goes to the backlog.
const BACKLOG_TURN: u64 = 8;

/// Why a key is reconciled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cause {
    /// The object came with a list, or this replica has just become the leader.
    Listed,
    Resync,
    Changed,
    Related,
    Triggered,
    Requeued,
    Retried,
}

impl Cause {
    fn is_backlog(self) -> bool {
        matches!(self, Self::Listed | Self::Resync)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    Done {
        requeue_after: Option<Duration>,
    },
    Failed,
    /// Not reconciled, through no fault of the key: it waits for [`Queue::release`].
    Held,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Backoff {
    pub min: Duration,
    pub max: Duration,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Turn {
    pub cause: Cause,
    pub since: Instant,
}

#[derive(Default)]
struct Item {
    /// The turn that it is owed.
    owed: Option<Turn>,
    /// Its place in a lane. A running or held key has none.
    ticket: Option<u64>,
    running: Option<Turn>,
    timer: Option<Instant>,
    failures: u32,
}

pub(crate) struct Queue {
    items: HashMap<Key, Item>,
    /// Fresh changes and the backlog, each by ticket.
    lanes: [BTreeMap<u64, Key>; 2],
    timers: BTreeSet<(Instant, Key)>,
    held: BTreeSet<Key>,
    backoff: Backoff,
    tickets: u64,
    turns: u64,
    /// How many keys are owed a turn.
    pub depth: usize,
    /// How many times a key came to be owed one.
    pub adds: u64,
}

impl Queue {
    pub fn new(backoff: Backoff) -> Self {
        let (items, lanes, timers, held) = Default::default();
        Self {
            items,
            lanes,
            timers,
            held,
            backoff,
            tickets: 0,
            turns: 0,
            depth: 0,
            adds: 0,
        }
    }

    /// Owes a key one more turn, however often it is added before that turn starts.
    pub fn add(&mut self, key: Key, cause: Cause) {
        self.owe(
            key,
            Turn {
                cause,
                since: Instant::now(),
            },
        );
    }

    fn owe(&mut self, key: Key, turn: Turn) {
        let item = self.items.entry(key.clone()).or_default();
        match &mut item.owed {
            Some(owed) if owed.cause.is_backlog() && !turn.cause.is_backlog() => {
                owed.cause = turn.cause;
                item.ticket
                    .take()
                    .map(|ticket| self.lanes[1].remove(&ticket));
            }
            Some(_) => {}
            None => {
                (item.owed, self.depth, self.adds) = (Some(turn), self.depth + 1, self.adds + 1)
            }
        }
        self.line_up(key);
    }

    fn line_up(&mut self, key: Key) {
        let Some(item) = self
            .items
            .get_mut(&key)
            .filter(|_| !self.held.contains(&key))
        else {
            return;
        };
        match item {
            Item {
                owed: Some(turn),
                ticket: ticket @ None,
                running: None,
                ..
            } => {
                self.tickets += 1;
                *ticket = Some(self.tickets);
                self.lanes[usize::from(turn.cause.is_backlog())].insert(self.tickets, key);
            }
            Item {
                owed: None,
                running: None,
                timer: None,
                ..
            } => drop(self.items.remove(&key)),
            _ => {}
        }
        if self.items.is_empty() {
            self.items.shrink_to(64);
        }
    }

    /// Starts the next turn. The key gets no other until [`finish`](Self::finish).
    pub fn start(&mut self) -> Option<(Key, Turn)> {
        let first = usize::from((self.turns + 1).is_multiple_of(BACKLOG_TURN));
        let (_, key) = self.lanes[first]
            .pop_first()
            .or_else(|| self.lanes[1 - first].pop_first())?;
        let item = self.items.get_mut(&key)?;
        let turn = item.owed.take()?;
        (item.ticket, item.running) = (None, Some(turn));
        (self.turns, self.depth) = (self.turns + 1, self.depth - 1);
        if let Some(at) = item.timer.take() {
            self.timers.remove(&(at, key.clone()));
        }
        Some((key, turn))
    }

    pub fn finish(&mut self, key: Key, outcome: Outcome) {
        let Some(item) = self.items.get_mut(&key) else {
            return;
        };
        let Some(turn) = item.running.take() else {
            return;
        };
        let delay = match outcome {
            Outcome::Held => {
                self.held.insert(key.clone());
                return self.owe(key, turn);
            }
            Outcome::Done { requeue_after } => {
                item.failures = 0;
                requeue_after
            }
            Outcome::Failed => {
                item.failures = item.failures.saturating_add(1);
                Some(
                    self.backoff
                        .min
                        .saturating_mul(1 << (item.failures - 1).min(31))
                        .min(self.backoff.max),
                )
            }
        };
        item.timer = delay.and_then(|delay| Instant::now().checked_add(delay));
        self.timers.extend(item.timer.map(|at| (at, key.clone())));
        self.line_up(key);
    }

    /// Lets the held keys try again.
    pub fn release(&mut self) {
        std::mem::take(&mut self.held)
            .into_iter()
            .for_each(|key| self.line_up(key));
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(at, _)| *at)
    }

    pub fn fire_timers(&mut self) {
        let now = Instant::now();
        while let Some((_, key)) = self
            .next_timer()
            .filter(|at| *at <= now)
            .and_then(|_| self.timers.pop_first())
        {
            let Some(item) = self.items.get_mut(&key) else {
                continue;
            };
            item.timer = None;
            let cause = if item.failures > 0 {
                Cause::Retried
            } else {
                Cause::Requeued
            };
            self.add(key, cause);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::prelude::*;

    use super::*;

    const DONE: Outcome = Outcome::Done {
        requeue_after: None,
    };

    fn queue() -> Queue {
        Queue::new(Backoff {
            min: Duration::from_millis(5),
            max: Duration::from_millis(30),
        })
    }

    fn key(number: u32) -> Key {
        Key::new("", number.to_string())
    }

    #[tokio::test(start_paused = true)]
    async fn backoff_doubles_to_its_cap_ignores_holds_and_resets_on_success() {
        let mut queue = queue();
        let mut delay_after = |outcome| {
            queue.release();
            queue.add(key(0), Cause::Changed);
            queue.start().unwrap();
            queue.finish(key(0), outcome);
            queue
                .next_timer()
                .map(|at| (at - Instant::now()).as_millis())
        };
        let [failed, held] = [Outcome::Failed, Outcome::Held];
        let delays = [
            failed, failed, held, held, failed, failed, failed, DONE, failed,
        ]
        .map(&mut delay_after);
        assert_eq!(
            delays,
            [
                Some(5),
                Some(10),
                None,
                None,
                Some(20),
                Some(30),
                Some(30),
                None,
                Some(5)
            ]
        );
        assert_eq!(
            delay_after(Outcome::Done {
                requeue_after: Some(Duration::MAX)
            }),
            None
        );
    }

    #[tokio::test(start_paused = true)]
    async fn fresh_changes_go_first_and_the_backlog_still_drains() {
        let mut queue = queue();
        (0..10).for_each(|number| queue.add(key(number), Cause::Listed));
        let mut order = Vec::new();
        for _ in 0..9 * BACKLOG_TURN {
            queue.add(key(9), Cause::Changed);
            let (started, _) = queue.start().unwrap();
            queue.finish(started.clone(), DONE);
            order.push(started);
        }
        assert_eq!(order[0], key(9));
        order.retain(|started| *started != key(9));
        assert_eq!(order, (0..9).map(key).collect::<Vec<_>>());
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn no_key_runs_twice_at_once_none_is_lost_and_none_runs_unasked(steps in prop::collection::vec((0..9u8, 0..4u32), 0..200)) {
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap().block_on(async {
                let (mut queue, mut running, mut owed) = (queue(), HashSet::new(), HashSet::new());
                let drain = (0..40).flat_map(|turn| [(7, 0), (8, 0), (2, 0), (3, turn % 4)]);
                for (step, number) in steps.into_iter().chain(drain) {
                    let key = key(number);
                    match step {
                        0 | 1 => {
                            owed.insert(key.clone());
                            queue.add(key, [Cause::Changed, Cause::Listed][usize::from(step)]);
                        }
                        2 => if let Some((started, _)) = queue.start() {
                            assert!(owed.remove(&started) && running.insert(started));
                        },
                        3..=6 if running.remove(&key) => {
                            let later = Outcome::Done { requeue_after: Some(Duration::from_millis(20)) };
                            owed.extend((step > 3).then(|| key.clone()));
                            queue.finish(key, [DONE, Outcome::Failed, Outcome::Held, later][usize::from(step - 3)]);
                        }
                        7 => queue.release(),
                        8 => {
                            tokio::time::advance(Duration::from_millis(7)).await;
                            queue.fire_timers();
                        }
                        _ => {}
                    }
                    assert_eq!(queue.depth, queue.items.values().filter(|item| item.owed.is_some()).count());
                }
                assert!(owed.is_empty() && queue.items.is_empty() && queue.timers.is_empty());
            });
        }
    }
}
