//! One quota over time, and what a look at it proposes.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ResourceQuota;
use tokio::time::Instant;

use super::{
    drifts::{Drifts, Due, Timing},
    history::{History, Succession, in_force},
    schedule::{Ended, Schedule},
};
use crate::{
    cache::Entry,
    crds::Mode,
    quota::{
        census::Balance,
        replenish::zone::Terms,
        values::{Amounts, Limits, PackedLimits, Quantity, Usage},
    },
};

/// Each write can make Kubernetes' admission lose a race, and it tries only a few times.
const PUBLISH_EVERY: Duration = Duration::from_millis(500);

/// One quota. `entry` and `history` change together, so they are always of one version.
pub(in crate::quota::replenish) struct QuotaState {
    entry: Entry<ResourceQuota>,
    history: History,
    drifts: Drifts,
    pub(super) schedule: Schedule,
    finding: Finding,
    /// The values of our own last write.
    written: Amounts,
    /// When a key that is not Kubernetes' own was last written.
    published: Option<Instant>,
    /// The drifts that an Event has been raised for, with what was recorded then.
    reported: BTreeMap<String, Option<Quantity>>,
    replenishments: BTreeMap<String, u64>,
}

/// What the last look has found.
#[derive(Clone, Copy, PartialEq)]
enum Finding {
    /// It lacked something or is under way, so a change of a view's status is worth another.
    Incomplete,
    /// The status is not what it should be.
    Drifting,
    Settled,
}

/// What may have to be written to a quota, before the server has confirmed it.
///
/// Only [`QuotaState::propose`] makes one, so what is in flight always belongs to the version in
/// `quota`.
#[derive(Debug)]
pub(in crate::quota::replenish) struct Proposal {
    pub quota: Entry<ResourceQuota>,
    pub limits: Arc<Limits>,
    pub due: Due,
}

impl QuotaState {
    pub fn new(entry: Entry<ResourceQuota>, limits: Limits, now: Instant) -> Self {
        Self {
            history: History::new(entry.resource_version(), limits, now),
            entry,
            drifts: Drifts::default(),
            schedule: Schedule::default(),
            finding: Finding::Incomplete,
            written: Amounts::new(),
            published: None,
            reported: BTreeMap::new(),
            replenishments: BTreeMap::new(),
        }
    }

    /// During a look at this version, it is the very one that the look has begun with.
    pub fn limits(&self) -> Arc<Limits> {
        self.packed_limits().unpack()
    }

    pub fn packed_limits(&self) -> &PackedLimits {
        self.history.limits()
    }

    pub fn awaits_views(&self) -> bool {
        self.finding == Finding::Incomplete
    }

    /// Whether the last look knew every key, and found nothing to write or to report.
    pub fn is_settled(&self) -> bool {
        self.finding == Finding::Settled
    }

    /// Takes the version of the same quota that the watch shows next.
    pub fn update(&mut self, entry: Entry<ResourceQuota>, limits: Limits, now: Instant) {
        let before = self.limits();
        match self.history.update(entry.resource_version(), limits, now) {
            Succession::Next => self.note_recounts(&before),
            Succession::Restored => {
                // Our write and our Events are lost with the versions that they were about.
                self.drifts = Drifts::default();
                self.written.clear();
                self.reported.clear();
            }
        }
        self.entry = entry;
        let limits = self.history.limits();
        self.replenishments.retain(|key, _| limits.has_key(key));
    }

    /// Somebody else who has just recounted a key gets the grace period again.
    fn note_recounts(&mut self, before: &Limits) {
        for (key, used) in in_force(&self.limits()) {
            let earlier = before.recorded.get(key);
            let has_fallen = earlier.is_some_and(|earlier| used < *earlier);
            if has_fallen && self.written.get(key) != Some(&used) {
                self.drifts.restart(key);
            }
        }
    }

    /// Notes that versions may have been skipped, and with them a rise.
    pub fn note_gap(&mut self, now: Instant) {
        self.history.note_gap(now);
    }

    /// Notes a new object with the usage that admission has charged for it.
    pub fn note_created(&mut self, uid: &str, created: Instant, usage: &Usage) {
        self.history.note_created(uid, created, usage);
    }

    /// Notes what is about to be written, so that it is not taken for somebody else's recount.
    pub fn note_writing(&mut self, used: &Amounts) {
        self.written = used.clone();
    }

    pub fn note_replenished(&mut self, key: &str) {
        *self.replenishments.entry(key.into()).or_default() += 1;
    }

    pub fn note_reported(&mut self, key: &str, recorded: Option<Quantity>) {
        self.reported.insert(key.into(), recorded);
    }

    pub fn replenishments(&self, key: &str) -> u64 {
        self.replenishments.get(key).copied().unwrap_or(0)
    }

    /// How long keys that are not Kubernetes' own have to wait. With `None` they count as published now.
    pub fn wait_to_publish(&mut self, now: Instant) -> Option<Duration> {
        let wait = self
            .published
            .and_then(|at| PUBLISH_EVERY.checked_sub(now - at));
        if wait.is_none() {
            self.published = Some(now);
        }
        wait
    }

    /// The present version, for a count that starts now. Until that count says otherwise the quota
    /// awaits views, so that one which syncs meanwhile is not missed.
    pub(super) fn begin_look(&mut self, now: Instant) -> Arc<Limits> {
        self.schedule.begin(now);
        self.finding = Finding::Incomplete;
        self.packed_limits().lend()
    }

    pub fn end_look(&mut self, ended: Ended, now: Instant) {
        self.schedule.end(ended, now);
        self.packed_limits().end_loan();
    }

    /// Times the drifts in a fresh count of the present version. `listed` is the end of the last
    /// list of quotas, and `None` while their watch is broken.
    pub fn propose(
        &mut self,
        balances: &[Balance],
        terms: Terms,
        listed: Option<Instant>,
        now: Instant,
    ) -> Proposal {
        let limits = self.limits();
        let timing = Timing {
            history: &self.history,
            now,
            grace: terms.grace,
            listed,
        };
        let mut due = self.drifts.time(balances, timing);

        // A drift that is only reported is due once, until it ends or something else is recorded.
        self.reported.retain(|key, recorded| {
            let balance = balances.iter().find(|balance| balance.key == *key);
            balance.is_some_and(|balance| balance.drifts() && balance.recorded == *recorded)
        });
        due.keys.retain(|key, _| {
            terms.mode_for(&limits, key) == Mode::Replenish || !self.reported.contains_key(key)
        });

        self.finding = if listed.is_none() || balances.iter().any(|balance| balance.actual.is_err())
        {
            Finding::Incomplete
        } else if limits.enforced != limits.hard || balances.iter().any(Balance::drifts) {
            Finding::Drifting
        } else {
            Finding::Settled
        };
        Proposal {
            quota: self.entry.clone(),
            limits,
            due,
        }
    }
}
