//! How much of a key's recorded usage may belong to writes that are still on their way.
//!
//! Admission adds to `status.used` before an object is stored, and the rise does not name the
//! object. But a write ends within 34 s, so whatever is in flight was charged after any start that
//! is 40 s back. It is then at most the rises seen since that start, less what objects created
//! since then have been seen to use.
//!
//! Say `pods` rose by one 50 s, 20 s and 5 s ago, and one pod has been created in the last 40 s.
//! Then at most one is in flight, and the first rise has either landed or leaked.
//!
//! Every error is on the safe side: a rise is seen later than it happened, an object is dated
//! earlier than it was created, and one that has not been seen yet earns no credit.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use tokio::time::Instant;

use crate::quota::values::Quantity;

/// A write ends within 34 s of its start, and the rest is a margin.
pub(super) const LONGEST_WRITE: Duration = Duration::from_secs(40);
/// Starts further back than this are not considered, which bounds the memory.
const MEMORY: Duration = Duration::from_secs(90);

/// Rises this close together are kept as one, and so are arrivals. That bounds the cost of a look
/// however busy a namespace is.
const SLOT: Duration = Duration::from_millis(100);

/// The recent history of one key that Kubernetes enforces.
#[derive(Debug)]
pub(super) struct InFlightCharges {
    /// The last value of `status.used`.
    recorded: Quantity,
    opened: Instant,
    opening: Opening,
    /// `None` until something happens, which for many keys is never.
    trail: Option<Box<Trail>>,
}

#[derive(Debug, Default)]
struct Trail {
    /// The sum of all rises since the history was opened.
    risen: Quantity,
    /// By slot, dated when the last of them was seen.
    rises: BTreeMap<u128, Dated>,
    /// By slot: what objects were charged, dated the earliest that one can have been created.
    arrivals: BTreeMap<u128, Dated>,
    /// The objects in `arrivals`, by UID, with their dates.
    arrived: HashMap<String, Instant>,
}

/// How the history of a key begins.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Opening {
    /// The key was seen to come into force, so nothing was charged to it before.
    CameIntoForce,
    /// It was in force already, with charges that nobody has seen.
    FoundInForce,
}

#[derive(Debug, Clone, Copy)]
struct Dated {
    at: Instant,
    amount: Quantity,
}

impl Dated {
    fn empty(at: Instant) -> Self {
        Self {
            at,
            amount: Quantity::ZERO,
        }
    }
}

/// Of two at the same instant the rise counts as the later, so that no start takes in the credit
/// for an object and leaves out its charge.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Arrival,
    Rise,
}

impl Trail {
    fn rise(&mut self, slot: u128, now: Instant, amount: Quantity) {
        let rise = self.rises.entry(slot).or_insert(Dated::empty(now));
        rise.at = rise.at.max(now);
        rise.amount += amount;
        self.risen += amount;
    }

    fn arrive(&mut self, slot: u128, uid: &str, created: Instant, amount: Quantity) {
        if self.arrived.contains_key(uid) {
            return;
        }
        self.arrived.insert(uid.into(), created);
        let arrival = self.arrivals.entry(slot).or_insert(Dated::empty(created));
        arrival.at = arrival.at.min(created);
        arrival.amount += amount;
    }

    /// Waiting until there is much to forget keeps this from going through everything each time.
    fn forget_the_old(&mut self, now: Instant) {
        let oldest = self.rises.values().next();
        if oldest.is_some_and(|oldest| oldest.at + 2 * MEMORY < now) {
            let is_recent = |at: Instant| at + MEMORY >= now;
            self.rises.retain(|_, rise| is_recent(rise.at));
            self.arrivals.retain(|_, arrival| is_recent(arrival.at));
            self.arrived.retain(|_, created| is_recent(*created));
        }
    }
}

impl InFlightCharges {
    pub fn open(recorded: Quantity, now: Instant, opening: Opening) -> Self {
        Self {
            recorded,
            opened: now,
            opening,
            trail: None,
        }
    }

    /// Notes the next value of `status.used`. None may be skipped.
    pub fn record(&mut self, recorded: Quantity, now: Instant) {
        let before = std::mem::replace(&mut self.recorded, recorded);
        if recorded > before {
            let slot = self.slot(now);
            let trail = self.trail.get_or_insert_default();
            trail.rise(slot, now, recorded - before);
        }
        // An amount that has saturated hides rises, so the history begins anew.
        let risen = self.trail.as_ref().map(|trail| trail.risen);
        let amounts = [before, recorded, risen.unwrap_or_default()];
        if amounts.iter().any(|amount| amount.is_saturated()) {
            *self = Self::open(recorded, now, Opening::FoundInForce);
        }
        if let Some(trail) = &mut self.trail {
            trail.forget_the_old(now);
        }
    }

    /// Notes an object as it was first seen.
    pub fn arrive(&mut self, uid: &str, created: Instant, amount: Quantity) {
        // An object from before the key was in force has not been charged.
        if created < self.opened || amount <= Quantity::ZERO {
            return;
        }
        // Its rise is not in the history, so it would pay for those of others.
        if amount.is_saturated() {
            return;
        }
        let slot = self.slot(created);
        let trail = self.trail.get_or_insert_default();
        trail.arrive(slot, uid, created, amount);
    }

    /// The most that can be in flight at `at` if nothing more is charged until then, or `None` while
    /// the watch of the quota has not been unbroken for long enough to tell.
    pub fn in_flight(
        &self,
        at: Instant,
        now: Instant,
        unbroken_since: Instant,
    ) -> Option<Quantity> {
        // Any start from `earliest` to `latest` gives a bound, and the least of them is the best.
        let mut earliest = self.known_since(unbroken_since);
        if let Some(remembered_since) = now.checked_sub(MEMORY) {
            earliest = earliest.max(remembered_since);
        }
        let latest = at.checked_sub(LONGEST_WRITE)?;
        if latest < earliest {
            return None;
        }

        // Moving the start back adds what it passes. It only pays to stop just short of a rise.
        let mut bounds = Vec::new();
        let mut balance = Quantity::ZERO;
        for (event, dated) in self.newest_first(earliest) {
            match event {
                Event::Arrival => balance = balance - dated.amount,
                Event::Rise => {
                    if dated.at <= latest {
                        bounds.push(balance);
                    }
                    balance += dated.amount;
                }
            }
        }
        let least = bounds.into_iter().fold(balance, Quantity::min);
        Some(least.max(Quantity::ZERO))
    }

    /// The first time after `at` for which [`in_flight`](Self::in_flight) can give less than for
    /// `at` without any news: when the history gets long enough, or a rise too old to be in flight.
    pub fn next_drop(&self, at: Instant, unbroken_since: Instant) -> Option<Instant> {
        let rises = self.rises().map(|rise| rise.at);
        rises
            .chain([self.known_since(unbroken_since)])
            .map(|start| start + LONGEST_WRITE)
            .filter(|end| *end > at)
            .min()
    }

    fn slot(&self, at: Instant) -> u128 {
        (at - self.opened).as_millis() / SLOT.as_millis()
    }

    /// Since when every rise has been seen.
    fn known_since(&self, unbroken_since: Instant) -> Instant {
        match self.opening {
            Opening::CameIntoForce => unbroken_since,
            Opening::FoundInForce => unbroken_since.max(self.opened),
        }
    }

    fn rises(&self) -> impl DoubleEndedIterator<Item = &Dated> {
        self.trail.iter().flat_map(|trail| trail.rises.values())
    }

    fn arrivals(&self) -> impl DoubleEndedIterator<Item = &Dated> {
        self.trail.iter().flat_map(|trail| trail.arrivals.values())
    }

    fn newest_first(&self, after: Instant) -> Vec<(Event, Dated)> {
        let rises = self.rises().rev().map(|rise| (Event::Rise, *rise));
        let arrivals = self.arrivals().rev();
        let arrivals = arrivals.map(|arrival| (Event::Arrival, *arrival));
        let mut events: Vec<_> = rises
            .chain(arrivals)
            .filter(|(_, dated)| dated.at > after)
            .collect();
        // Both halves are in order already, so this only merges them.
        events.sort_by_key(|(event, dated)| Reverse((dated.at, *event)));
        events
    }
}

/// The value to record instead, if any. It never drops below what may be in use, and never rises
/// above what is. Without a bound on what is in flight, nothing is lowered.
pub(super) fn correction(
    recorded: Option<Quantity>,
    actual: Quantity,
    in_flight: Option<Quantity>,
) -> Option<Quantity> {
    match recorded {
        Some(recorded) if recorded >= actual => {
            let lowest_safe = actual + in_flight?;
            if lowest_safe < recorded {
                Some(lowest_safe)
            } else {
                None
            }
        }
        _ => Some(actual),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The charges of one key, with times in seconds.
    struct History {
        origin: Instant,
        charges: InFlightCharges,
    }

    impl History {
        fn opened(second: u64, opening: Opening) -> Self {
            let origin = Instant::now() + Duration::from_secs(1000);
            let opened = origin + Duration::from_secs(second);
            Self {
                origin,
                charges: InFlightCharges::open(5.into(), opened, opening),
            }
        }

        /// Opened at 0 with 5 recorded.
        fn new() -> Self {
            Self::opened(0, Opening::FoundInForce)
        }

        fn at(&self, second: u64) -> Instant {
            self.origin + Duration::from_secs(second)
        }

        fn recorded(mut self, second: u64, used: i64) -> Self {
            self.charges.record(used.into(), self.at(second));
            self
        }

        fn created(mut self, second: u64, uid: &str, amount: i64) -> Self {
            self.charges.arrive(uid, self.at(second), amount.into());
            self
        }

        fn unbroken_since(&self, since: u64, second: u64) -> Option<i64> {
            let now = self.at(second);
            let amount = self.charges.in_flight(now, now, self.at(since))?;
            Some(amount.to_f64() as i64)
        }

        fn in_flight(&self, second: u64) -> Option<i64> {
            self.unbroken_since(0, second)
        }
    }

    #[test]
    fn nothing_can_be_told_until_40_s_after_the_opening() {
        let history = History::opened(10, Opening::FoundInForce);
        assert_eq!(
            [49, 50, 51].map(|now| history.in_flight(now)),
            [None, Some(0), Some(0)]
        );
    }

    #[test]
    fn nothing_can_be_told_until_40_s_after_a_break_of_the_watch() {
        for opening in [Opening::FoundInForce, Opening::CameIntoForce] {
            let history = History::opened(0, opening);
            assert_eq!(
                [59, 60].map(|now| history.unbroken_since(20, now)),
                [None, Some(0)]
            );
        }
    }

    #[test]
    fn a_key_that_was_seen_to_come_into_force_needs_no_wait() {
        assert_eq!(
            History::opened(50, Opening::CameIntoForce).in_flight(50),
            Some(0)
        );
    }

    #[test]
    fn a_rise_is_in_flight_for_40_s() {
        let history = History::new().recorded(50, 7).recorded(60, 10);
        assert_eq!(
            [89, 90, 99, 100].map(|now| history.in_flight(now)),
            [5, 3, 3, 0].map(Some)
        );
    }

    #[test]
    fn a_fall_takes_nothing_off_what_is_in_flight() {
        let history = History::new()
            .recorded(50, 7)
            .recorded(51, 1)
            .recorded(52, 2);
        assert_eq!(history.in_flight(60), Some(3));
    }

    #[test]
    fn nothing_can_be_told_for_40_s_after_a_rise_that_is_too_large_to_count() {
        let huge: Quantity = "1e29".parse().unwrap();
        for values in [
            [huge + huge, huge + huge, huge + huge],
            [Quantity::ZERO, huge + huge, Quantity::ZERO],
            [huge, Quantity::ZERO, huge],
        ] {
            let mut history = History::new();
            for (second, value) in [10, 50, 60].into_iter().zip(values) {
                history.charges.record(value, history.at(second));
            }
            assert_eq!([99, 100].map(|now| history.in_flight(now)), [None, Some(0)]);
        }
    }

    #[test]
    fn an_object_that_is_too_large_to_count_earns_no_credit() {
        let huge: Quantity = "1e29".parse().unwrap();
        let mut history = History::new().recorded(50, 7);
        history.charges.arrive("a", history.at(49), huge + huge);
        assert_eq!(history.in_flight(60), Some(2));
    }

    #[test]
    fn a_value_that_stays_is_no_rise() {
        assert!(History::new().recorded(50, 5).charges.trail.is_none());
    }

    #[test]
    fn an_object_that_has_arrived_is_no_longer_in_flight() {
        let history = History::new().recorded(50, 10).created(49, "a", 2);
        assert_eq!(history.in_flight(60), Some(3));
    }

    #[test]
    fn an_object_earns_credit_only_for_its_first_usage() {
        let history = History::new()
            .recorded(50, 10)
            .created(49, "a", 2)
            .created(49, "a", 4);
        assert_eq!(history.in_flight(60), Some(3));
    }

    #[test]
    fn an_object_from_before_the_opening_earns_no_credit() {
        let history = || History::opened(50, Opening::CameIntoForce).recorded(55, 7);
        assert_eq!(history().created(49, "a", 1).in_flight(60), Some(2));
        assert_eq!(history().created(50, "a", 1).in_flight(60), Some(1));
    }

    #[test]
    fn an_object_that_uses_nothing_is_not_kept() {
        assert!(History::new().created(1, "a", 0).charges.trail.is_none());
    }

    #[test]
    fn an_object_earns_credit_only_if_it_was_created_inside_the_unbroken_watch() {
        let history = |created| History::new().created(created, "a", 1).recorded(50, 7);
        assert_eq!(history(10).unbroken_since(10, 60), Some(2));
        assert_eq!(history(11).unbroken_since(10, 60), Some(1));
    }

    #[test]
    fn an_object_earns_credit_for_90_s() {
        let history = History::new().created(10, "a", 1).recorded(90, 7);
        assert_eq!(
            [99, 100].map(|now| history.in_flight(now)),
            [Some(1), Some(2)]
        );
    }

    #[test]
    fn what_is_in_flight_is_never_negative() {
        assert_eq!(History::new().created(49, "a", 3).in_flight(60), Some(0));
    }

    #[test]
    fn the_start_that_gives_least_is_taken() {
        // Since 45 it is 1. Since 20 it is 1 + 2, and since 0 it is 1 + 2 + 4 less the object.
        let history = |amount| {
            History::new()
                .created(15, "a", amount)
                .recorded(20, 9)
                .recorded(45, 11)
                .recorded(80, 14)
        };
        assert_eq!(history(1).in_flight(90), Some(3));
        assert_eq!(history(7).in_flight(90), Some(2));
    }

    #[test]
    fn an_object_earns_no_credit_without_a_rise_of_the_same_instant() {
        let history = History::new()
            .created(20, "a", 1)
            .recorded(20, 6)
            .recorded(80, 8);
        assert_eq!(history.in_flight(90), Some(2));
    }

    #[test]
    fn a_look_ahead_leaves_out_the_rises_that_end_until_then() {
        let history = History::new().recorded(50, 7);
        let ahead = |at| {
            history
                .charges
                .in_flight(history.at(at), history.at(60), history.at(0))
        };
        assert_eq!([89, 90].map(ahead), [Some(2.into()), Some(0.into())]);
    }

    #[test]
    fn the_next_drop_is_40_s_after_the_opening_or_a_rise() {
        let history = History::new().recorded(10, 6).recorded(20, 7);
        let next = |now| history.charges.next_drop(history.at(now), history.at(5));
        let expected = [Some(45), Some(50), Some(60), None].map(|at| at.map(|at| history.at(at)));
        assert_eq!([21, 45, 50, 60].map(next), expected);
    }

    #[test]
    fn the_last_90_s_are_kept_once_the_oldest_rise_is_twice_as_old() {
        let history = History::new().recorded(10, 6);
        let history = history.recorded(100, 7).created(100, "a", 1);
        let history = history
            .recorded(101, 8)
            .created(101, "b", 1)
            .recorded(190, 8);
        assert_eq!(history.charges.rises().count(), 3);

        let history = history.recorded(191, 8);
        let rises: Vec<_> = history.charges.rises().map(|rise| rise.at).collect();
        assert_eq!(rises, [history.at(101)]);
        assert_eq!(
            Vec::from_iter(history.charges.trail.as_ref().unwrap().arrived.keys()),
            ["b"]
        );
        assert_eq!(history.charges.arrivals().count(), 1);
    }

    #[test]
    fn rises_close_together_are_one_that_is_in_flight_until_the_last_has_ended() {
        let mut history = History::new();
        let first = history.at(50);
        let last = first + SLOT / 2;
        history.charges.record(6.into(), first);
        history.charges.record(8.into(), last);
        assert_eq!(history.charges.rises().count(), 1);

        let in_flight = [first, last].map(|rise| {
            let now = rise + LONGEST_WRITE;
            history.charges.in_flight(now, now, history.at(0))
        });
        assert_eq!(in_flight, [Some(3.into()), Some(0.into())]);
    }

    #[test]
    fn arrivals_close_together_earn_credit_only_as_long_as_the_first_does() {
        let mut history = History::new().recorded(50, 8);
        let later = history.at(10) + SLOT / 2;
        history.charges.arrive("b", later, 1.into());
        let history = history.created(10, "a", 1);
        assert_eq!(history.charges.arrivals().count(), 1);
        assert_eq!(
            [9, 10].map(|since| history.unbroken_since(since, 60)),
            [Some(1), Some(3)]
        );
    }

    fn corrected(recorded: Option<i64>, actual: i64, in_flight: Option<i64>) -> Option<Quantity> {
        correction(
            recorded.map(Into::into),
            actual.into(),
            in_flight.map(Into::into),
        )
    }

    #[test]
    fn a_correction_keeps_what_is_in_flight() {
        assert_eq!(corrected(Some(9), 3, Some(2)), Some(5.into()));
    }

    #[test]
    fn a_drift_that_may_all_be_in_flight_is_not_corrected() {
        for in_flight in [Some(2), Some(3), None] {
            assert_eq!(corrected(Some(5), 3, in_flight), None);
        }
    }

    #[test]
    fn a_right_value_is_not_corrected() {
        assert_eq!(corrected(Some(3), 3, Some(0)), None);
    }

    #[test]
    fn a_low_or_missing_value_is_raised_to_the_actual_one() {
        assert_eq!(corrected(Some(1), 3, Some(2)), Some(3.into()));
        assert_eq!(corrected(None, 3, None), Some(3.into()));
    }
}
