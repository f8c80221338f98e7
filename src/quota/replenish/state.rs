//! What is known of one quota over time, and what should be written to it. Nothing here does I/O.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ResourceQuota;
use tokio::time::Instant;

use crate::cache::Entry;
use crate::quota::{
    Balance, Limits, Quantity, is_kubernetes_key,
    replenish::in_flight::{InFlightCharges, correction},
    values::limits::Amounts,
};

/// While a drift waits for writes in flight to end, it is looked at this often.
const POLL: Duration = Duration::from_millis(500);

pub(in crate::quota) struct QuotaState {
    /// The last event of the quota that the ledgers have seen.
    pub entry: Entry<ResourceQuota>,
    pub limits: Arc<Limits>,
    pub ledgers: BTreeMap<String, InFlightCharges>,
    /// Since when each key has needed a correction.
    drifting: BTreeMap<String, Instant>,
    /// Since when `status.hard` has differed from `spec.hard`.
    outdated: Option<Instant>,
    /// The values of our own last write.
    pub written: Amounts,
    /// The last gap in the history, if there has been one.
    pub gap: Option<Instant>,
    /// When a key that is not Kubernetes' own was last written.
    pub published: Option<Instant>,
    /// The drifts that an Event has been raised for, with what was recorded then.
    pub reported: BTreeMap<String, Option<Quantity>>,
    pub replenishments: BTreeMap<String, u64>,
    /// Whether a key was unknown at the last count, so that a change of status is worth another.
    pub has_unknown: bool,
}

/// What is due for a quota.
#[derive(Debug, Default)]
pub(in crate::quota) struct Due {
    /// Keys of Kubernetes' own whose drift has lasted, each with what may be in flight.
    pub keys: BTreeMap<String, Option<Quantity>>,
    /// Whether `status.hard` has been out of date for long enough.
    pub hard: bool,
    pub again_in: Option<Duration>,
}

impl QuotaState {
    pub fn new(entry: Entry<ResourceQuota>, limits: Limits, now: Instant) -> Self {
        let (ledgers, drifting, reported, replenishments) = Default::default();
        let mut book = Self {
            entry,
            limits: limits.into(),
            ledgers,
            drifting,
            outdated: None,
            written: Amounts::new(),
            gap: None,
            published: None,
            reported,
            replenishments,
            has_unknown: true,
        };
        book.restart(now);
        book
    }

    /// Starts the history anew.
    fn restart(&mut self, now: Instant) {
        self.ledgers = in_force(&self.limits)
            .map(|(key, used)| (key.clone(), InFlightCharges::open(used, now, false)))
            .collect();
    }

    /// Takes the next event of the same quota.
    pub fn update(&mut self, entry: Entry<ResourceQuota>, limits: Limits, now: Instant) {
        let (before, mut ledgers) = (
            std::mem::replace(&mut self.limits, limits.into()),
            std::mem::take(&mut self.ledgers),
        );
        self.entry = entry;
        for (key, used) in in_force(&self.limits) {
            let mut ledger = ledgers
                .remove(key)
                .unwrap_or_else(|| InFlightCharges::open(used, now, true));
            ledger.record(used, now);
            self.ledgers.insert(key.clone(), ledger);
            // Somebody else has just recounted, and gets the grace period again.
            if before
                .recorded
                .get(key)
                .is_some_and(|earlier| used < *earlier)
                && self.written.get(key) != Some(&used)
            {
                self.drifting.remove(key);
            }
        }
        if before.scopes != self.limits.scopes {
            self.restart(now);
        }
        self.replenishments
            .retain(|key, _| self.limits.hard.contains_key(key));
    }

    /// Times the drifts in a fresh count.
    pub fn due(
        &mut self,
        balances: &[Balance],
        grace: Duration,
        unbroken_since: Option<Instant>,
        now: Instant,
    ) -> Due {
        let (mut due, mut drifting) = (Due::default(), BTreeMap::new());
        let mut wait = |left: Duration| {
            due.again_in = Some(due.again_in.map_or(left, |sooner| sooner.min(left)))
        };
        self.reported.retain(|key, recorded| {
            balances
                .iter()
                .any(|b| b.key == *key && b.drifts() && b.recorded == *recorded)
        });
        for balance in balances
            .iter()
            .filter(|balance| balance.drifts() && is_kubernetes_key(&balance.key))
        {
            let (Balance { key, recorded, .. }, Ok(actual)) = (balance, &balance.actual) else {
                continue;
            };
            let in_flight = |at| match self.ledgers.get(key) {
                Some(ledger) => ledger.in_flight(at, now, self.gap.max(Some(unbroken_since?))?),
                // Nothing is charged to a key that is not in force.
                None => Some(Quantity::ZERO),
            };
            // Looking ahead lets the grace period and the wait for writes in flight run side by side.
            if correction(*recorded, *actual, in_flight(now + grace)).is_none() {
                wait(POLL);
                continue;
            }
            let since = *drifting
                .entry(key.clone())
                .or_insert(self.drifting.get(key).copied().unwrap_or(now));
            if now < since + grace {
                wait(since + grace - now);
            } else if in_flight(now + grace) < in_flight(now) && now < since + 2 * grace {
                // Leaks come in bursts, and one write is better than one for each.
                wait(POLL);
            } else if correction(*recorded, *actual, in_flight(now)).is_some() {
                due.keys.insert(key.clone(), in_flight(now));
            } else {
                wait(POLL);
            }
        }
        self.drifting = drifting;
        self.outdated =
            (self.limits.enforced != self.limits.hard).then(|| self.outdated.unwrap_or(now));
        match self.outdated {
            Some(since) if now < since + grace => wait(since + grace - now),
            outdated => due.hard = outdated.is_some(),
        }
        due
    }
}

/// The keys that admission charges, with their recorded usage.
fn in_force(limits: &Limits) -> impl Iterator<Item = (&String, Quantity)> {
    let enforced = limits.enforced.keys().filter(|key| is_kubernetes_key(key));
    enforced.filter_map(|key| Some((key, *limits.recorded.get(key)?)))
}

/// The `status.hard` that follows the spec, given the keys that will have a usage. Kubernetes
/// refuses creates over a key of its own that is there without one.
pub(in crate::quota) fn next_hard(limits: &Limits, corrected: &Amounts) -> Amounts {
    let is_safe = |key: &String| {
        !is_kubernetes_key(key)
            || [&limits.enforced, &limits.recorded, corrected]
                .iter()
                .any(|amounts| amounts.contains_key(key))
    };
    limits
        .hard
        .iter()
        .filter(|(key, _)| is_safe(key))
        .map(|(key, hard)| (key.clone(), *hard))
        .collect()
}
