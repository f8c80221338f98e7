//! One view as its store knows it: what it covers, how it is doing, and who listens to it.

use std::sync::{Arc, Weak};

use tokio::sync::watch;

use super::{
    change_queue::{ChangeQueue, Exit, Queued},
    table::Table,
};
use crate::cache::{
    Namespaces, State, Status,
    record::{Format, Record},
    scope::{Coverage, Detail},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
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
    /// The namespaces that the view asks for.
    pub asked: Coverage,
    /// Whether it asks for anything at all, which is what counts for a cluster-scoped resource.
    pub active: bool,
    /// Why `asked` may be incomplete, while the namespaces to match against are not known.
    pub unresolved: Option<Status>,
    /// The namespaces that it gets, after the policy and the resource's own scope.
    pub coverage: Coverage,
    /// Whether it is cached, after the policy.
    pub cached: bool,
    pub assessment: Assessment,
    /// Told after the assessment or the scope has changed.
    pub status_changed: watch::Sender<()>,
    /// Whether the scope has changed since `status_changed` was last told.
    has_new_scope: bool,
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

impl Subscriber {
    pub(super) fn new(demand: Demand) -> Self {
        Self {
            demand,
            asked: Coverage::default(),
            active: false,
            unresolved: None,
            coverage: Coverage::default(),
            cached: false,
            assessment: Assessment {
                status: Status::SYNCED,
                settled: false,
                revision: None,
            },
            status_changed: watch::Sender::new(()),
            has_new_scope: true,
            listeners: Vec::new(),
        }
    }

    /// Asks for other namespaces. Their globs and selectors wait for [`resolve`](Self::resolve).
    pub fn ask_for(&mut self, namespaces: &Namespaces) {
        self.has_new_scope = true;
        self.active = !namespaces.is_none();
        let fixed = namespaces.fixed_coverage();
        if namespaces.needs_namespace_list() {
            self.unresolved = Some(Status::new(
                State::Syncing,
                "waiting for the list of namespaces",
            ));
            // What was followed stays until the new set is known, so that the overlap is not listed again.
            self.asked.named.extend(fixed.named);
            self.asked.all_except.extend(fixed.all_except);
        } else {
            self.unresolved = None;
            self.asked = fixed;
        }
    }

    /// Takes what its globs and selectors came to. With no `asked`, what it has asked for stays.
    pub fn resolve(&mut self, asked: Option<Coverage>, unresolved: Option<Status>) {
        self.has_new_scope = true;
        self.unresolved = unresolved;
        if let Some(asked) = asked {
            self.asked = asked;
        }
    }

    /// Tells the listeners of the records that come in and go out.
    pub(super) fn set_coverage(&mut self, coverage: Coverage, table: &Table) {
        if coverage == self.coverage {
            return;
        }
        self.has_new_scope = true;
        let before = std::mem::replace(&mut self.coverage, coverage);
        for queue in self.queues() {
            for (namespace, partition) in table.partitions() {
                let is_covered = self.coverage.contains(namespace);
                if is_covered == before.contains(namespace) {
                    continue;
                }
                for record in partition
                    .records()
                    .filter(|record| self.demand.is_met_by(&record.shape.format))
                {
                    if is_covered {
                        queue.push(
                            None,
                            Queued::Added {
                                new: record.clone(),
                                listed: true,
                            },
                        );
                    } else {
                        queue.push(
                            Some(record),
                            Queued::Left {
                                last: record.clone(),
                                exit: Exit::Unfollowed,
                            },
                        );
                    }
                }
            }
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
        self.demand.is_met_by(&record.shape.format) && self.coverage.contains(&record.namespace)
    }

    fn queues(&self) -> impl Iterator<Item = Arc<ChangeQueue>> {
        self.listeners.iter().filter_map(Weak::upgrade)
    }

    /// Tells the listeners what a transition means from this view.
    pub(super) fn announce(&self, transition: &Transition<'_>) {
        for queue in self.queues() {
            self.announce_to(&queue, transition);
        }
    }

    fn announce_to(&self, queue: &ChangeQueue, transition: &Transition<'_>) {
        let is_same_object = transition
            .old
            .zip(transition.new)
            .is_some_and(|(old, new)| old.uid() == new.uid());
        let old = transition.old.filter(|old| self.sees(old));
        let new = transition.new.filter(|new| self.sees(new));
        if let (Some(old), Some(new), true) = (old, new, is_same_object) {
            if old.is_at(new.uid(), new.version) {
                queue.reformat(old, new);
            } else {
                queue.push(
                    Some(old),
                    Queued::Updated {
                        old: old.clone(),
                        new: new.clone(),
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
            queue.push(Some(old), Queued::Left { last, exit });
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
