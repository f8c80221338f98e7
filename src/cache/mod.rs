//! The shared cache: one watch a resource, packed objects, and views that say how true they are.
//!
//! ```no_run
//! use std::time::Duration;
//! use watchkeeper::{
//!     cache::{Cache, Query, Scope},
//!     connection::{Connection, Credentials},
//!     k8s_openapi::api::core::v1::Pod,
//! };
//!
//! # async fn demo() -> Result<(), Box<dyn std::error::Error>> {
//! let cache = Cache::new(Connection::open(Credentials::infer()).await?);
//! let pods = cache.follow::<Pod>(Scope::all());
//! pods.synced(Duration::from_secs(30)).await?;
//! for pod in pods.list(&Query::namespace("shop").labels("app=web".parse()?)).await? {
//!     println!("{:?}", pod.metadata.name);
//! }
//! # Ok(()) }
//! ```

#[path = "record/body.rs"]
mod body;
#[path = "view/changes.rs"]
mod changes;
#[path = "watch/context.rs"]
mod context;
#[path = "record/decoded.rs"]
mod decoded;
#[path = "record/entry.rs"]
mod entry;
#[path = "scope/fields.rs"]
mod fields;
#[path = "view/handle.rs"]
mod handle;
#[path = "scope/labels.rs"]
mod labels;
#[path = "view/live.rs"]
mod live;
#[path = "store/change_queue.rs"]
mod mailbox;
#[cfg(feature = "testing")]
#[path = "view/memory.rs"]
mod memory;
#[path = "scope/namespaces.rs"]
mod namespaces;
#[path = "record/objects.rs"]
mod objects;
#[path = "codec/packer.rs"]
mod pack;
#[path = "scope/plan.rs"]
mod plan;
#[path = "store/query.rs"]
mod query;
#[path = "scope/reach.rs"]
mod reach;
#[path = "store/subscriber.rs"]
mod reader;
#[path = "record/packed.rs"]
mod record;
#[path = "watch/reflector.rs"]
mod reflector;
#[path = "record/scan.rs"]
mod scan;
#[path = "scope/request.rs"]
mod scope;
#[path = "sets/selection.rs"]
mod selection;
#[path = "sets/applied.rs"]
mod sets;
#[path = "store/state.rs"]
mod shelf;
mod status;
#[path = "store/shared.rs"]
mod store;
#[path = "store/table.rs"]
mod table;
#[path = "view/window.rs"]
mod view;
#[path = "watch/source.rs"]
mod wire;

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures::{StreamExt, stream::BoxStream};
use kube::{Api, core::DynamicObject};
use parking_lot::Mutex;
use tokio::sync::watch;

pub use self::{
    changes::{Change, Changes},
    entry::{Entry, Object},
    fields::FieldSelector,
    labels::LabelSelector,
    namespaces::Namespaces,
    objects::Objects,
    query::{Index, Query},
    reach::Reach,
    record::OwnerRef,
    scope::{Mode, Policy, Scope},
    selection::{Expanded, NamespaceFilter, Preset, ResourceRule, Selection},
    sets::{ResourceStatus, Sets},
    status::{Error, InvalidScope, State, Status},
    view::View,
};
use self::{
    context::Context,
    entry::Access,
    handle::Handle,
    namespaces::Coverage,
    reader::{Demand, Reader},
    record::Detail,
    store::{Store, StoreKey},
};
use crate::connection::{Connection, DiscoveryError, ResourceName, writes::Write};

/// A little more than the minute between two bookmarks.
const DEFAULT_PATIENCE: Duration = Duration::from_secs(75);

/// The cache of one cluster. Clones share everything.
#[derive(Clone)]
pub struct Cache(Arc<Inner>);

struct Inner {
    context: Arc<Context>,
    /// Held while a reader joins or leaves, so that none joins a store that is closing.
    stores: Mutex<Vec<Arc<Store>>>,
}

/// The figures of one resource, over all of its watches.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Objects held.
    pub objects: usize,
    /// Their packed size, without what they share.
    pub bytes: usize,
    /// Watches that are open or being retried.
    pub watches: usize,
    /// Whether every view of the resource can be read.
    pub synced: bool,
    /// Lists after the first.
    pub relists: u64,
    /// Failed lists and watches.
    pub errors: u64,
}

impl Cache {
    /// An empty, running cache. Call it inside a tokio runtime, where its watches will run.
    pub fn new(connection: Connection) -> Self {
        Self::with_patience(connection, DEFAULT_PATIENCE)
    }

    /// Like [`new`](Self::new), with the time that a page of a list may take and that a watch may
    /// be silent before it is opened again. The default is 75 s.
    pub fn with_patience(connection: Connection, patience: Duration) -> Self {
        let context = Context {
            connection,
            policy: Policy::default().into(),
            patience,
            running: watch::Sender::new(true),
            abandoned: Default::default(),
            status_changed: watch::Sender::new(()),
            requests: watch::Sender::new(()),
            runtime: tokio::runtime::Handle::current(),
        };
        Self(Arc::new(Inner {
            context: context.into(),
            stores: Mutex::default(),
        }))
    }

    /// The connection that it reads from.
    pub fn connection(&self) -> &Connection {
        &self.0.context.connection
    }

    /// Limits what is cached, for present and future views.
    pub fn set_policy(&self, policy: Policy) {
        if std::mem::replace(&mut *self.0.context.policy.write(), policy.clone()) != policy {
            self.stores()
                .iter()
                .for_each(|store| store.reconfigure(|_| ()));
        }
    }

    /// Follows the resource of a Rust type, in that type's version, until the view is dropped.
    /// `PartialObjectMeta<K>` follows only metadata. The resource need not exist yet.
    pub fn follow<K: Object<DynamicType = ()>>(&self, scope: Scope) -> View<K> {
        let (version, mode) = match K::metadata_api() {
            true => (None, Mode::Metadata),
            false => (Some(K::version(&()).into()), Mode::Full),
        };
        self.join(ResourceName::of::<K>(), version, mode, scope)
    }

    /// Follows a resource by name, in whichever version is served, until the view is dropped.
    pub fn follow_resource(&self, resource: ResourceName, scope: Scope) -> View {
        let mode = if resource.is_secrets() {
            Mode::Metadata
        } else {
            Mode::Full
        };
        self.join(resource, None, mode, scope)
    }

    /// A view that reads from the server and starts no watch. Unlike [`Mode::None`] it can ask for
    /// metadata only, which is its default for Secrets.
    pub fn live_resource(&self, resource: ResourceName, scope: Scope) -> View {
        self.follow_resource(
            resource,
            Scope {
                live: true,
                ..scope
            },
        )
    }

    /// kube's own client for any resource, for live lists and watches, in a namespace or in all.
    ///
    /// # Errors
    /// When the resource is not served, or discovery fails.
    pub async fn api(
        &self,
        resource: &ResourceName,
        namespace: Option<&str>,
    ) -> Result<Api<DynamicObject>, DiscoveryError> {
        let (served, client) = (
            self.connection().discovery().resource(resource).await?,
            self.connection().client(),
        );
        Ok(match namespace.filter(|_| served.namespaced) {
            Some(namespace) => Api::namespaced_with(client, namespace, &served.api_resource()),
            None => Api::all_with(client, &served.api_resource()),
        })
    }

    /// Waits until every view can be read.
    ///
    /// # Errors
    /// When `timeout` passes first. The error names the resources that are behind, and why.
    pub async fn synced(&self, timeout: Duration) -> Result<(), Error> {
        let worst = |store: &Arc<Store>| {
            let status = store
                .shelf
                .read()
                .readers
                .values()
                .map(|reader| reader.status.clone())
                .max_by_key(|s| s.state)?;
            (!status.state.is_ready()).then(|| (store.key.resource.clone(), status))
        };
        self.wait(timeout, || self.stores().iter().filter_map(worst).collect())
            .await
    }

    /// Yields after the status or the scope of any view has changed. Changes in a burst are merged.
    pub fn status_changes(&self) -> BoxStream<'static, ()> {
        crate::ticks(&self.0.context.status_changed).boxed()
    }

    /// Closes every watch and waits until they are closed. Views keep their objects and turn stale.
    pub async fn stop(&self) {
        self.0.context.running.send_replace(false);
        let is_open = |shelf: &shelf::Shelf| {
            shelf
                .watches
                .values()
                .any(|slot| slot.status.state == State::Synced)
        };
        let stopped = async {
            self.0.context.requests.closed().await;
            for store in self.stores() {
                store
                    .until(|shelf| !is_open(shelf) || store.is_filled_by_hand())
                    .await;
            }
        };
        tokio::select! {
            () = stopped => {}
            () = self.0.context.running_is(true) => {}
        }
    }

    /// Stops the cache when `signal` resolves.
    pub fn stop_on(&self, signal: impl Future<Output = ()> + Send + 'static) {
        let (context, mut dropped) = (
            Arc::downgrade(&self.0.context),
            self.0.context.status_changed.subscribe(),
        );
        self.0.context.runtime.spawn(async move {
            tokio::select! {
                () = signal => drop(context.upgrade().map(|context| context.running.send_replace(false))),
                () = async { while dropped.changed().await.is_ok() {} } => {}
            }
        });
    }

    /// Opens the watches again after [`stop`](Self::stop). Listeners get what they missed.
    pub fn start(&self) {
        self.0.context.running.send_replace(true);
    }

    /// The figures of every followed resource.
    pub fn stats(&self) -> BTreeMap<ResourceName, Stats> {
        let mut all = BTreeMap::new();
        for store in self.stores() {
            let stats = all.entry(store.key.resource.clone()).or_insert(Stats {
                synced: true,
                ..Stats::default()
            });
            let shelf = store.shelf.read();
            stats.objects += shelf.table.objects;
            stats.bytes += shelf.table.bytes;
            stats.watches += shelf.watches.len();
            stats.synced &= shelf
                .readers
                .values()
                .all(|reader| reader.status.state.is_ready());
            stats.relists += store.relists.load(Relaxed);
            stats.errors += store.errors.load(Relaxed);
        }
        all
    }

    /// Stops, drops every object, and makes every read fail with `cause`.
    pub(crate) async fn abandon(&self, cause: &str) {
        self.0.context.abandoned.get_or_init(|| cause.into());
        self.stop().await;
        for store in self.stores() {
            store.close();
            store.reconfigure(|shelf| {
                let dropped = shelf.table.extract(|_| true, |_| true);
                shelf.announce_exits(&dropped, mailbox::Exit::Unfollowed);
                shelf.served = Err(Status::new(State::Invalid, cause));
            });
            *store.packer.lock() = pack::Packer::default();
        }
    }

    /// Resolves once every view that will ever show a write does.
    pub(crate) async fn shown(&self, write: &Write) {
        if write.server == self.connection().transport().id() {
            for store in self
                .stores()
                .into_iter()
                .filter(|store| store.key.resource == write.resource)
            {
                store.until(|shelf| store.shows(shelf, write)).await;
            }
        }
    }

    async fn wait(
        &self,
        timeout: Duration,
        behind: impl Fn() -> Vec<(ResourceName, Status)>,
    ) -> Result<(), Error> {
        let mut changes = self.status_changes();
        let caught_up = async { while !behind().is_empty() && changes.next().await.is_some() {} };
        tokio::time::timeout(timeout, caught_up)
            .await
            .map_err(|_| Error::Timeout {
                waited: timeout,
                behind: behind(),
            })
    }

    fn stores(&self) -> Vec<Arc<Store>> {
        self.0.stores.lock().clone()
    }

    fn join<K>(
        &self,
        resource: ResourceName,
        version: Option<String>,
        default_mode: Mode,
        scope: Scope,
    ) -> View<K> {
        let mode = scope.mode.unwrap_or(default_mode);
        let detail = Detail {
            body: mode != Mode::Metadata,
            managed_fields: scope.managed_fields,
        };
        let demand = Demand {
            version,
            detail,
            cached: mode != Mode::None && !scope.live,
        };
        let key = StoreKey {
            resource,
            labels: scope.labels,
            fields: scope.fields,
        };

        let mut stores = self.0.stores.lock();
        let shared = stores
            .iter()
            .find(|store| store.key == key && store.shelf.read().can_serve(&demand))
            .cloned();
        let store = shared
            .clone()
            .unwrap_or_else(|| Store::new(key, self.0.context.clone()));
        let id = store.reconfigure(|shelf| {
            if shelf.pinned.is_none() && demand.version.is_some() {
                shelf.pinned.clone_from(&demand.version);
                shared
                    .iter()
                    .for_each(|store| store.rediscover.notify_one());
            }
            let (id, asked, coverage) = (
                shelf.next_serial(),
                Coverage::default(),
                Coverage::default(),
            );
            let (status, listeners) = (Status::SYNCED, Vec::new());
            let reader = Reader {
                demand,
                asked,
                active: false,
                unresolved: None,
                coverage,
                cached: false,
                settled: false,
                status,
                listeners,
            };
            shelf.readers.insert(id, reader);
            id
        });
        if shared.is_none() {
            store.open();
            stores.push(store.clone());
        }
        drop(stores);

        let access = Access {
            body: detail.body,
            keep_decoded: scope.keep_decoded,
        };
        let namespaces = Mutex::new((Namespaces::none(), None));
        let handle = Arc::new(Handle {
            cache: self.clone(),
            store,
            id,
            access,
            namespaces,
        });
        handle.set_namespaces(scope.namespaces);
        View::new(handle)
    }

    fn leave(&self, store: &Arc<Store>, id: u64) {
        let mut stores = self.0.stores.lock();
        if store
            .reconfigure(|shelf| shelf.readers.remove(&id).is_some() && shelf.readers.is_empty())
        {
            store.close();
            stores.retain(|other| !Arc::ptr_eq(other, store));
        }
    }
}

impl std::fmt::Debug for Cache {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_map().entries(self.stats()).finish()
    }
}
