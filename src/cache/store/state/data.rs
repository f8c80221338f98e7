//! What a store holds, and which watch serves which namespace.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::intake::Intake;
use crate::{
    cache::{
        State, Status,
        record::{Format, Record},
        scope::plan::{Needs, WIDE, WideAccess},
        store::{
            audience::Audience,
            change_queue::{ChangeQueue, Exit},
            subscriber::{Demand, Subscriber, SubscriberId, Transition},
            table::Table,
        },
    },
    connection::Served,
};

/// A store's records, its subscribers, and the watches between them.
///
/// Whenever the store's lock is free:
///
/// - Each namespace is written by exactly one watch: its own if it has one, else the wide one. What
///   any other watch sends for it is dropped, and so is what a replaced watch still sends. The wide
///   one writes only to the namespaces that are needed; see [`Intake`].
/// - Every change to the table has been put in the queue of every listener who can see it, under the
///   same lock. So a listener's changes replay to exactly what its view shows.
/// - Each subscriber's coverage and status have been worked out from the present watches.
/// - `audience` has every subscriber, and `needs` is the sum of those that take watches.
pub(crate) struct StoreState {
    pub table: Table,
    pub subscribers: foldhash::HashMap<SubscriberId, Subscriber>,
    pub audience: Audience,
    pub(super) needs: Needs,
    /// By namespace, and [`WIDE`] for the cluster-wide one.
    pub watches: BTreeMap<String, WatchSlot>,
    pub(super) intake: Intake,
    /// The version that typed subscribers have asked for.
    pub pinned: Option<String>,
    pub served: Result<Arc<Served>, Status>,
    pub(super) wide_access: WideAccess,
    /// How an object that a watch no longer has leaves the views.
    pub(super) exit: Exit,
    /// Numbers subscribers, watches, lists and changes of status. It only rises.
    serial: u64,
}

/// Names one run of one watch. It lapses when that watch is replaced.
#[derive(Debug, Clone)]
pub(crate) struct WatchId {
    pub serial: u64,
    /// A namespace, or [`WIDE`].
    pub namespace: String,
}

/// One watch, and how it is doing.
pub(crate) struct WatchSlot {
    pub serial: u64,
    pub format: Format,
    pub status: Status,
    /// The serial at the last change of its status, by which a subscriber tells that there is news.
    pub(super) revision: u64,
    /// The format in which the table has held all of this watch's objects, if it ever has.
    pub(super) held: Option<Format>,
    /// The resourceVersion up to which every change has been applied.
    pub progress: u64,
    /// Whether it is checking, after a broken connection, that the server has the history it had.
    pub(super) is_in_doubt: bool,
    /// The serial at the start of its last doubt.
    pub(super) doubted: u64,
    pub listed_at: Option<Instant>,
    /// The namespaces that it took over from synced watches, until its first list has ended.
    pub(super) inherited: HashSet<String>,
    /// Its reflector, which ends when the slot is dropped.
    pub(super) _task: Option<AbortOnDropHandle<()>>,
}

/// How far a namespace has come, while its versions can be compared with the server's.
pub(crate) struct Confirmed {
    /// The resourceVersion up to which every change has been applied.
    pub progress: u64,
    /// When its last list ended.
    pub listed_at: Option<Instant>,
    /// A number that is another after any doubt, list or change of status.
    pub serial: u64,
}

impl WatchSlot {
    /// A number that is another after any doubt, list or change of status.
    pub fn run(&self) -> u64 {
        self.revision.max(self.doubted)
    }

    /// Whether its versions, and those of its records, can be compared with the server's.
    pub fn is_confirmed(&self) -> bool {
        self.status.state == State::Synced && !self.is_in_doubt
    }
}

impl StoreState {
    /// `is_narrowed` says that its watches have a selector.
    pub fn new(is_narrowed: bool) -> Self {
        Self {
            table: Table::default(),
            subscribers: HashMap::default(),
            audience: Audience::default(),
            needs: Needs::default(),
            watches: BTreeMap::new(),
            intake: Intake::default(),
            pinned: None,
            served: Err(Status::new(State::Syncing, "waiting for discovery")),
            wide_access: WideAccess::Untried,
            exit: if is_narrowed {
                Exit::Unselected
            } else {
                Exit::Deleted
            },
            serial: 0,
        }
    }

    pub(super) fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// Whether a new subscriber can share this store without changing the version that others see.
    pub fn can_serve(&self, demand: &Demand) -> bool {
        let served = self.served.as_ref().ok().map(|served| &served.version);
        self.pinned
            .as_ref()
            .or(served)
            .is_none_or(|version| demand.accepts_version(version))
    }

    /// Adds a subscriber that asks for no namespace yet. The first to need a version pins it.
    /// A [`rescope`](Self::rescope) has to follow under the same lock.
    pub fn subscribe(&mut self, demand: Demand) -> SubscriberId {
        if self.pinned.is_none() {
            self.pinned.clone_from(&demand.version);
        }
        let id = SubscriberId(self.next_serial());
        self.subscribers.insert(id, Subscriber::new(demand));
        id
    }

    /// An empty queue for a subscriber's changes from now on.
    pub fn listen(&mut self, id: SubscriberId) -> Arc<ChangeQueue> {
        self.subscribers
            .get_mut(&id)
            .map(Subscriber::listen)
            .unwrap_or_default()
    }

    /// The records that a subscriber's listeners are told of.
    pub fn seen_by(&self, id: SubscriberId) -> impl Iterator<Item = &Arc<Record>> {
        let subscriber = &self.subscribers[&id];
        self.table
            .covered(&subscriber.coverage)
            .flat_map(|(_, partition)| partition.records())
            .filter(|record| subscriber.demand.is_met_by(&record.shape().format))
    }

    pub fn is_cluster_scoped(&self) -> bool {
        self.served.as_ref().is_ok_and(|served| !served.namespaced)
    }

    /// Where the table keeps the objects of a namespace: under `""` if the resource is cluster-scoped.
    pub fn locate<'a>(&self, namespace: &'a str) -> &'a str {
        if self.is_cluster_scoped() {
            ""
        } else {
            namespace
        }
    }

    /// The watch that serves a namespace.
    pub fn route(&self, namespace: &str) -> Option<&WatchSlot> {
        self.watches
            .get(namespace)
            .or_else(|| self.watches.get(WIDE))
    }

    /// `None` unless a namespace is synced, with no doubt about a restore of etcd.
    pub fn confirmed(&self, namespace: &str) -> Option<Confirmed> {
        let namespace = self.locate(namespace);
        let watch = self.route(namespace)?;
        let is_lacking = self.intake.lacks(namespace) && !self.watches.contains_key(namespace);
        if !watch.is_confirmed() || is_lacking {
            return None;
        }
        let mut confirmed = Confirmed {
            progress: watch.progress,
            listed_at: watch.listed_at,
            serial: watch.run(),
        };
        if let Some(joined) = self.intake.joined(namespace) {
            confirmed.progress = confirmed.progress.max(joined.version);
            confirmed.listed_at = Some(joined.at);
            confirmed.serial = confirmed.serial.max(joined.serial);
        }
        Some(confirmed)
    }

    /// Whether a subscriber needs this namespace watched.
    pub fn needs(&self, namespace: &str) -> bool {
        self.needs.include(namespace)
    }

    /// Ends every watch, and every list beside one.
    pub fn end_watches(&mut self) {
        self.watches.clear();
        self.intake = Intake::default();
    }

    /// A watch's slot, unless it has been replaced.
    pub(super) fn slot(&mut self, watch: &WatchId) -> Option<&mut WatchSlot> {
        self.watches
            .get_mut(&watch.namespace)
            .filter(|slot| slot.serial == watch.serial)
    }

    pub(super) fn announce(&self, transition: &Transition<'_>) {
        let Some(record) = transition.new.or(transition.old) else {
            return;
        };
        for id in self.audience.of(record.namespace()) {
            let subscriber = &self.subscribers[&id];
            if subscriber.coverage.contains(record.namespace()) {
                subscriber.announce(transition);
            }
        }
    }

    /// Tells the listeners of records that have been taken out of the table.
    pub(super) fn announce_exits(&self, records: &[Arc<Record>], exit: Exit) {
        for old in records {
            self.announce(&Transition {
                old: Some(old),
                new: None,
                last: None,
                exit,
                listed: true,
            });
        }
    }

    /// Removes every record.
    pub fn clear(&mut self, exit: Exit) {
        let all = self.table.extract(|_| true, |_| true);
        self.announce_exits(&all, exit);
    }
}
