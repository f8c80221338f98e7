//! How much of a key's recorded usage may belong to writes that are still on their way.
//!
//! Admission adds to `status.used` before an object is stored, and the rise does not name the
//! object. But a write ends within 34 s, so whatever is in flight was charged after any start that
//! is 40 s back. It is then at most the rises seen since that start, less what objects created
//! since then have been seen to use.

use std::{
    collections::{HashMap, VecDeque},
    time::Duration,
};

use tokio::time::Instant;

use crate::quota::Quantity;

pub(in crate::quota) const LONGEST_WRITE: Duration = Duration::from_secs(40);
/// Starts further back than this are not considered, which bounds the memory.
const MEMORY: Duration = Duration::from_secs(90);

/// The recent history of one key that Kubernetes enforces.
#[derive(Debug)]
pub(in crate::quota) struct InFlightCharges {
    recorded: Quantity,
    /// When this ledger was opened.
    opened: Instant,
    /// Whether the key was seen to come into force then, so that nothing was charged before.
    complete: bool,
    rises: VecDeque<(Instant, Quantity)>,
    /// By UID: the earliest that the object can have been created, and what it was charged.
    arrivals: HashMap<String, (Instant, Quantity)>,
}

impl InFlightCharges {
    pub fn open(recorded: Quantity, now: Instant, complete: bool) -> Self {
        Self {
            recorded,
            opened: now,
            complete,
            rises: VecDeque::new(),
            arrivals: HashMap::new(),
        }
    }

    /// Notes the next value of `status.used`. None may be skipped.
    pub fn record(&mut self, recorded: Quantity, now: Instant) {
        if recorded > self.recorded {
            self.rises.push_back((now, recorded - self.recorded));
        }
        self.recorded = recorded;
        if self
            .rises
            .front()
            .is_some_and(|(at, _)| *at + 2 * MEMORY < now)
        {
            self.rises.retain(|(at, _)| *at + MEMORY >= now);
            self.arrivals.retain(|_, (at, _)| *at + MEMORY >= now);
        }
    }

    /// Notes an object as it was first seen.
    pub fn arrive(&mut self, uid: &str, created: Instant, amount: Quantity) {
        // An object from before the key was in force has not been charged.
        if created >= self.opened && amount > Quantity::ZERO {
            self.arrivals.entry(uid.into()).or_insert((created, amount));
        }
    }

    /// The most that can be in flight at `at` if nothing more is charged until then, or `None` while
    /// the watch of the quota has not been unbroken for long enough to tell.
    pub fn in_flight(
        &self,
        at: Instant,
        now: Instant,
        unbroken_since: Instant,
    ) -> Option<Quantity> {
        let known_since = if self.complete {
            unbroken_since
        } else {
            unbroken_since.max(self.opened)
        };
        let earliest = now
            .checked_sub(MEMORY)
            .map_or(known_since, |limit| limit.max(known_since));
        let latest = at
            .checked_sub(LONGEST_WRITE)
            .filter(|latest| *latest >= earliest)?;

        // Moving the start back adds what it passes. It only pays to stop just short of a rise.
        let rises = self
            .rises
            .iter()
            .filter(|(seen, _)| *seen > earliest)
            .map(|(seen, rise)| (*seen, true, *rise));
        let arrivals = self
            .arrivals
            .values()
            .filter(|(created, _)| *created > earliest);
        let mut events: Vec<_> = rises
            .chain(arrivals.map(|(created, amount)| (*created, false, *amount)))
            .collect();
        events.sort_by_key(|&(time, is_rise, _)| std::cmp::Reverse((time, is_rise)));
        let (mut balance, mut least) = (Quantity::ZERO, None::<Quantity>);
        for (time, is_rise, amount) in events {
            if is_rise && time <= latest {
                least = Some(least.map_or(balance, |least| least.min(balance)));
            }
            balance = if is_rise {
                balance + amount
            } else {
                balance - amount
            };
        }
        Some(
            least
                .map_or(balance, |least| least.min(balance))
                .max(Quantity::ZERO),
        )
    }
}

/// The value to record instead, if any. It never drops below what may be in use, and never rises
/// above what is.
pub(in crate::quota) fn correction(
    recorded: Option<Quantity>,
    actual: Quantity,
    in_flight: Option<Quantity>,
) -> Option<Quantity> {
    match recorded {
        Some(recorded) if recorded >= actual => {
            Some(actual + in_flight?).filter(|safe| *safe < recorded)
        }
        _ => Some(actual),
    }
}
