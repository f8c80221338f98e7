//! One resource under one pair of selectors, shared by all of its readers. Reflectors write to it.

use std::{
    collections::{BTreeMap, HashMap},
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::{Mutex, RwLock};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    FieldSelector, LabelSelector, State, Status,
    context::Context,
    mailbox::Exit,
    pack::{Packer, version_of},
    plan::{Verdict, WIDE},
    reader::Transition,
    record::{Format, Record, Shape},
    reflector::Reflector,
    scan::Scanned,
    shelf::Shelf,
    table::Table,
    wire::Source,
};
use crate::connection::{
    DiscoveryError, ResourceName, Served,
    writes::{Outcome, Write},
};

const REDISCOVER_SERVED: Duration = Duration::from_secs(300);
const REDISCOVER_MISSING: Duration = Duration::from_secs(2);
/// A starting API server may briefly lack its CRDs. Objects count as deleted only after this.
const MISSING_FOR_GOOD: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct StoreKey {
    pub resource: ResourceName,
    pub labels: LabelSelector,
    pub fields: FieldSelector,
}

/// A reflector's licence to write. It lapses when its watch is replaced.
pub(super) struct Feed {
    pub id: u64,
    pub namespace: String,
}

pub(super) struct Store {
    pub key: StoreKey,
    pub context: Arc<Context>,
    pub shelf: RwLock<Shelf>,
    pub packer: Mutex<Packer>,
    pub rediscover: Notify,
    pub relists: AtomicU64,
    pub errors: AtomicU64,
    progressed: Notify,
    /// `None` in a store that is filled by hand, which also starts no watches.
    discovery: Mutex<Option<AbortOnDropHandle<()>>>,
}

impl Store {
    pub fn new(key: StoreKey, context: Arc<Context>) -> Arc<Self> {
        let shelf = Shelf {
            table: Table::default(),
            readers: HashMap::new(),
            watches: BTreeMap::new(),
            pinned: None,
            served: Err(Status::new(State::Syncing, "waiting for discovery")),
            verdict: Verdict::Untried,
            serial: 0,
        };
        let (packer, rediscover, relists, errors, progressed, discovery) = Default::default();
        Arc::new(Self {
            key,
            context,
            shelf: shelf.into(),
            packer,
            rediscover,
            relists,
            errors,
            progressed,
            discovery,
        })
    }

    pub fn open(self: &Arc<Self>) {
        // Locked before the task starts, which may at once find the resource and want watches.
        let mut discovery = self.discovery.lock();
        *discovery = Some(AbortOnDropHandle::new(
            self.context.runtime.spawn(self.clone().discover()),
        ));
    }

    /// Ends the tasks, which are what keeps a store without readers alive.
    pub fn close(&self) {
        self.discovery.lock().take();
        self.shelf.write().watches.clear();
    }

    pub fn is_filled_by_hand(&self) -> bool {
        self.discovery.lock().is_none()
    }

    pub fn source(&self, format: Format, namespace: &str) -> Source {
        let (labels, fields) = (self.key.labels.clone(), self.key.fields.clone());
        let (client, patience) = (self.context.connection.client(), self.context.patience);
        Source {
            client,
            format,
            namespace: namespace.into(),
            labels,
            fields,
            patience,
        }
    }

    /// Changes the readers or what is served, and brings the watches and statuses into line.
    pub fn reconfigure<T>(self: &Arc<Self>, change: impl FnOnce(&mut Shelf) -> T) -> T {
        let mut shelf = self.shelf.write();
        let result = change(&mut shelf);
        self.settle(&mut shelf, false);
        result
    }

    fn settle(self: &Arc<Self>, shelf: &mut Shelf, listing: bool) {
        shelf.update_coverage(&self.key.resource, &self.context.policy.read());
        let is_open = !self.is_filled_by_hand();
        shelf.update_watches(listing, |feed, format| {
            let store = self.clone();
            let run = async move { Reflector::new(store, feed, format).run().await };
            is_open.then(|| AbortOnDropHandle::new(self.context.runtime.spawn(run)))
        });
        self.publish(shelf);
    }

    fn publish(&self, shelf: &mut Shelf) {
        shelf.update_statuses();
        self.context.status_changed.send_replace(());
        self.progressed.notify_waiters();
    }

    /// Keeps `served` true: the resource may appear, go, or change its version.
    async fn discover(self: Arc<Self>) {
        let mut missing_since = None;
        loop {
            let pinned = self.shelf.read().pinned.clone();
            let found = tokio::select! {
                biased;
                cause = self.context.interrupted() => Err(Status::new(State::Syncing, cause)),
                found = self.look_up(pinned.as_deref()) => found.map_err(Status::from),
            };
            let is_missing = found
                .as_ref()
                .is_err_and(|status| status.state == State::NotFound);
            missing_since = is_missing.then(|| missing_since.unwrap_or_else(Instant::now));
            let settled = found
                .as_ref()
                .is_ok_and(|served| pinned.is_none_or(|pinned| pinned == served.version));
            self.adopt(
                found,
                missing_since.is_some_and(|since| since.elapsed() > MISSING_FOR_GOOD),
            );
            self.context.usable().await;
            if !settled {
                sleep(REDISCOVER_MISSING).await;
            } else if timeout(REDISCOVER_SERVED, self.rediscover.notified())
                .await
                .is_ok()
            {
                let _ = self.context.connection.discovery().refresh().await;
            }
        }
    }

    async fn look_up(&self, pinned: Option<&str>) -> Result<Arc<Served>, DiscoveryError> {
        let (discovery, resource) = (self.context.connection.discovery(), &self.key.resource);
        if let Some(version) = pinned {
            match discovery.version(resource, version).await {
                Err(DiscoveryError::NotServed(_)) => {}
                found => return found,
            }
        }
        discovery.resource(resource).await
    }

    fn adopt(self: &Arc<Self>, found: Result<Arc<Served>, Status>, gone_for_good: bool) {
        let mut shelf = self.shelf.write();
        if gone_for_good {
            let gone = shelf.table.extract(|_| true, |_| true);
            shelf.announce_exits(&gone, Exit::Deleted);
        }
        // A failure to look is no reason to end watches that work.
        let no_news = shelf.served.is_ok()
            && found
                .as_ref()
                .is_err_and(|status| status.state != State::NotFound);
        if !no_news && shelf.served != found {
            if let Err(Status {
                state: State::NotFound,
                message,
            }) = &found
            {
                tracing::warn!(resource = %self.key.resource, cause = message, "cannot watch");
            }
            shelf.served = found;
            self.settle(&mut shelf, false);
        }
    }

    pub fn count_error(&self) {
        self.errors.fetch_add(1, Relaxed);
    }

    pub fn report(self: &Arc<Self>, feed: &Feed, status: Status) {
        let mut shelf = self.shelf.write();
        let Some(slot) = shelf.slot(feed).filter(|slot| slot.status != status) else {
            return;
        };
        let (resource, namespace, state) = (&self.key.resource, &feed.namespace, status.state);
        if state == State::Synced {
            tracing::info!(%resource, namespace, "the watch is back");
        } else if state != slot.status.state || slot.listed_at.is_none() {
            tracing::warn!(%resource, namespace, cause = status.message, "cannot watch");
        }
        slot.status = status;
        if feed.namespace == WIDE && matches!(state, State::Forbidden | State::Synced) {
            shelf.verdict = if state == State::Synced {
                Verdict::Allowed
            } else {
                Verdict::Forbidden
            };
            self.settle(&mut shelf, false);
        } else {
            self.publish(&mut shelf);
        }
    }

    /// Notes that the server has accepted a list, and returns the number to mark its objects with.
    pub fn begin_list(self: &Arc<Self>, feed: &Feed) -> u32 {
        let mut shelf = self.shelf.write();
        let Some(slot) = shelf.slot(feed) else {
            return 0;
        };
        // A list is no proof of the right to watch, so a refusal stands until that is open too.
        let is_refused = slot.status.state == State::Forbidden;
        slot.inherited.clear();
        if !is_refused {
            slot.status = Status::new(State::Stale, "listing");
        }
        if feed.namespace == WIDE && shelf.verdict != Verdict::Allowed && !is_refused {
            shelf.verdict = Verdict::Allowed;
            self.settle(&mut shelf, true);
        } else {
            self.publish(&mut shelf);
        }
        shelf.next_serial() as u32
    }

    /// Removes what the list did not hold, and marks the watch synced.
    pub fn finish_list(self: &Arc<Self>, feed: &Feed, list: u32, version: u64) {
        let mut guard = self.shelf.write();
        let Some(slot) = guard.slot(feed) else { return };
        self.relists.fetch_add(slot.held.is_some().into(), Relaxed);
        (slot.status, slot.held) = (Status::SYNCED, Some(slot.format.clone()));
        (slot.progress, slot.listed_at) = (version, Some(Instant::now()));
        let Shelf { table, watches, .. } = &mut *guard;
        let is_ours = |namespace: &str| if watches.contains_key(namespace) { namespace } else { WIDE } == feed.namespace;
        let inherited = &watches[&feed.namespace].inherited;
        let is_ahead = |record: &Record| {
            record.version > version && inherited.contains_key(&*record.namespace)
        };
        let missed = table.extract(is_ours, |record| {
            record.listed.load(Relaxed) != list && !is_ahead(record)
        });
        guard.announce_exits(&missed, self.exit());
        if feed.namespace == WIDE && guard.verdict != Verdict::Allowed {
            guard.verdict = Verdict::Allowed;
            self.settle(&mut guard, false);
        } else {
            self.publish(&mut guard);
        }
    }

    /// Stores an object from the list of this number, or else from a watch.
    pub fn put(&self, feed: &Feed, object: &Scanned<'_>, shape: &Arc<Shape>, list: Option<u32>) {
        let (namespace, name, version) = (
            object.text("namespace"),
            object.text("name"),
            version_of(object),
        );
        if name.is_empty() {
            return self.count_error();
        }
        if let Some(list) = list {
            let shelf = self.shelf.read();
            let known = shelf
                .table
                .get(&namespace, &name)
                .filter(|known| Arc::ptr_eq(&known.shape, shape));
            if !shelf.takes(&namespace, version, feed)
                || known.is_some_and(|known| known.is_at(&object.text("uid"), version))
            {
                let is_ours = shelf
                    .route(&namespace)
                    .is_some_and(|slot| slot.id == feed.id);
                if let Some(known) = known.filter(|_| is_ours) {
                    known.listed.store(list, Relaxed);
                }
                return;
            }
        }
        let new = Arc::new(self.packer.lock().pack(object, shape));
        new.listed.store(list.unwrap_or(0), Relaxed);
        self.write(feed, list.is_none().then_some(version), |shelf| {
            if shelf.takes(&namespace, version, feed) {
                let (old, listed) = (shelf.table.put(new.clone()), list.is_some());
                shelf.announce(&Transition {
                    old: old.as_ref(),
                    new: Some(&new),
                    last: None,
                    exit: Exit::Deleted,
                    listed,
                });
            }
        });
    }

    pub fn delete(&self, feed: &Feed, object: &Scanned<'_>, shape: &Arc<Shape>) {
        let last = Arc::new(self.packer.lock().plain(object, shape));
        self.write(feed, Some(last.version), |shelf| {
            if shelf.takes(&last.namespace, last.version, feed) {
                let old = shelf.table.remove(&last.namespace, last.name());
                shelf.announce(&Transition {
                    old: old.as_ref(),
                    new: None,
                    last: Some(&last),
                    exit: self.exit(),
                    listed: false,
                });
            }
        });
    }

    /// Bookmarks come about once a minute, which also makes them the time to tidy up.
    pub fn bookmark(&self, feed: &Feed, mark: &Scanned<'_>) {
        let is_first = self.write(feed, Some(version_of(mark)), |shelf| {
            let is_first = shelf.watches.keys().next() == Some(&feed.namespace);
            if is_first {
                shelf.table.forget_empty_namespaces();
            }
            is_first
        });
        if is_first {
            self.packer.lock().sweep();
        }
    }

    fn write<T>(
        &self,
        feed: &Feed,
        progress: Option<u64>,
        change: impl FnOnce(&mut Shelf) -> T,
    ) -> T {
        let mut shelf = self.shelf.write();
        let result = change(&mut shelf);
        if let Some((version, slot)) = progress.zip(shelf.slot(feed)) {
            slot.progress = version;
            drop(shelf);
            self.progressed.notify_waiters();
        }
        result
    }

    fn exit(&self) -> Exit {
        if self.key.labels.is_empty() && self.key.fields.is_empty() {
            Exit::Deleted
        } else {
            Exit::Unselected
        }
    }

    /// Resolves once `reached` holds, testing it after every change.
    pub async fn until(&self, reached: impl Fn(&Shelf) -> bool) {
        loop {
            let mut progressed = pin!(self.progressed.notified());
            progressed.as_mut().enable();
            if reached(&self.shelf.read()) {
                return;
            }
            progressed.await;
        }
    }

    /// Whether readers see a write, or never will.
    pub fn shows(&self, shelf: &Shelf, write: &Write) -> bool {
        let Some(slot) = shelf
            .route(&write.namespace)
            .filter(|slot| !slot.status.state.is_failed())
        else {
            return true;
        };
        let known = shelf
            .table
            .get(&write.namespace, &write.name)
            .filter(|known| known.uid() == write.uid);
        let Outcome::Stored { version } = write.outcome else {
            return known.is_none();
        };
        let field = |field: &str| (field == "metadata.name").then_some(&*write.name);
        let is_selected = self.key.fields.matches(field)
            && self
                .key
                .labels
                .matches(|key| write.labels.get(key).map(|v| &**v));
        slot.progress >= version || known.map_or(!is_selected, |known| known.version >= version)
    }
}
