//! Keeps the cluster-wide watch to the wanted namespaces, and catches up those that join later.

use std::{
    collections::BTreeSet,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::{
    data::StoreState,
    intake::{CatchUp, Intake, Joined},
    statuses::Concerned,
};
use crate::cache::{
    record::{Format, Record},
    scope::plan::WIDE,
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
        } else if self.needs.include(namespace) {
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

    /// Whether the wide watch has to list again, to forget namespaces that are long gone.
    pub fn has_overgrown_intake(&self) -> bool {
        self.intake.is_overgrown()
    }

    /// Starts lists for the joining namespaces that have none, as far as there is room.
    pub fn start_catch_ups(&mut self, start: StartCatchUp<'_>) {
        let Some(wide) = self.watches.get(WIDE).filter(|wide| wide.is_confirmed()) else {
            return;
        };
        let format = wide.format.clone();
        let mut waiting = Vec::new();
        let mut lone_lists = 0;
        for (namespace, joining) in &self.intake.joining {
            match &joining.catch_up {
                None => waiting.push(namespace.clone()),
                // Those who come meanwhile are likely to be many too.
                Some(running) if running.is_cluster_wide => return,
                // One that keeps failing must not keep the others out.
                Some(_) if joining.problem.is_some() => {}
                Some(_) => lone_lists += 1,
            }
        }
        if waiting.len() > MAX_WAITING {
            self.start_catch_up(WIDE, &waiting, &format, start);
            return;
        }
        waiting.truncate(MAX_LONE_LISTS.saturating_sub(lone_lists));
        for namespace in &waiting {
            self.start_catch_up(namespace, std::slice::from_ref(namespace), &format, start);
        }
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
    }

    /// Whether a catch-up is the one that writes to this namespace.
    pub fn catches_up(&self, id: &CatchUpId, namespace: &str) -> bool {
        let joining = self.intake.joining.get(namespace);
        joining.is_some_and(|joining| joining.waits_for(id.serial))
    }

    /// Stores an object of a catch-up's list.
    pub fn put_caught_up(&mut self, id: &CatchUpId, list: u32, new: &Arc<Record>) {
        new.listed.store(list, Relaxed);
        if self.catches_up(id, &new.namespace) {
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
        for namespace in self.namespaces_of(id) {
            let is_missed = |record: &Record| record.listed.load(Relaxed) != list;
            let missed = self.table.extract_from(&namespace, is_missed);
            self.announce_exits(&missed, self.exit);
            for event in self.intake.admit(&namespace, joined) {
                if !self.intake.has_had(&namespace, event.record().version) {
                    self.apply(&event);
                }
            }
            self.update_statuses(Concerned::ServedBy(&namespace));
        }
    }

    /// Shows why a catch-up has to try again.
    pub fn report_catch_up(&mut self, id: &CatchUpId, problem: &str) {
        for namespace in self.namespaces_of(id) {
            if let Some(joining) = self.intake.joining.get_mut(&namespace) {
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
