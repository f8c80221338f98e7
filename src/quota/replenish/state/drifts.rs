//! How long each drift of one quota has lasted, and which of them are due.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::history::History;
use crate::quota::{
    census::Balance,
    replenish::in_flight::{LONGEST_WRITE, correction},
    values::{Quantity, is_kubernetes_key},
};

/// A burst of writes ends as a burst, and one look is enough for it.
const SHORTEST_WAIT: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Drifts {
    /// Since when each key has needed a correction.
    since: BTreeMap<String, Instant>,
    /// Since when `status.hard` has differed from `spec.hard`.
    outdated_since: Option<Instant>,
}

/// What one look at a quota goes by.
#[derive(Clone, Copy)]
pub(super) struct Timing<'a> {
    pub history: &'a History,
    pub now: Instant,
    pub grace: Duration,
    /// When the last list of quotas ended. `None` while their watch is broken.
    pub listed: Option<Instant>,
}

/// What has lasted for long enough.
#[derive(Debug, Default)]
pub(in crate::quota::replenish) struct Due {
    /// Keys of Kubernetes' own, each with the most that is in flight.
    pub keys: BTreeMap<String, Option<Quantity>>,
    /// Whether `status.hard` has been out of date for long enough.
    pub hard: bool,
    /// When more can be due without any change of the quota or its objects.
    pub more_at: Option<Instant>,
}

impl Due {
    fn look_again_at(&mut self, at: Instant) {
        self.more_at = Some(self.more_at.map_or(at, |other| other.min(at)));
    }
}

/// How far the drift of one key has come.
enum Stage {
    /// All of it may be in flight, now and after the grace period.
    Explained {
        wait: Duration,
    },
    Waiting {
        since: Instant,
        wait: Duration,
    },
    Due {
        since: Instant,
        in_flight: Option<Quantity>,
    },
}

impl Drifts {
    /// Gives a key the whole grace period again.
    pub fn restart(&mut self, key: &str) {
        self.since.remove(key);
    }

    /// Times the drifts in a fresh count of the history's present version.
    pub fn time(&mut self, balances: &[Balance], timing: Timing<'_>) -> Due {
        let mut due = Due::default();
        let mut drifting_since = BTreeMap::new();
        for balance in balances {
            let key = &balance.key;
            let Ok(actual) = balance.actual else { continue };
            if !balance.drifts() || !is_kubernetes_key(key) {
                continue;
            }
            match self.stage(key, balance.recorded, actual, timing) {
                Stage::Explained { wait } => due.look_again_at(timing.now + wait),
                Stage::Waiting { since, wait } => {
                    drifting_since.insert(key.clone(), since);
                    due.look_again_at(timing.now + wait);
                }
                Stage::Due { since, in_flight } => {
                    drifting_since.insert(key.clone(), since);
                    due.keys.insert(key.clone(), in_flight);
                }
            }
        }
        self.since = drifting_since;
        self.time_hard(timing, &mut due);
        due
    }

    fn stage(
        &self,
        key: &str,
        recorded: Option<Quantity>,
        actual: Quantity,
        timing: Timing<'_>,
    ) -> Stage {
        let Timing { now, grace, .. } = timing;
        // Looking ahead lets the grace period and the wait for writes in flight run side by side.
        let after_grace = timing.in_flight_at(key, now + grace);
        if correction(recorded, actual, after_grace).is_none() {
            return Stage::Explained {
                wait: timing.until_less_in_flight(key, now + grace),
            };
        }
        let since = self.since.get(key).copied().unwrap_or(now);
        if now < since + grace {
            return Stage::Waiting {
                since,
                wait: since + grace - now,
            };
        }

        let in_flight = timing.in_flight_at(key, now);
        let wait = timing.until_less_in_flight(key, now);
        // Leaks come in bursts, and one write is better than one for each.
        let patience_ends = since + 2 * grace;
        if after_grace < in_flight && now < patience_ends {
            return Stage::Waiting {
                since,
                wait: wait.min(patience_ends - now),
            };
        }
        match correction(recorded, actual, in_flight) {
            Some(_) => Stage::Due { since, in_flight },
            None => Stage::Waiting { since, wait },
        }
    }

    fn time_hard(&mut self, timing: Timing<'_>, due: &mut Due) {
        let limits = timing.history.limits().unpack();
        if limits.enforced == limits.hard {
            self.outdated_since = None;
            return;
        }
        let due_at = *self.outdated_since.get_or_insert(timing.now) + timing.grace;
        if timing.now < due_at {
            due.look_again_at(due_at);
        } else {
            due.hard = true;
        }
    }
}

impl Timing<'_> {
    fn in_flight_at(&self, key: &str, at: Instant) -> Option<Quantity> {
        self.history.in_flight(key, at, self.now, self.listed)
    }

    /// How long after `at` less can be in flight. Any news before then brings a look of its own.
    fn until_less_in_flight(&self, key: &str, at: Instant) -> Duration {
        // A watch that is broken now cannot have been unbroken since any earlier time.
        let listed = self.listed.unwrap_or(self.now);
        match self.history.next_drop(key, at, listed) {
            Some(drop) => SHORTEST_WAIT.max(drop - at),
            None => LONGEST_WRITE,
        }
    }
}
