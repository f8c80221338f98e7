//! One view as its store knows it: what it covers, how it is doing, and who listens to it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, OnceLock, Weak},
};

use tokio::sync::watch;

use super::{
    change_queue::{ChangeQueue, Exit, Queued},
    table::{Partition, Table},
};
use crate::cache::{
    State, Status,
    record::{Format, Record},
    scope::{Coverage, CoverageChange, CoverageUnion, Detail, ShardSet},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SubscriberId(pub u64);

/// What a view asks of its store.
#[derive(Debug, Clone)]
pub(crate) struct Demand {
    /// `None` takes whichever version the store has.
    pub version: Option<String>,
    pub detail: Detail,
    pub cached: bool,
}

impl Demand {
    pub fn accepts_version(&self, version: &str) -> bool {
        self.version.as_ref().is_none_or(|wanted| wanted == version)
    }

    pub fn is_met_by(&self, format: &Format) -> bool {
        self.cached
            && format.detail.includes(self.detail)
            && self.accepts_version(&format.served.version)
    }
}

/// A change of the namespaces that a view asks for.
#[derive(Default)]
pub(crate) struct Rescope {
    pub added: Vec<Coverage>,
    /// Each was added by an earlier change.
    pub removed: Vec<Coverage>,
    /// These two replace the fields of the [`Subscriber`].
    pub active: bool,
    pub unresolved: Option<Status>,
}

/// What a subscriber's watches have come to, kept so that one of them can change without a look at
/// the others.
#[derive(Default)]
pub(super) struct Standings {
    /// The namespaces, or keys of watches, in which it is not synced. No set is empty.
    pub behind: BTreeMap<State, BTreeSet<String>>,
    /// The latest revision among the watches that it has had.
    pub revision: Option<u64>,
}

/// Whether a subscriber keeps to some shards.
#[derive(Default)]
pub(crate) struct Sharding {
    /// What its scope says, which wins.
    pub wish: Option<bool>,
    pub is_needed_whole: bool,
    /// Those of its replica, once a sharded controller has it.
    pub shards: Option<ShardSet>,
    /// What it would cover without them, while they narrow its coverage.
    pub whole_coverage: Option<Coverage>,
}

impl Sharding {
    pub fn in_force(&self) -> Option<&ShardSet> {
        let is_allowed = self.wish.unwrap_or(!self.is_needed_whole);
        self.shards.as_ref().filter(|_| is_allowed)
    }
}

/// How a subscriber is doing.
#[derive(PartialEq)]
pub(crate) struct Assessment {
    /// The worst among its namespaces.
    pub status: Status,
    /// Whether each of its namespaces has been synced or failed at one time.
    pub settled: bool,
    /// The latest revision among its watches. It shows a change in one namespace that `status` hides.
    pub revision: Option<u64>,
}

/// It lives in a store's state, under that store's lock.
pub(crate) struct Subscriber {
    pub demand: Demand,
    /// Whether its watches are to keep `managedFields`, although it sees records without them too.
    pub wants_managed_fields: bool,
    /// The namespaces that the view asks for.
    pub(super) asked: CoverageUnion,
    /// Whether it asks for anything at all, which is what counts for a cluster-scoped resource.
    pub active: bool,
    /// Why `asked` may be incomplete, while the namespaces to match against are not known.
    pub unresolved: Option<Status>,
    /// The namespaces that it gets, after the policy, the resource's own scope and the shards.
    pub coverage: Coverage,
    pub sharding: Sharding,
    /// Whether it is cached, after the policy.
    pub cached: bool,
    pub(super) standings: Standings,
    pub assessment: Assessment,
    /// Told after the assessment or the scope has changed.
    pub status_changed: watch::Sender<()>,
    /// Whether the scope has changed since `status_changed` was last told.
    has_new_scope: bool,
    /// Told after an object has entered or left its coverage. It is made for the first who asks.
    pub members_changed: OnceLock<watch::Sender<()>>,
    listeners: Vec<Weak<ChangeQueue>>,
}

/// One step of one name in a store.
pub(crate) struct Transition<'a> {
    pub old: Option<&'a Arc<Record>>,
    pub new: Option<&'a Arc<Record>>,
    /// The final state of a deleted object, if the server told it.
    pub last: Option<&'a Arc<Record>>,
    /// What it means if the object of `old` is not that of `new`.
    pub exit: Exit,
    pub listed: bool,
}

impl Transition<'_> {
    /// Whether the name stands for the same object before and after.
    fn keeps_object(&self) -> bool {
        self.old
            .zip(self.new)
            .is_some_and(|(old, new)| old.uid() == new.uid())
    }
}

impl Subscriber {
    pub(super) fn new(demand: Demand) -> Self {
        Self {
            demand,
            wants_managed_fields: false,
            asked: CoverageUnion::default(),
            active: false,
            unresolved: None,
            coverage: Coverage::default(),
            sharding: Sharding::default(),
            cached: false,
            standings: Standings::default(),
            assessment: Assessment {
                status: Status::SYNCED,
                settled: false,
                revision: None,
            },
            status_changed: watch::Sender::new(()),
            has_new_scope: true,
            members_changed: OnceLock::new(),
            listeners: Vec::new(),
        }
    }

    /// The namespaces in which it may ask the server.
    pub fn whole_coverage(&self) -> &Coverage {
        self.sharding
            .whole_coverage
            .as_ref()
            .unwrap_or(&self.coverage)
    }

    /// Whether its shards keep it from answering for a namespace, or without one for all.
    pub fn is_sharded_off(&self, namespace: Option<&str>) -> bool {
        let Some(whole) = &self.sharding.whole_coverage else {
            return false;
        };
        namespace.is_none_or(|name| whole.contains(name) && !self.coverage.contains(name))
    }

    /// What its watches have to fetch.
    pub(super) fn needed_detail(&self) -> Detail {
        let mut detail = self.demand.detail;
        detail.managed_fields |= self.wants_managed_fields;
        detail
    }

    /// Takes a change of what it asks for, and returns the difference that this makes to `asked`.
    pub(super) fn ask(&mut self, rescope: Rescope) -> CoverageChange {
        self.has_new_scope = true;
        self.active = rescope.active;
        self.unresolved = rescope.unresolved;
        self.asked.edit(rescope.added, rescope.removed)
    }

    /// Changes its coverage, and tells the listeners of the records that come in and go out.
    /// Returns the part of the change that made a difference.
    pub(super) fn move_coverage(
        &mut self,
        change: CoverageChange,
        table: &Table,
    ) -> CoverageChange {
        let at_stake: Vec<_> = if self.listeners.is_empty() {
            Vec::new()
        } else if change.is_open() {
            table
                .partitions()
                .map(|(name, _)| name.to_owned())
                .collect()
        } else {
            change.names().into_iter().map(String::from).collect()
        };
        let was_covered = Vec::from_iter(at_stake.iter().map(|name| self.coverage.contains(name)));
        let change = self.coverage.apply(change);
        if change == CoverageChange::default() {
            return change;
        }
        self.has_new_scope = true;
        self.note_other_members();
        for (namespace, was_covered) in at_stake.iter().zip(was_covered) {
            if let Some(partition) = table.partition(namespace)
                && self.coverage.contains(namespace) != was_covered
            {
                self.announce_crossing(partition, was_covered);
            }
        }
        change
    }

    /// Tells the listeners that a whole namespace has left the coverage, or has entered it.
    fn announce_crossing(&self, partition: &Partition, has_left: bool) {
        for queue in self.queues() {
            for record in partition.records() {
                if !self.demand.is_met_by(&record.shape().format) {
                    continue;
                }
                if has_left {
                    let last = record.clone();
                    let exit = Exit::Unfollowed;
                    queue.push(
                        Some(record),
                        Queued::Left {
                            last,
                            exit,
                            merged: true,
                        },
                    );
                } else {
                    let new = record.clone();
                    queue.push(None, Queued::Added { new, listed: true });
                }
            }
        }
    }

    fn note_other_members(&self) {
        if let Some(members_changed) = self.members_changed.get() {
            members_changed.send_replace(());
        }
    }

    /// Returns whether this, or a change of scope before it, was news.
    pub(super) fn set_assessment(&mut self, assessment: Assessment) -> bool {
        let is_news = self.has_new_scope || assessment != self.assessment;
        self.has_new_scope = false;
        self.assessment = assessment;
        if is_news {
            self.status_changed.send_replace(());
        }
        is_news
    }

    /// An empty queue that gets its changes from now on, for as long as it is held.
    pub fn listen(&mut self) -> Arc<ChangeQueue> {
        let queue = Arc::new(ChangeQueue::default());
        self.listeners
            .retain(|listener| listener.strong_count() > 0);
        self.listeners.push(Arc::downgrade(&queue));
        queue
    }

    pub fn sees(&self, record: &Record) -> bool {
        self.demand.is_met_by(&record.shape().format) && self.coverage.contains(record.namespace())
    }

    fn queues(&self) -> impl Iterator<Item = Arc<ChangeQueue>> {
        self.listeners.iter().filter_map(Weak::upgrade)
    }

    /// Tells the listeners what a transition in one of its namespaces means from this view.
    pub(super) fn announce(&self, transition: &Transition<'_>) {
        if !transition.keeps_object() {
            self.note_other_members();
        }
        for queue in self.queues() {
            self.announce_to(&queue, transition);
        }
    }

    fn announce_to(&self, queue: &ChangeQueue, transition: &Transition<'_>) {
        let is_same_object = transition.keeps_object();
        let old = transition.old.filter(|old| self.sees(old));
        let new = transition.new.filter(|new| self.sees(new));
        if let (Some(old), Some(new), true) = (old, new, is_same_object) {
            if old.is_same_state(new) {
                queue.reformat(old, new);
            } else {
                queue.push(
                    Some(old),
                    Queued::Updated {
                        old: old.clone(),
                        new: new.clone(),
                        merged: transition.listed,
                    },
                );
            }
            return;
        }
        if let Some(old) = old {
            let last = transition
                .last
                .filter(|last| last.uid() == old.uid())
                .unwrap_or(old)
                .clone();
            // The same object is out of sight when its new record has less than this view needs.
            let exit = if is_same_object {
                Exit::Unfollowed
            } else {
                transition.exit
            };
            let merged = transition.listed;
            queue.push(Some(old), Queued::Left { last, exit, merged });
        }
        if let Some(new) = new {
            queue.push(
                None,
                Queued::Added {
                    new: new.clone(),
                    listed: transition.listed,
                },
            );
        }
    }
}
