//! The Lease that has the group's own name, which is the one that an election of that name uses.
//!
//! The sharded replicas hold it together, and any of them renews it. So a replica with an election,
//! of whichever release, stands by while they run, and they wait while such a replica leads.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::ResourceExt;
use tokio::time::Instant;

use super::{
    lease::{self, GROUP_LABEL},
    peers::Span,
};

const HOLDER: &str = "watchkeeper.dev/shards";
/// It lasts this many times as long as a replica's Lease, so that it is seldom written.
const LASTS: u32 = 4;

#[derive(Default)]
pub(super) struct Fence {
    /// As it was last read or written. `None` if there is none.
    stored: Option<Lease>,
    /// What it said when it last existed, and a time after it came to say that.
    said: Option<(LeaseSpec, Instant)>,
    /// When the last list was asked for.
    last_asked: Option<Instant>,
    /// A time before a write that made it the group's, which came after this replica had joined.
    renewed: Option<Instant>,
}

impl Fence {
    pub fn observe(&mut self, stored: Option<Lease>, list: Span) {
        let spec = stored
            .as_ref()
            .map(|lease| lease.spec.clone().unwrap_or_default());
        self.stored = stored;
        if let Some(spec) = spec
            && self.said.as_ref().is_none_or(|(said, _)| *said != spec)
        {
            self.said = Some((spec, list.answered));
            self.renewed = self.last_asked;
        }
        if !self.is_the_groups() {
            self.renewed = None;
        }
        self.last_asked = Some(list.asked);
    }

    /// Notes a write of this replica's own.
    pub fn wrote(&mut self, stored: Lease, write: Span) {
        self.last_asked = Some(write.asked);
        self.observe(Some(stored), write);
    }

    /// The leader of an election, if it may have led when the last list was asked for.
    pub fn leader(&self, asked: Instant) -> Option<&str> {
        let (spec, since) = self.said.as_ref()?;
        let holder = spec.holder_identity.as_deref()?;
        let is_held = !holder.is_empty() && asked < *since + lease::duration_of(spec);
        (is_held && holder != HOLDER).then_some(holder)
    }

    /// Until when no election can have a leader. It is half of the time for which others wait.
    pub fn stands_until(&self) -> Option<Instant> {
        Some(self.renewed? + self.duration() / 2)
    }

    /// What to write, if it is time for that. There must be no [`leader`](Self::leader).
    pub fn renewal(&self, group: &str, lease: Duration, now: Instant) -> Option<Lease> {
        if self
            .renewed
            .is_some_and(|renewed| now < renewed + self.duration() / 4)
        {
            return None;
        }
        let mut next = self
            .stored
            .clone()
            .unwrap_or_else(|| lease::unstored(group, group));
        next.labels_mut().insert(GROUP_LABEL.into(), group.into());
        let mut duration = lease.saturating_mul(LASTS);
        let mut transitions = self.transitions();
        if self.is_the_groups() {
            // Another replica may be counting on a longer one.
            duration = duration.max(self.duration());
        } else {
            transitions = transitions.saturating_add(1);
        }
        next.spec = Some(lease::spec(HOLDER, duration, transitions));
        Some(next)
    }

    /// What the last replica writes when it leaves.
    pub fn release(&self) -> Option<Lease> {
        let mut next = self.stored.clone().filter(|_| self.is_the_groups())?;
        next.spec = Some(lease::spec("", Duration::from_secs(1), self.transitions()));
        Some(next)
    }

    fn spec(&self) -> Option<&LeaseSpec> {
        self.stored.as_ref()?.spec.as_ref()
    }

    fn is_the_groups(&self) -> bool {
        self.spec().and_then(|spec| spec.holder_identity.as_deref()) == Some(HOLDER)
    }

    fn duration(&self) -> Duration {
        self.spec().map(lease::duration_of).unwrap_or_default()
    }

    /// An election takes a lower count for a sign of a restore.
    fn transitions(&self) -> i32 {
        let said = self.said.as_ref();
        said.and_then(|(spec, _)| spec.lease_transitions)
            .unwrap_or(0)
    }
}
