//! The versions of one quota that have been seen, and from them what may be in flight.

use std::collections::BTreeMap;

use litemap::LiteMap;
use tokio::time::Instant;

use crate::quota::{
    replenish::in_flight::{InFlightCharges, Opening},
    values::{Limits, PackedLimits, Quantity, Usage, is_kubernetes_key},
};

/// All of it changes together, so it is always of one version.
pub(in crate::quota::replenish) struct History {
    version: u64,
    limits: PackedLimits,
    /// For exactly the keys that admission charges.
    in_flight: LiteMap<String, InFlightCharges>,
    /// When a version of the quota may last have been skipped.
    gap: Option<Instant>,
}

/// How a version stands to the one before.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(in crate::quota::replenish) enum Succession {
    Next,
    /// Its resourceVersion is no higher: etcd has been restored, and the one before never was.
    Restored,
}

impl History {
    pub fn new(version: u64, limits: Limits, now: Instant) -> Self {
        Self {
            version,
            in_flight: without_history(&limits, now),
            limits: limits.into(),
            gap: None,
        }
    }

    pub fn limits(&self) -> &PackedLimits {
        &self.limits
    }

    /// Takes the version that the watch shows next.
    ///
    /// A restore need not show here, as the version may have passed ours again. But it comes with a
    /// relist, and [`in_flight`](Self::in_flight) goes by nothing from before one.
    pub fn update(&mut self, version: u64, limits: Limits, now: Instant) -> Succession {
        if version <= self.version {
            *self = Self::new(version, limits, now);
            return Succession::Restored;
        }
        self.version = version;
        if self.limits.scopes() == limits.scopes {
            self.record(&limits, now);
        } else {
            self.in_flight = without_history(&limits, now);
        }
        self.limits = limits.into();
        Succession::Next
    }

    fn record(&mut self, limits: &Limits, now: Instant) {
        let mut known = BTreeMap::from_iter(std::mem::take(&mut self.in_flight));
        self.in_flight = LiteMap::with_capacity(in_force(limits).count());
        for (key, used) in in_force(limits) {
            let mut charges = known
                .remove(key)
                .unwrap_or_else(|| InFlightCharges::open(used, now, Opening::CameIntoForce));
            charges.record(used, now);
            self.in_flight.insert(key.clone(), charges);
        }
    }

    /// Notes that versions may have been skipped, and with them a rise.
    pub fn note_gap(&mut self, now: Instant) {
        self.gap = Some(now);
    }

    /// Notes a new object with the usage that admission has charged for it.
    pub fn note_created(&mut self, uid: &str, created: Instant, usage: &Usage) {
        for (key, charges) in self.in_flight.iter_mut() {
            charges.arrive(uid, created, usage.amount(key));
        }
    }

    /// The most of a key that can be in flight at `at` if nothing more is charged until then.
    /// `listed` is the end of the watch's last list, and `None` while the watch is broken.
    pub fn in_flight(
        &self,
        key: &str,
        at: Instant,
        now: Instant,
        listed: Option<Instant>,
    ) -> Option<Quantity> {
        match self.in_flight.get(key) {
            Some(charges) => charges.in_flight(at, now, self.unbroken_since(listed?)),
            // Nothing is charged to a key that is not in force.
            None => Some(Quantity::ZERO),
        }
    }

    /// The first time after `at` for which less of a key can be in flight without any news.
    pub fn next_drop(&self, key: &str, at: Instant, listed: Instant) -> Option<Instant> {
        let charges = self.in_flight.get(key)?;
        charges.next_drop(at, self.unbroken_since(listed))
    }

    /// Since when every version has been seen.
    fn unbroken_since(&self, listed: Instant) -> Instant {
        self.gap.map_or(listed, |gap| gap.max(listed))
    }
}

/// The keys that admission charges, with their recorded usage.
pub(super) fn in_force(limits: &Limits) -> impl Iterator<Item = (&String, Quantity)> {
    let enforced = limits.enforced.keys().filter(|key| is_kubernetes_key(key));
    enforced.filter_map(|key| Some((key, *limits.recorded.get(key)?)))
}

fn without_history(limits: &Limits, now: Instant) -> LiteMap<String, InFlightCharges> {
    let mut in_flight = LiteMap::with_capacity(in_force(limits).count());
    for (key, used) in in_force(limits) {
        let charges = InFlightCharges::open(used, now, Opening::FoundInForce);
        in_flight.insert(key.clone(), charges);
    }
    in_flight
}
