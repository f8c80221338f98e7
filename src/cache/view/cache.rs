//! The cache as a whole: its stores, its policy, stopping and starting, and its figures.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures::{Stream, StreamExt, stream::BoxStream};
use kube::{Api, core::DynamicObject};
use parking_lot::Mutex;
use tokio::sync::watch;

#[cfg(feature = "testing")]
use super::memory::{Filling, Fillings};
use super::{own_writes, scoping::Matcher};
use crate::{
    cache::{
        Error, Policy, State, Status,
        codec::Packer,
        store::{Demand, Exit, Followed, Store, StoreKey, StoreState, SubscriberId},
        watch::Context,
    },
    connection::{Connection, DiscoveryError, ResourceName, writes::Write},
};

/// A little more than the minute in which the API server answers a list or gives up.
const DEFAULT_PATIENCE: Duration = Duration::from_secs(75);

/// The cache of one cluster. Clones share everything.
///
/// ```no_run
/// use watchkeeper::{cache::{Cache, Scope}, connection::{Connection, Credentials}};
///
/// # async fn demo() -> Result<(), Box<dyn std::error::Error>> {
/// let cache = Cache::new(Connection::open(Credentials::infer()).await?);
/// let rollouts = cache.follow_resource("rollouts.argoproj.io".parse()?, Scope::all());
/// cache.synced(std::time::Duration::from_secs(30)).await?;
/// println!("{} rollouts", rollouts.count());
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Cache(Arc<Inner>);

struct Inner {
    context: Arc<Context>,
    /// Each has a subscriber. It is held while one joins or leaves, so that none joins a store that
    /// is closing. [`Store`] has the order of all locks.
    stores: Mutex<Vec<Arc<Store>>>,
    /// The stores of live views. They are here only to hear of a new policy, and of the cache's end.
    detached: Mutex<Vec<Weak<Store>>>,
    /// It lives for as long as any view has a glob or a selector.
    matcher: Mutex<Weak<Matcher>>,
    /// Told after the status or the scope of any subscriber in `stores` has changed, or one has left.
    any_status_changed: watch::Sender<()>,
    /// No other lock is taken under it.
    #[cfg(feature = "testing")]
    fillings: Mutex<Fillings>,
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
    /// How often it has gone back from protobuf to JSON: at most once for whole objects, and once
    /// for metadata.
    pub json_fallbacks: u64,
}

impl Cache {
    /// An empty, running cache. Call it inside a tokio runtime, where its watches will run.
    pub fn new(connection: Connection) -> Self {
        Self::with_patience(connection, DEFAULT_PATIENCE)
    }

    /// Like [`new`](Self::new), with the time that a page of a list may take. The default is 75 s.
    /// One below 20 s also shortens every watch to it, so a frozen one is noticed sooner.
    pub fn with_patience(connection: Connection, patience: Duration) -> Self {
        Self(Arc::new(Inner {
            context: Context::new(connection, patience).into(),
            stores: Mutex::default(),
            detached: Mutex::default(),
            matcher: Mutex::default(),
            any_status_changed: watch::Sender::new(()),
            #[cfg(feature = "testing")]
            fillings: Mutex::default(),
        }))
    }

    /// The connection that it reads from.
    pub fn connection(&self) -> &Connection {
        &self.0.context.connection
    }

    /// Tells its server from that of another cluster.
    pub(crate) fn server(&self) -> u64 {
        self.connection().transport().id()
    }

    /// Limits what is cached, for present and future views.
    pub fn set_policy(&self, policy: Policy) {
        let before = std::mem::replace(&mut *self.0.context.policy.write(), policy.clone());
        if before != policy {
            for store in self.stores_with_detached() {
                store.reconfigure(|_| ());
            }
        }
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
        let served = self.connection().discovery().resource(resource).await?;
        let client = self.connection().client();
        Ok(match namespace {
            Some(namespace) if served.namespaced => {
                Api::namespaced_with(client, namespace, &served.api_resource())
            }
            _ => Api::all_with(client, &served.api_resource()),
        })
    }

    /// Waits until every view can be read, but for those from [`live_resource`](Self::live_resource).
    ///
    /// # Errors
    /// When `timeout` passes first. The error names the resources that are behind, and why.
    pub async fn synced(&self, timeout: Duration) -> Result<(), Error> {
        let behind = || {
            let worst = |store: Arc<Store>| {
                Some((
                    store.key.resource.clone(),
                    worst_unready(&store.state.read())?,
                ))
            };
            self.stores().into_iter().filter_map(worst).collect()
        };
        until_none_behind(timeout, self.status_changes(), behind).await
    }

    /// Yields after the status or the scope of any view has changed, but for those from
    /// [`live_resource`](Self::live_resource). Changes in a burst are merged.
    /// [`View::status_changes`](super::View::status_changes) wakes for just one.
    pub fn status_changes(&self) -> BoxStream<'static, ()> {
        crate::ticks(&self.0.any_status_changed).boxed()
    }

    /// Closes every watch and waits until they are closed. Views keep their objects and turn stale.
    pub async fn stop(&self) {
        let context = &self.0.context;
        context.set_running(false);
        let has_synced_watch = |state: &StoreState| {
            state
                .watches
                .values()
                .any(|slot| slot.status.state == State::Synced)
        };
        let stopped = async {
            context.idle().await;
            for store in self.stores() {
                store
                    .until(|state| !has_synced_watch(state) || !store.is_open())
                    .await;
            }
        };
        tokio::select! {
            () = stopped => {}
            () = context.running_is(true) => {}
        }
    }

    /// Stops the cache when `signal` resolves.
    pub fn stop_on(&self, signal: impl Future<Output = ()> + Send + 'static) {
        let context = Arc::downgrade(&self.0.context);
        // The stream ends with the cache, and so does this task.
        let cache_dropped = self.status_changes().count();
        self.0.context.runtime.spawn(async move {
            tokio::select! {
                () = signal => {}
                _ = cache_dropped => return,
            }
            if let Some(context) = context.upgrade() {
                context.set_running(false);
            }
        });
    }

    /// Opens the watches again after [`stop`](Self::stop). Listeners get what they missed.
    pub fn start(&self) {
        self.0.context.set_running(true);
    }

    /// Makes compression the default.
    pub(crate) fn mark_remote(&self) {
        self.0.context.remote.get_or_init(|| ());
    }

    /// The figures of every followed resource.
    pub fn stats(&self) -> BTreeMap<ResourceName, Stats> {
        let mut all = BTreeMap::new();
        for store in self.stores() {
            let stats = all.entry(store.key.resource.clone()).or_insert(Stats {
                synced: true,
                json_fallbacks: self.0.context.fallbacks.count(&store.key.resource),
                ..Stats::default()
            });
            stats.relists += store.relists.load(Relaxed);
            stats.errors += store.errors.load(Relaxed);
            let state = store.state.read();
            stats.objects += state.table.objects();
            stats.bytes += state.table.bytes();
            stats.watches += state.watches.len();
            stats.synced &= worst_unready(&state).is_none();
        }
        all
    }

    /// What each of its views reads.
    pub(crate) fn followed(&self) -> Vec<Followed> {
        let mut all = Vec::new();
        for store in self.stores_with_detached() {
            let state = store.state.read();
            let subscribers = state.subscribers.values();
            all.extend(subscribers.map(|subscriber| store.followed_by(subscriber)));
        }
        all
    }

    /// Stops, drops every object, and makes every read fail with `cause`.
    pub(crate) async fn abandon(&self, cause: &str) {
        self.0.context.abandoned.get_or_init(|| cause.into());
        self.stop().await;
        for store in self.stores_with_detached() {
            store.close();
            store.reconfigure(|state| {
                state.clear(Exit::Unfollowed);
                state.served = Err(Status::new(State::Invalid, cause));
            });
            *store.packer.lock() = Packer::default();
        }
    }

    /// Resolves once every view that will ever show these writes does.
    pub(crate) async fn shown(&self, writes: &[Write]) {
        for store in self.stores() {
            own_writes::all_shown(&store, writes).await;
        }
    }

    /// Takes the check for restores out, to show that the simulation notices.
    #[cfg(test)]
    pub(in crate::cache) fn skip_checks_for_restores(&self) {
        self.0.context.skips_checks.get_or_init(|| ());
    }

    fn stores(&self) -> Vec<Arc<Store>> {
        self.0.stores.lock().clone()
    }

    fn stores_with_detached(&self) -> Vec<Arc<Store>> {
        let mut stores = self.stores();
        stores.extend(self.0.detached.lock().iter().filter_map(Weak::upgrade));
        stores
    }

    fn new_store(&self, key: StoreKey) -> Arc<Store> {
        Store::new(
            key,
            self.0.context.clone(),
            Some(self.0.any_status_changed.clone()),
        )
    }

    /// Subscribes to a store that can serve this demand, which is made if there is none.
    pub(super) fn join(&self, key: StoreKey, demand: Demand) -> (Arc<Store>, SubscriberId) {
        let mut stores = self.0.stores.lock();
        let fits = |store: &&Arc<Store>| store.key == key && store.state.read().can_serve(&demand);
        if let Some(store) = stores.iter().find(fits) {
            let pins_version = demand.version.is_some() && store.state.read().pinned.is_none();
            let id = store.subscribe(demand);
            if pins_version {
                store.rediscover.notify_one();
            }
            return (store.clone(), id);
        }
        let store = self.new_store(key);
        let id = store.subscribe(demand);
        store.open();
        stores.push(store.clone());
        (store, id)
    }

    /// Ends a subscription, and the store with its last one.
    pub(super) fn leave(&self, store: &Arc<Store>, id: SubscriberId) {
        let mut stores = self.0.stores.lock();
        let is_unused = store.unsubscribe(id);
        if is_unused {
            store.close();
            stores.retain(|other| !Arc::ptr_eq(other, store));
        }
    }

    /// The matcher that is in use, or else the one that `start` makes.
    pub(super) fn matcher(&self, start: impl FnOnce() -> Arc<Matcher>) -> Arc<Matcher> {
        let mut place = self.0.matcher.lock();
        let matcher = place.upgrade().unwrap_or_else(start);
        *place = Arc::downgrade(&matcher);
        matcher
    }

    /// An empty store for one live view, which no other view joins. So making and dropping such a
    /// view locks no shared store, and wakes nobody.
    pub(super) fn detached_store(
        &self,
        key: StoreKey,
        demand: Demand,
    ) -> (Arc<Store>, SubscriberId) {
        let known = self.connection().discovery().known_resource(&key.resource);
        let store = Store::new(key, self.0.context.clone(), None);
        {
            let mut detached = self.0.detached.lock();
            detached.retain(|store| store.strong_count() > 0);
            detached.push(Arc::downgrade(&store));
        }
        let id = store.reconfigure(|state| {
            if let Some(served) = known {
                state.served = Ok(served);
            }
            state.subscribe(demand)
        });
        store.open();
        (store, id)
    }

    /// Makes a filling the whole of its resource, in every store that there is of it.
    #[cfg(feature = "testing")]
    pub(super) fn pour(&self, filling: Filling) {
        let filling = Arc::new(filling);
        let resource = filling.resource();
        self.0
            .fillings
            .lock()
            .insert(resource.clone(), filling.clone());
        for store in self.stores() {
            if store.key.resource == *resource {
                filling.pour_into(&store);
            }
        }
    }

    /// Fills a new store with selectors, if its resource has been filled by hand.
    #[cfg(feature = "testing")]
    pub(super) fn pour_into_new(&self, store: &Arc<Store>) {
        let filling = self.0.fillings.lock().get(&store.key.resource).cloned();
        if let Some(filling) = filling
            && store.key.is_narrowed()
            && store.is_open()
        {
            filling.pour_into(store);
        }
    }
}

/// The worst status among a store's subscribers, unless all of them can be read.
fn worst_unready(state: &StoreState) -> Option<Status> {
    let statuses = state
        .subscribers
        .values()
        .map(|subscriber| &subscriber.assessment.status);
    statuses
        .filter(|status| !status.state.is_ready())
        .max_by_key(|status| status.state)
        .cloned()
}

/// Asks `behind` after each of the `changes`, until it names nothing.
pub(super) async fn until_none_behind(
    timeout: Duration,
    mut changes: impl Stream<Item = ()> + Unpin,
    behind: impl Fn() -> Vec<(ResourceName, Status)>,
) -> Result<(), Error> {
    let caught_up = async { while !behind().is_empty() && changes.next().await.is_some() {} };
    match tokio::time::timeout(timeout, caught_up).await {
        Ok(()) => Ok(()),
        Err(_) => Err(Error::Timeout {
            waited: timeout,
            behind: behind(),
        }),
    }
}

impl std::fmt::Debug for Cache {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_map().entries(self.stats()).finish()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use k8s_openapi::api::core::v1::ConfigMap;

    use super::*;
    use crate::{
        cache::{Scope, scope::plan::WIDE, store::Feed, watch::Sink},
        connection::writes::Outcome,
    };

    #[tokio::test]
    async fn a_watch_in_doubt_shows_no_write_by_its_version() {
        let cache = Cache::new(Connection::offline());
        let view = cache.fill::<ConfigMap>(&[]);
        let mut feed = Feed::by_hand(&view.handle.store, WIDE).unwrap();
        feed.bookmark(200);
        let write = Write {
            server: cache.connection().transport().id(),
            resource: view.resource().clone(),
            namespace: "shop".into(),
            name: "new".into(),
            uid: "new".into(),
            labels: BTreeMap::new(),
            outcome: Outcome::Stored { version: 120 },
            request: Default::default(),
        };
        feed.doubt();
        let writes = [write];
        let mut shown = cache.shown(&writes).boxed();
        let mut reached = view.reached("shop", 120).boxed();
        assert_eq!((&mut shown).now_or_never(), None);
        assert_eq!((&mut reached).now_or_never(), None);
        feed.report(Status::SYNCED);
        assert_eq!(shown.now_or_never(), Some(()));
        assert_eq!(reached.now_or_never(), Some(()));
    }

    #[tokio::test]
    async fn a_live_view_of_an_abandoned_cache_is_invalid() {
        let cache = Cache::new(Connection::offline());
        let view = cache.live_resource("pods".parse().unwrap(), Scope::all());
        cache.abandon("removed").await;
        assert_eq!(view.status().state, State::Invalid);
    }
}
