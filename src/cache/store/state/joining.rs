//! Keeps the cluster-wide watch to the wanted namespaces, and catches up those that join later.

use std::{
    collections::BTreeSet,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::{
    data::{StoreState, WatchSlot},
    intake::{CatchUp, Intake, Joined},
    statuses::Concerned,
};
use crate::cache::{
    record::{Format, Record},
    scope::plan::WIDE,
    store::subscriber::Subscriber,
};

/// How many namespaces are listed at the same time, each by itself.
const MAX_LONE_LISTS: usize = 8;
/// When more are waiting, one cluster-wide list serves them all.
const MAX_WAITING: usize = 32;

/// Names one catch-up, and says what it lists.
#[derive(Clone)]
pub(crate) struct CatchUpId {
    serial: u64,
    /// A namespace, or [`WIDE`].
    pub namespace: String,
    pub format: Format,
}

/// Starts the task of a catch-up. It gives `None` in a store that is filled by hand.
pub(crate) type StartCatchUp<'a> = &'a dyn Fn(CatchUpId) -> Option<AbortOnDropHandle<()>>;

impl StoreState {
    /// Has the wide watch take up or let go of one namespace, as the subscribers now need it.
    pub(super) fn update_intake_of(&mut self, namespace: &str) {
        if !self.watches.contains_key(WIDE) {
            return;
        }
        if namespace != WIDE && self.watches.contains_key(namespace) {
            self.intake.release(namespace);
        } else if self.is_wanted(namespace) {
            self.intake.want(namespace);
        } else {
            self.intake.release(namespace);
            if self.forget_namespace(namespace) > 0 {
                self.intake.pass_over(namespace);
            }
        }
    }

    /// The same for every namespace.
    pub(super) fn update_intake(&mut self) {
        if !self.watches.contains_key(WIDE) {
            self.intake = Intake::default();
            return;
        }
        let held = self.table.partitions().map(|(name, _)| name.to_owned());
        let known = BTreeSet::from_iter(held.chain(self.intake.namespaces().cloned()));
        for namespace in known {
            self.update_intake_of(&namespace);
        }
    }

    pub(super) fn is_wanted(&self, namespace: &str) -> bool {
        self.intake.is_in_rush() || self.needs.include(namespace)
    }

    /// Lets go of the namespaces that were kept only for a rush, if that is over.
    pub fn end_rush_if_over(&mut self, now: Instant) {
        if self.intake.end_rush_if_over(now) {
            self.update_intake();
        }
    }

    pub fn wide_watch_needs_list(&self) -> bool {
        self.intake.needs_list()
    }

    /// Whether all that keeps a subscriber from being synced is namespaces whose lists keep failing.
    pub fn lacks_only_failing_lists(&self, subscriber: &Subscriber) -> bool {
        let is_failing = |key| {
            let joining = self.intake.joining.get(key);
            joining.is_some_and(|joining| joining.problem.is_some())
        };
        let behind = &subscriber.standings.behind;
        self.watches.get(WIDE).is_some_and(WatchSlot::is_confirmed)
            && subscriber.unresolved.is_none()
            && !behind.is_empty()
            && behind.values().flatten().all(is_failing)
    }

    /// Notes that a catch-up is about to ask for its list, which has all events so far. Returns how
    /// far the watch has come.
    pub fn begin_catch_up(&mut self, id: &CatchUpId) -> Option<u64> {
        for joining in self.intake.joining.values_mut() {
            if joining.waits_for(id.serial) {
                joining.backlog.clear();
            }
        }
        Some(self.watches.get(WIDE)?.progress)
    }

    /// Starts lists for the joining namespaces that have none, as far as there is room.
    pub fn start_catch_ups(&mut self, start: StartCatchUp<'_>) {
        let Some(wide) = self.watches.get(WIDE).filter(|wide| wide.is_confirmed()) else {
            return;
        };
        let format = wide.format.clone();
        let all = &self.intake.joining;
        let mut lone_lists = 0;
        for joining in all.values() {
            match &joining.catch_up {
                // Those who come meanwhile are likely to be many too.
                Some(running) if running.is_cluster_wide => return,
                // One that keeps failing must not keep the others out.
                Some(_) if joining.problem.is_none() => lone_lists += 1,
                _ => {}
            }
        }
        if self.waiting_together().count() > MAX_WAITING {
            if self.may_rush() && self.intake.note_crowd(Instant::now()) {
                self.update_intake();
            }
            let namespaces = Vec::from_iter(self.waiting_together().cloned());
            self.start_catch_up(WIDE, &namespaces, &format, start);
            return;
        }
        let room = MAX_LONE_LISTS.saturating_sub(lone_lists);
        let waiting = all.iter().filter(|(_, joining)| joining.catch_up.is_none());
        let waiting = Vec::from_iter(waiting.take(room).map(|(name, _)| name.clone()));
        for namespace in &waiting {
            self.start_catch_up(namespace, std::slice::from_ref(namespace), &format, start);
        }
    }

    /// The joining namespaces that have no list, and may share one.
    fn waiting_together(&self) -> impl Iterator<Item = &String> {
        let all = self.intake.joining.iter();
        all.filter(|(_, joining)| joining.catch_up.is_none() && !joining.goes_alone)
            .map(|(name, _)| name)
    }

    /// A rush would bring in the other replicas' shards.
    fn may_rush(&self) -> bool {
        let is_sharded = |subscriber: &Subscriber| subscriber.sharding.whole_coverage.is_some();
        !self.subscribers.values().any(is_sharded)
    }

    fn start_catch_up(
        &mut self,
        key: &str,
        namespaces: &[String],
        format: &Format,
        start: StartCatchUp<'_>,
    ) {
        let serial = self.next_serial();
        let catch_up = Arc::new(CatchUp {
            serial,
            is_cluster_wide: key == WIDE,
            _task: start(CatchUpId {
                serial,
                namespace: key.into(),
                format: format.clone(),
            }),
        });
        for namespace in namespaces {
            if let Some(joining) = self.intake.joining.get_mut(namespace) {
                joining.catch_up = Some(catch_up.clone());
            }
        }
        if self.may_rush() && self.intake.note_catch_up(Instant::now()) {
            self.update_intake();
        }
    }

    /// Whether a catch-up is the one that writes to this namespace.
    pub fn catches_up(&self, id: &CatchUpId, namespace: &str) -> bool {
        let joining = self.intake.joining.get(namespace);
        joining.is_some_and(|joining| joining.waits_for(id.serial))
    }

    /// Stores an object of a catch-up's list.
    pub fn put_caught_up(&mut self, id: &CatchUpId, list: u32, new: &Arc<Record>) {
        new.listed.store(list, Relaxed);
        if self.catches_up(id, new.namespace()) {
            self.store(new, true);
        }
    }

    /// Hands a catch-up's namespaces to the wide watch. `version` is that of its list.
    pub fn finish_catch_up(&mut self, id: &CatchUpId, list: u32, version: u64) {
        let joined = Joined {
            version,
            at: Instant::now(),
            serial: self.next_serial(),
        };
        if id.namespace == WIDE {
            self.intake.cluster_wide_catch_up_ended = Some(joined.at);
        }
        for namespace in self.namespaces_of(id) {
            let is_missed = |record: &Record| record.listed.load(Relaxed) != list;
            let missed = self.table.extract_from(&namespace, is_missed);
            self.announce_exits(&missed, self.exit);
            for event in self.intake.admit(&namespace, joined) {
                if !self.intake.has_had(&namespace, event.record().version()) {
                    self.apply(&event);
                }
            }
            self.update_statuses(Concerned::ServedBy(&namespace));
        }
    }

    /// Shows why a catch-up has to try again. A cluster-wide one gives way to a list for each.
    pub fn report_catch_up(&mut self, id: &CatchUpId, problem: &str) {
        for namespace in self.namespaces_of(id) {
            let Some(joining) = self.intake.joining.get_mut(&namespace) else {
                continue;
            };
            if id.namespace == WIDE {
                joining.goes_alone = true;
                joining.catch_up = None;
            } else {
                joining.problem = Some(problem.into());
            }
            self.update_statuses(Concerned::ServedBy(&namespace));
        }
    }

    fn namespaces_of(&self, id: &CatchUpId) -> Vec<String> {
        let all = self.intake.joining.iter();
        let own = all.filter(|(_, joining)| joining.waits_for(id.serial));
        own.map(|(namespace, _)| namespace.clone()).collect()
    }
}
