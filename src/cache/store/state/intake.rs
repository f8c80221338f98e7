//! Which namespaces the cluster-wide watch keeps, and how one that it has passed over gets back in.
//!
//! ```text
//!            unwanted, with objects             wanted again
//! kept ─────────────────────────────▶ passed over ─────────▶ joining
//!   ▲                                                           │
//!   └───────────────── a list of it has ended ──────────────────┘
//! ```
//!
//! That list is a [`CatchUp`], which runs beside the watch. Say it is as of version 50. The watch's
//! events for the namespace wait in a backlog until it ends, and those above 50 are then applied.
//! If the watch is only at 40, its further events for the namespace are dropped up to 50.
//!
//! When namespaces keep joining, as while thousands of FollowSets are applied, a list for each would
//! cost more than it saves. So during such a *rush* every namespace counts as wanted.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::cache::record::Record;

/// Only a list tells that a namespace which was passed over is empty or gone. So after this many
/// more than the last list met, the watch lists again.
const MAX_NEW_PASSED_OVER: usize = 20_000;
/// A watch that breaks this often in the middle of catch-ups may never let one stand, and lists again.
const MAX_INTERRUPTIONS: usize = 3;
/// So many catch-ups within `RUSH_WITHIN` are a rush, and so is a cluster-wide one that soon after
/// the end of another. It is over when no view has changed its namespaces for `RUSH_LASTS`.
const RUSH_CATCH_UPS: usize = 16;
const RUSH_WITHIN: Duration = Duration::from_secs(5);
const RUSH_LASTS: Duration = Duration::from_secs(30);

/// A namespace is in `joining` exactly while it is wanted, has no watch of its own, and is
/// [lacking](Self::lacks). One in `joined` is not lacking.
#[derive(Default)]
pub(super) struct Intake {
    /// The namespaces of which the watch has dropped an object since its last list began.
    passed_over: BTreeSet<String>,
    /// Those of earlier lists, while the list that makes up for them has not ended.
    passed_over_earlier: BTreeSet<String>,
    /// How long `passed_over` may become. There is no limit during a list.
    limit: Option<usize>,
    /// How often catch-ups have been in vain since the watch's last list.
    interruptions: usize,
    /// When the latest catch-ups began, oldest first.
    catch_ups: VecDeque<Instant>,
    pub cluster_wide_catch_up_ended: Option<Instant>,
    /// When the rush is over, while there is one.
    rush_until: Option<Instant>,
    pub joining: BTreeMap<String, Joining>,
    /// The namespaces that have been caught up since the watch's last list.
    joined: HashMap<String, Joined>,
}

#[derive(Default)]
pub(super) struct Joining {
    /// Whether the table has held all of its objects before, so that it is only stale.
    pub was_whole: bool,
    /// Why its last list failed.
    pub problem: Option<String>,
    /// Whether a cluster-wide list for it has failed.
    pub goes_alone: bool,
    pub catch_up: Option<Arc<CatchUp>>,
    /// The last event of each name since the catch-up began.
    pub backlog: BTreeMap<String, Event>,
}

/// A list for one joining namespace, or one cluster-wide list for many.
pub(super) struct CatchUp {
    pub serial: u64,
    pub is_cluster_wide: bool,
    /// It ends when no namespace waits for it any more.
    pub _task: Option<AbortOnDropHandle<()>>,
}

#[derive(Clone)]
pub(super) enum Event {
    Stored(Arc<Record>),
    Deleted(Arc<Record>),
}

/// The list that brought a namespace in.
#[derive(Clone, Copy)]
pub(super) struct Joined {
    pub version: u64,
    pub at: Instant,
    pub serial: u64,
}

impl Joining {
    pub fn waits_for(&self, catch_up: u64) -> bool {
        self.catch_up
            .as_ref()
            .is_some_and(|own| own.serial == catch_up)
    }
}

impl Event {
    pub fn record(&self) -> &Arc<Record> {
        match self {
            Self::Stored(record) | Self::Deleted(record) => record,
        }
    }
}

impl Intake {
    /// Whether the watch writes nothing to this namespace.
    pub fn passes_over(&self, namespace: &str) -> bool {
        self.passed_over.contains(namespace)
    }

    /// Whether the table may lack objects that the watch has been sent.
    pub fn lacks(&self, namespace: &str) -> bool {
        self.passes_over(namespace) || self.passed_over_earlier.contains(namespace)
    }

    /// Every namespace that it knows something about.
    pub fn namespaces(&self) -> impl Iterator<Item = &String> {
        let lacking = self.passed_over.iter().chain(&self.passed_over_earlier);
        lacking.chain(self.joined.keys())
    }

    pub fn joined(&self, namespace: &str) -> Option<Joined> {
        self.joined.get(namespace).copied()
    }

    /// Whether a catch-up has already brought the change of this version.
    pub fn has_had(&self, namespace: &str, version: u64) -> bool {
        self.joined(namespace)
            .is_some_and(|joined| (1..=joined.version).contains(&version))
    }

    /// Whether the watch has to list again.
    pub fn needs_list(&self) -> bool {
        let is_overgrown = self
            .limit
            .is_some_and(|limit| self.passed_over.len() > limit);
        is_overgrown || self.interruptions >= MAX_INTERRUPTIONS
    }

    pub fn is_in_rush(&self) -> bool {
        self.rush_until.is_some()
    }

    /// Notes that a catch-up has begun. Returns whether that makes a rush.
    pub fn note_catch_up(&mut self, now: Instant) -> bool {
        self.catch_ups.retain(|began| now - *began <= RUSH_WITHIN);
        self.catch_ups.push_back(now);
        self.catch_ups.len() >= RUSH_CATCH_UPS && self.begin_rush(now)
    }

    /// Notes that a cluster-wide catch-up is due. Returns whether that makes a rush. In a large
    /// cluster they are too slow to make one by their number.
    pub fn note_crowd(&mut self, now: Instant) -> bool {
        let ended = self.cluster_wide_catch_up_ended;
        ended.is_some_and(|ended| now - ended <= RUSH_WITHIN) && self.begin_rush(now)
    }

    fn begin_rush(&mut self, now: Instant) -> bool {
        let begins = !self.is_in_rush();
        if begins {
            self.rush_until = Some(now + RUSH_LASTS);
        }
        begins
    }

    pub fn prolong_rush(&mut self, now: Instant) {
        if let Some(until) = &mut self.rush_until {
            *until = now + RUSH_LASTS;
        }
    }

    /// Returns whether a rush has just ended.
    pub fn end_rush_if_over(&mut self, now: Instant) -> bool {
        self.rush_until.take_if(|until| *until <= now).is_some()
    }

    /// Notes that the table will not have all of a namespace's objects.
    pub fn pass_over(&mut self, namespace: &str) {
        self.joined.remove(namespace);
        self.passed_over.insert(namespace.into());
    }

    /// Notes that a namespace is wanted from the watch.
    pub fn want(&mut self, namespace: &str) {
        if self.lacks(namespace) {
            self.joining.entry(namespace.into()).or_default();
        }
    }

    /// Notes that a namespace is not wanted from the watch.
    pub fn release(&mut self, namespace: &str) {
        self.joining.remove(namespace);
        if self.joined.contains_key(namespace) {
            self.pass_over(namespace);
        }
    }

    /// Ends a namespace's catch-up, and returns the events that waited for it.
    pub fn admit(&mut self, namespace: &str, joined: Joined) -> Vec<Event> {
        self.passed_over.remove(namespace);
        self.joined.insert(namespace.into(), joined);
        let joining = self.joining.remove(namespace).unwrap_or_default();
        joining.backlog.into_values().collect()
    }

    /// Notes that the watch has broken at version `progress`. Its check for a restore of etcd covers
    /// nothing after that, so the namespaces that were listed later have to be listed again.
    pub fn interrupt(&mut self, progress: u64) {
        let has_running = self
            .joining
            .values()
            .any(|joining| joining.catch_up.is_some());
        if has_running || self.joined.values().any(|joined| joined.version > progress) {
            self.interruptions += 1;
        }
        self.cancel_catch_ups();
        let ahead = self
            .joined
            .extract_if(|_, joined| joined.version > progress);
        for (namespace, _) in ahead {
            self.passed_over.insert(namespace.clone());
            self.joining.entry(namespace).or_default().was_whole = true;
        }
    }

    /// The watch's own list brings every namespace that is wanted by now.
    pub fn begin_list(&mut self) {
        self.cancel_catch_ups();
        self.passed_over_earlier.append(&mut self.passed_over);
        self.joined.clear();
        self.limit = None;
        self.interruptions = 0;
    }

    pub fn finish_list(&mut self) {
        self.passed_over_earlier.clear();
        self.joining
            .retain(|namespace, _| self.passed_over.contains(namespace));
        self.limit = Some(self.passed_over.len() + MAX_NEW_PASSED_OVER);
    }

    fn cancel_catch_ups(&mut self) {
        for joining in self.joining.values_mut() {
            joining.catch_up = None;
            joining.backlog.clear();
        }
    }
}
