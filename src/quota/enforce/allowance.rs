//! Room that a replica reserves ahead for a busy account, and admits writes from without a word to
//! the server. Nothing here does I/O.
//!
//! Say a limit is 10,000, 2,000 are in use, and 300 creates of 1 came in the last 2 s. The next
//! batch also reserves 300 for no object in particular. For half a second, creates are admitted from
//! those. The batch after that replaces the allowance by their own reservations, in one write.
//!
//! No limit is passed, because each write that is admitted from an allowance is covered by its
//! reservation until the write's own is stored. No write is refused early, because one that only
//! allowances stand in the way of waits until they are given back. `batch.rs` sees to that.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use tokio::time::Instant;

use super::{
    request::ChargeRequest,
    reservations::{Increase, Reservation},
};
use crate::quota::values::{Limits, Quantity};

/// How long writes are admitted from one allowance. They do not see what else changes meanwhile.
pub(super) const TERM: Duration = Duration::from_millis(500);
/// An allowance is as large as the writes of this long before it, so a steady flow does not use it up.
pub(super) const LOOK_BACK: Duration = Duration::from_secs(2);
/// For fewer writes than this, it would save less than it costs to give it back.
const FEWEST_WRITES: usize = 16;
/// The reservations of this many fit in a record five times.
pub(super) const MOST_WRITES: usize = 1000;
/// It takes at most this part of the room that is left, so it seldom stands in the way of a write.
const SHARE_OF_ROOM: f64 = 1.0 / 8.0;

/// What is left of an allowance, and what it was spent on.
pub(super) struct Allowance {
    resource: String,
    keys: BTreeMap<String, Room>,
    pub until: Instant,
    pub spent: Vec<Arc<ChargeRequest>>,
}

#[derive(Clone, Copy)]
struct Room {
    left: Quantity,
    /// The lowest limit that the allowance was held against.
    hard: Quantity,
}

impl Allowance {
    /// One for as many of the recent writes as are worth it and fit, going back from the last.
    /// `room` says what a quota has left of a key, if that is known.
    pub fn plan(
        recent: &[Arc<ChargeRequest>],
        now: Instant,
        room: impl Fn(&Limits, &str) -> Option<Quantity>,
    ) -> Option<Self> {
        let last = recent.last()?;
        let resource = &last.reservation.resource;
        let mut keys = BTreeMap::new();
        let mut most = BTreeMap::new();
        for key in last.reservation.charges.keys() {
            let quota = last.tightest_quota(key)?;
            let hard = *quota.hard.get(key)?;
            let left = Quantity::ZERO;
            keys.insert(key.clone(), Room { left, hard });
            most.insert(key, room(quota, key)?.to_f64() * SHARE_OF_ROOM);
        }

        let mut writes = 0;
        for write in recent.iter().rev() {
            let charges = &write.reservation.charges;
            let fits = charges.iter().all(|(key, increase)| {
                let sum = keys.get(key).map(|room| room.left + increase.amount);
                sum.is_some_and(|sum| sum.to_f64() <= most[key])
            });
            if fits && write.reservation.resource == *resource {
                for (key, increase) in charges {
                    keys.get_mut(key)?.left += increase.amount;
                }
                writes += 1;
            }
        }
        if writes < FEWEST_WRITES {
            return None;
        }
        Some(Self {
            resource: resource.clone(),
            keys,
            until: now + TERM,
            spent: Vec::new(),
        })
    }

    /// What has to be stored before any of it is spent. `now` is no earlier than it was planned.
    pub fn reservation(&self, holder: &str, now: Timestamp) -> Reservation {
        let charge = |(key, room): (&String, &Room)| {
            let increase = Increase {
                amount: room.left,
                ..Increase::default()
            };
            (key.clone(), increase)
        };
        let charges = self.keys.iter().map(charge).collect();
        Reservation::allowance(holder, self.resource.clone(), now + TERM, charges)
    }

    /// Admits a write, if it is covered.
    pub fn spend(&mut self, request: &Arc<ChargeRequest>, now: Instant) -> bool {
        let charges = &request.reservation.charges;
        let is_covered = |(key, increase): (&String, &Increase)| {
            let Some(room) = self.keys.get(key) else {
                return false;
            };
            let hard = request
                .tightest_quota(key)
                .and_then(|quota| quota.hard.get(key));
            increase.amount <= room.left && hard.is_some_and(|hard| *hard >= room.hard)
        };
        let may_spend = now < self.until
            && self.spent.len() < MOST_WRITES
            && request.reservation.resource == self.resource
            && request.has_only_amounts()
            && charges.iter().all(is_covered);
        if may_spend && !request.dry_run {
            for (key, room) in &mut self.keys {
                if let Some(increase) = charges.get(key) {
                    room.left = room.left - increase.amount;
                }
            }
            self.spent.push(request.clone());
        }
        may_spend
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::quota::enforce::tests::{KEY, create};

    /// The allowance after this many writes of 2, under a limit of 1000.
    fn planned(writes: usize, room: i64) -> Option<Allowance> {
        let write = Arc::new(create("u", 2, 1000));
        let recent = vec![write; writes];
        Allowance::plan(&recent, Instant::now(), |_, _| Some(room.into()))
    }

    /// Whether an allowance of 40 covers a write.
    fn covers(request: ChargeRequest) -> bool {
        let mut allowance = planned(20, 1000).unwrap();
        let just_before = allowance.until - Duration::from_millis(1);
        allowance.spend(&Arc::new(request), just_before)
    }

    #[test]
    fn it_is_as_large_as_the_recent_writes_within_an_eighth_of_the_room() {
        let size = |writes, room| Some(planned(writes, room)?.keys[KEY].left.to_f64());
        assert_eq!(size(20, 1000), Some(40.0));
        assert_eq!(size(500, 800), Some(100.0));
    }

    #[test]
    fn there_is_none_for_a_quiet_account_or_near_a_limit() {
        assert!(planned(15, 1000).is_none());
        assert!(planned(500, 255).is_none());
    }

    #[test]
    fn no_more_is_spent_than_was_reserved_and_a_dry_run_spends_nothing() {
        let mut allowance = planned(20, 1000).unwrap();
        let now = allowance.until - TERM;
        let admitted = [
            (40, true),
            (30, false),
            (11, false),
            (10, false),
            (1, false),
        ]
        .map(|(amount, dry_run)| {
            let mut request = create("u", amount, 1000);
            request.dry_run = dry_run;
            allowance.spend(&Arc::new(request), now)
        });
        assert_eq!(admitted, [true, true, false, true, false]);
        assert_eq!(allowance.spent.len(), 2);
    }

    #[test]
    fn nothing_is_spent_after_its_term() {
        let mut allowance = planned(20, 1000).unwrap();
        assert!(!allowance.spend(&Arc::new(create("u", 1, 1000)), allowance.until));
    }

    #[test]
    fn it_does_not_hold_under_a_limit_that_has_been_lowered() {
        assert!(covers(create("u", 1, 1000)));
        assert!(!covers(create("u", 1, 999)));
    }

    #[test]
    fn it_covers_no_distinct_value_no_other_key_and_no_other_resource() {
        let changes: [fn(&mut Reservation); 3] = [
            |write| write.charges.get_mut(KEY).unwrap().added = ["a".into()].into(),
            |write| write.charges.entry("x.io/other".into()).or_default().amount = 1.into(),
            |write| write.resource = "others".into(),
        ];
        for change in changes {
            let mut request = create("u", 1, 1000);
            change(&mut request.reservation);
            assert!(!covers(request));
        }
    }
}
