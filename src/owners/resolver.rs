//! The resolver that answers from the cache.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::{
    answer::{ObjectId, Ownership, State},
    dependents::dependents,
    resolve::{Error, ResolveOwner},
    retention::{Extent, Purpose},
    upkeep,
    walker::Walker,
};
use crate::cache::{Cache, Entry, Mode, Namespaces, Reach, Scope, Share, View};

/// How long [`ResolveOwner::resolve`] waits for a chain that is pending.
const PATIENCE: Duration = Duration::from_secs(10);

/// Walks owner references in the cache. Clones share everything.
///
/// Each kind that a walk meets is followed as metadata within the resolver's [`Reach`], and let go
/// 30 s after the last walk through it. Where a kind may not be listed, owners are read with gets,
/// at most 20 a second and remembered for 30 s. Tenants write owner references, so Secrets and
/// Events are never read, and at most 64 custom kinds are watched and 10,000 owners remembered.
///
/// ```no_run
/// use watchkeeper::{cache::{Cache, Namespaces, Query, Scope}, k8s_openapi::api::core::v1::Pod, owners::Resolver};
///
/// # async fn demo(cache: Cache) -> Result<(), watchkeeper::BoxError> {
/// let pods = cache.follow::<Pod>(Scope::namespace("shop"));
/// let resolver = Resolver::new(&cache, Namespaces::named(["shop"]).into());
/// resolver.keep_resolved(&pods);
/// pods.synced(std::time::Duration::from_secs(30)).await?;
/// for pod in pods.entries(&Query::all())? {
///     println!("{pod} belongs to {}", resolver.resolve_entry(&pod).await.owner);
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Resolver {
    walker: Arc<Walker>,
    /// Apart from `walker`, which the tasks hold, so that they end with the last clone.
    tasks: Arc<Mutex<Vec<AbortOnDropHandle<()>>>>,
    /// The reach that it was given last.
    reach: Arc<Mutex<Option<Share>>>,
}

impl Resolver {
    /// A resolver that may follow kinds within `reach`. Call it inside a tokio runtime.
    pub fn new(cache: &Cache, reach: Reach) -> Self {
        Self::start(Walker::new(cache, true), reach)
    }

    /// A resolver that starts no watch and reads each owner with a get, for a few one-off questions.
    pub fn without_watches(cache: &Cache) -> Self {
        Self::start(Walker::new(cache, false), Namespaces::all().into())
    }

    fn start(walker: Walker, reach: Reach) -> Self {
        let resolver = Self {
            walker: Arc::new(walker),
            tasks: Arc::default(),
            reach: Arc::default(),
        };
        resolver.set_reach(reach);
        resolver.spawn(upkeep::keep_chains(resolver.walker.clone()));
        for extent in Extent::ALL {
            resolver.spawn(upkeep::fetch_owners(resolver.walker.clone(), extent));
        }
        resolver.spawn(upkeep::discover_kinds(resolver.walker.clone()));
        resolver
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let task = AbortOnDropHandle::new(tokio::spawn(task));
        self.tasks.lock().push(task);
    }

    /// Changes where it may follow kinds.
    pub fn set_reach(&self, reach: Reach) {
        let share = self.add_reach(reach);
        let before = self.reach.lock().replace(share);
        drop(before);
    }

    /// Lets it follow kinds there too, until the share is dropped.
    pub(crate) fn add_reach(&self, reach: Reach) -> Share {
        self.add_to(Extent::Usual, reach)
    }

    /// The same for [`resolve_on_demand`](Self::resolve_on_demand).
    #[cfg_attr(not(feature = "operator"), expect(dead_code))]
    pub(crate) fn add_on_demand_reach(&self, reach: Reach) -> Share {
        self.add_to(Extent::OnDemand, reach)
    }

    fn add_to(&self, extent: Extent, reach: Reach) -> Share {
        let joint = self.walker.kinds.lock().reach(extent);
        joint.add(reach)
    }

    /// Whether to also follow an object's only owner when that is no controller. Default: no.
    pub fn set_follow_sole_owner(&self, follow: bool) {
        if self.walker.follow_sole_owner.swap(follow, Relaxed) != follow {
            self.walker.agenda.sweep_now();
        }
    }

    /// Keeps the chains of a view's objects in the cache from now on, so that
    /// [`resolve_cached`](Self::resolve_cached) finds them there.
    pub fn keep_resolved<K>(&self, view: &View<K>) {
        let root: View = view.cast();
        self.walker.roots.lock().push(root.clone());
        self.spawn(upkeep::follow_root(self.walker.clone(), root.changes()));
    }

    /// The owners of an object as far as the cache has them, without waiting. What is lacking is
    /// fetched for the next call.
    pub fn resolve_cached<K>(&self, object: &Entry<K>) -> Ownership {
        self.walker.walk(object, Purpose::Answer(Extent::Usual))
    }

    /// The owners of an object that you have, waiting up to 10 s while they are pending.
    pub async fn resolve_entry<K>(&self, object: &Entry<K>) -> Ownership {
        self.resolve_within(object, Extent::Usual).await
    }

    /// Like [`resolve_entry`](Self::resolve_entry), in a second reach. No chain is kept there, so
    /// nothing is followed in it until this is called.
    #[cfg_attr(not(feature = "operator"), expect(dead_code))]
    pub(crate) async fn resolve_on_demand<K>(&self, object: &Entry<K>) -> Ownership {
        self.resolve_within(object, Extent::OnDemand).await
    }

    async fn resolve_within<K>(&self, object: &Entry<K>, extent: Extent) -> Ownership {
        let deadline = Instant::now() + PATIENCE;
        let discovery = self.walker.cache.connection().discovery();
        let mut progress = self.walker.agenda.progress();
        loop {
            let answer = self.walker.walk(object, Purpose::Answer(extent));
            if Instant::now() >= deadline {
                return answer;
            }
            match answer.state {
                State::Pending => {
                    let _ = timeout_at(deadline, progress.changed()).await;
                }
                // Its CRD may be newer than what discovery remembers.
                State::UnknownKind => {
                    let top = &answer.owner;
                    if discovery.kind(top.group(), &top.kind).await.is_err() {
                        return answer;
                    }
                }
                _ => return answer,
            }
        }
    }

    /// The views that it holds at the moment.
    pub fn views(&self) -> Vec<View> {
        let mut views: Vec<View> = self
            .walker
            .kinds
            .lock()
            .views(Extent::Usual)
            .cloned()
            .collect();
        views.extend_from_slice(&self.walker.roots.lock());
        views
    }

    /// An object by name: from the cache if its kind is there, else from the server.
    async fn find(&self, id: &ObjectId) -> Result<Entry, Error> {
        let cache = &self.walker.cache;
        let served = cache
            .connection()
            .discovery()
            .kind(id.group(), &id.kind)
            .await?;
        let has_uid = |entry: &Entry| id.uid.is_empty() || entry.uid() == id.uid;
        let cached = self
            .views()
            .into_iter()
            .filter(|view| *view.resource() == served.name)
            .filter_map(|view| view.entry(&id.namespace, &id.name).ok()?)
            .find(has_uid);
        if let Some(cached) = cached {
            return Ok(cached);
        }
        let live = cache.live_resource(served.name.clone(), Scope::all().mode(Mode::Metadata));
        let found = live.read_one(&id.namespace, &id.name).await?;
        found
            .filter(has_uid)
            .ok_or_else(|| Error::NotFound(id.clone().into()))
    }
}

impl ResolveOwner for Resolver {
    fn resolve<'a>(&'a self, object: &'a ObjectId) -> BoxFuture<'a, Result<Ownership, Error>> {
        Box::pin(async {
            let entry = self.find(object).await?;
            Ok(self.resolve_entry(&entry).await)
        })
    }

    /// Looks among the views given to [`Resolver::keep_resolved`] and the kinds above their objects.
    fn dependents<'a>(
        &'a self,
        object: &'a ObjectId,
    ) -> BoxFuture<'a, Result<Vec<ObjectId>, Error>> {
        Box::pin(async {
            let entry = self.find(object).await?;
            dependents(&ObjectId::from(&entry), &self.views())
        })
    }
}

impl std::fmt::Debug for Resolver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Resolver").field(&self.views()).finish()
    }
}
