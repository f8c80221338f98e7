//! A store's state behind its lock, with what waits on it.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

use super::{
    state::{Followed, StoreState},
    subscriber::Subscriber,
};
use crate::{
    cache::{
        FieldSelector, LabelSelector,
        codec::Packer,
        record::Format,
        watch::{Context, Source},
    },
    connection::ResourceName,
};

/// What the views that share a store have in common.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct StoreKey {
    pub resource: ResourceName,
    pub labels: LabelSelector,
    pub fields: FieldSelector,
}

impl StoreKey {
    /// Whether a selector leaves objects out.
    pub fn is_narrowed(&self) -> bool {
        !self.labels.is_empty() || !self.fields.is_empty()
    }
}

/// One resource under one pair of selectors.
///
/// The cache's locks are taken in this order, and none is held across an `await`:
///
/// 1. a joint reach, or a filter of shards
/// 2. a view's namespaces
/// 3. the cache's place for its matcher
/// 4. the cache's list of stores
/// 5. a store's `state`
/// 6. the policy
/// 7. any one of: a store's `discovery`, a change queue, the recently decoded, the matcher
///
/// `packer` and the list of live views' stores are held with no other. Records are packed before
/// `state` is locked, so that readers wait only for the insert. A user's index function runs
/// under `state` for each write, but not for a build, whose own locks come just before `state`.
pub(crate) struct Store {
    pub key: StoreKey,
    pub context: Arc<Context>,
    pub state: RwLock<StoreState>,
    pub packer: Mutex<Packer>,
    /// Told when what discovery has said may no longer be true.
    pub rediscover: Notify,
    pub relists: AtomicU64,
    pub errors: AtomicU64,
    /// The cache's own, told after any subscriber here has been. A live view's store has none.
    any_status_changed: Option<watch::Sender<()>>,
    /// Told after every event and every change of status.
    pub(super) progressed: Notify,
    /// The task that keeps `served` true. `None` in a store that is closed or filled by hand,
    /// which also starts no watches.
    pub(super) discovery: Mutex<Option<AbortOnDropHandle<()>>>,
}

impl Store {
    pub fn new(
        key: StoreKey,
        context: Arc<Context>,
        any_status_changed: Option<watch::Sender<()>>,
    ) -> Arc<Self> {
        let packer = Packer::new(&context.policy.read());
        Arc::new(Self {
            state: RwLock::new(StoreState::new(key.is_narrowed())),
            key,
            context,
            packer: Mutex::new(packer),
            rediscover: Notify::new(),
            relists: AtomicU64::new(0),
            errors: AtomicU64::new(0),
            any_status_changed,
            progressed: Notify::new(),
            discovery: Mutex::new(None),
        })
    }

    /// Ends the tasks, which are what keeps a store without subscribers alive.
    pub fn close(&self) {
        *self.discovery.lock() = None;
        self.state.write().end_watches();
    }

    pub fn is_open(&self) -> bool {
        self.discovery.lock().is_some()
    }

    /// The requests for its objects in a namespace, or everywhere for `""`.
    pub fn source(&self, format: Format, namespace: &str) -> Source {
        Source {
            client: self.context.connection.client(),
            context: self.context.clone(),
            format,
            namespace: namespace.into(),
            labels: self.key.labels.clone(),
            fields: self.key.fields.clone(),
        }
    }

    /// What one of its subscribers reads.
    pub fn followed_by(&self, subscriber: &Subscriber) -> Followed {
        let policy = self.context.policy.read();
        Followed::by(subscriber, &self.key.resource, &self.key.fields, &policy)
    }

    /// An object with no name cannot be kept, and counts as an error.
    pub(super) fn has_name(&self, name: &str) -> bool {
        if name.is_empty() {
            self.errors.fetch_add(1, Relaxed);
        }
        !name.is_empty()
    }

    /// Wakes those who wait on the state, and if a status is news, those who wait on the cache.
    pub(super) fn wake(&self, is_news: bool) {
        if is_news && let Some(any_status_changed) = &self.any_status_changed {
            any_status_changed.send_replace(());
        }
        self.progressed.notify_waiters();
    }

    /// Resolves once `reached` holds, testing it after every change.
    pub async fn until(&self, reached: impl Fn(&StoreState) -> bool) {
        loop {
            // Enabled before the test, so that a change just after it is not missed.
            let mut progressed = pin!(self.progressed.notified());
            progressed.as_mut().enable();
            if reached(&self.state.read()) {
                return;
            }
            progressed.await;
        }
    }
}
