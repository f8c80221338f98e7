//! The resolver that answers from the cache.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{StreamExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Error, ObjectId, Ownership, ResolveOwner, State,
    fetch::{self, Fetched, Wanted},
    kinds::Kinds,
    walk::{Link, walk},
};
use crate::cache::{
    self, Cache, Change, Entry, Mode, Namespaces, OwnerRef, Query, Reach, Scope, View,
};

/// Kinds and single owners that no walk has met for this long are let go.
const IDLE: Duration = Duration::from_secs(30);
const SWEEP: Duration = Duration::from_secs(10);
/// At most 20 gets a second.
const BETWEEN_GETS: Duration = Duration::from_millis(50);
const BETWEEN_DISCOVERIES: Duration = Duration::from_secs(5);
/// How long [`ResolveOwner::resolve`] waits for a chain that is pending.
const PATIENCE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(25);

/// Walks owner references in the cache. Clones share everything.
///
/// Each kind that a walk meets is followed as metadata within the resolver's [`Reach`], and let go
/// 30 s after the last walk through it. Where a kind may not be listed, owners are read with gets,
/// at most 20 a second and remembered for 30 s. Tenants write owner references, so Secrets and
/// Events are never read, and at most 64 custom kinds are watched and 10,000 owners remembered.
#[derive(Clone)]
pub struct Resolver {
    shared: Arc<Shared>,
    tasks: Arc<Mutex<Vec<AbortOnDropHandle<()>>>>,
}

struct Shared {
    cache: Cache,
    follow_sole_owner: AtomicBool,
    kinds: Mutex<Kinds>,
    fetched: Mutex<Fetched>,
    /// The views given to `keep_resolved`.
    roots: Mutex<Vec<View>>,
    wanted: Notify,
}

impl Resolver {
    /// A resolver that may follow kinds within `reach`. Call it inside a tokio runtime.
    pub fn new(cache: &Cache, reach: Reach) -> Self {
        Self::with_kinds(cache, Kinds::new(cache, reach, true))
    }

    /// A resolver that starts no watch and reads each owner with a get, for a few one-off questions.
    pub fn without_watches(cache: &Cache) -> Self {
        Self::with_kinds(cache, Kinds::new(cache, Namespaces::all().into(), false))
    }

    fn with_kinds(cache: &Cache, kinds: Kinds) -> Self {
        let (follow_sole_owner, fetched, roots, wanted) = Default::default();
        let shared = Arc::new(Shared {
            cache: cache.clone(),
            follow_sole_owner,
            kinds: kinds.into(),
            fetched,
            roots,
            wanted,
        });
        let tasks = [
            tokio::spawn(shared.clone().fetch()),
            tokio::spawn(shared.clone().maintain()),
        ];
        Self {
            shared,
            tasks: Arc::new(Mutex::new(tasks.map(AbortOnDropHandle::new).into())),
        }
    }

    /// Changes where it may follow kinds.
    pub fn set_reach(&self, reach: Reach) {
        self.shared.kinds.lock().set_reach(reach);
    }

    /// Whether to also follow an object's only owner when that is no controller. Default: no.
    pub fn set_follow_sole_owner(&self, follow: bool) {
        self.shared.follow_sole_owner.store(follow, Relaxed);
    }

    /// Keeps the chains of a view's objects in the cache from now on, so that
    /// [`resolve_cached`](Self::resolve_cached) finds them there.
    pub fn keep_resolved<K>(&self, view: &View<K>) {
        let (shared, mut changes) = (self.shared.clone(), view.cast::<()>().changes());
        self.shared.roots.lock().push(view.cast());
        let task = async move {
            let mut last = Vec::new();
            while let Some(change) = changes.next().await {
                let is_news = match &change {
                    Change::Updated { old, new } => old.owners() != new.owners(),
                    change => !change.is_removal() && change.entry().owners() != last,
                };
                if is_news {
                    last = change.entry().owners().into();
                    shared.walk(change.entry().into());
                }
            }
        };
        self.tasks
            .lock()
            .push(AbortOnDropHandle::new(tokio::spawn(task)));
    }

    /// The owners of an object as far as the cache has them, without waiting. What is lacking is
    /// fetched for the next call.
    pub fn resolve_cached<K>(&self, object: &Entry<K>) -> Ownership {
        self.shared.walk(object.into())
    }

    /// The owners of an object that you have, waiting up to 10 s while they are pending.
    pub async fn resolve_entry<K>(&self, object: &Entry<K>) -> Ownership {
        let (deadline, discovery) = (
            Instant::now() + PATIENCE,
            self.shared.cache.connection().discovery(),
        );
        loop {
            let answer = self.resolve_cached(object);
            let is_new_kind = answer.state == State::UnknownKind
                && discovery
                    .kind(answer.owner.group(), &answer.owner.kind)
                    .await
                    .is_ok();
            if (answer.state != State::Pending && !is_new_kind) || Instant::now() >= deadline {
                return answer;
            }
            sleep(POLL).await;
        }
    }

    /// The views that it holds at the moment.
    pub fn views(&self) -> Vec<View> {
        let roots = self.shared.roots.lock().clone();
        self.shared
            .kinds
            .lock()
            .views()
            .cloned()
            .chain(roots)
            .collect()
    }

    /// An object by name: from the cache if its kind is there, else from the server.
    async fn find(&self, id: &ObjectId) -> Result<Entry, Error> {
        let cache = &self.shared.cache;
        let served = cache
            .connection()
            .discovery()
            .kind(id.group(), &id.kind)
            .await?;
        let is_it = |entry: &Entry| id.uid.is_empty() || entry.uid() == id.uid;
        let views = self
            .views()
            .into_iter()
            .filter(|view| *view.resource() == served.name);
        if let Some(cached) = views
            .filter_map(|view| view.entry(&id.namespace, &id.name).ok()?)
            .find(is_it)
        {
            return Ok(cached);
        }
        let live = cache.live_resource(served.name.clone(), Scope::all().mode(Mode::Metadata));
        live.read_one(&id.namespace, &id.name)
            .await?
            .filter(is_it)
            .ok_or_else(|| Error::NotFound(id.clone().into()))
    }
}

impl ResolveOwner for Resolver {
    fn resolve<'a>(&'a self, object: &'a ObjectId) -> BoxFuture<'a, Result<Ownership, Error>> {
        Box::pin(async { Ok(self.resolve_entry(&self.find(object).await?).await) })
    }

    /// Looks among the views given to [`Resolver::keep_resolved`] and the kinds above their objects.
    fn dependents<'a>(
        &'a self,
        object: &'a ObjectId,
    ) -> BoxFuture<'a, Result<Vec<ObjectId>, Error>> {
        Box::pin(async { super::dependents(&(&self.find(object).await?).into(), &self.views()) })
    }
}

impl Shared {
    fn walk(&self, start: Link) -> Ownership {
        walk(
            start,
            self.follow_sole_owner.load(Relaxed),
            |owner, namespace| self.look(owner, namespace),
        )
    }

    fn look(&self, owner: &OwnerRef, namespace: &str) -> Link {
        let found = self.kinds.lock().view(owner.group(), &owner.kind);
        let (served, view) = match found {
            Ok(found) => found,
            Err(state) => return Link::unread(ObjectId::of_owner(owner, namespace), state),
        };
        let namespace = if served.namespaced { namespace } else { "" };
        let id = || ObjectId {
            api_version: served.api_version(),
            ..ObjectId::of_owner(owner, namespace)
        };
        let watched = match view.accept_stale().entry(namespace, &owner.name) {
            // A cluster-scoped object cannot have a namespaced owner.
            _ if served.namespaced && namespace.is_empty() => {
                return Link::unread(id(), State::MissingOwner);
            }
            Ok(Some(entry)) if entry.uid() == owner.uid => return Link::from(&entry),
            Ok(_) => true,
            Err(
                cache::Error::Forbidden { .. }
                | cache::Error::Uncached { .. }
                | cache::Error::Request { .. },
            ) => false,
            Err(cache::Error::NotFollowed { .. }) => return Link::unread(id(), State::Forbidden),
            Err(_) => return Link::unread(id(), State::Pending),
        };
        let (link, is_new) = self.fetched.lock().look(Wanted {
            id: id(),
            served,
            watched,
        });
        if is_new {
            self.wanted.notify_one();
        }
        link
    }

    async fn fetch(self: Arc<Self>) {
        loop {
            let next = self.fetched.lock().next();
            let Some((due, wanted)) = next else {
                self.wanted.notified().await;
                continue;
            };
            tokio::select! {
                biased;
                () = sleep_until(due) => {}
                () = self.wanted.notified() => continue,
            }
            let id = &wanted.id;
            let views: Vec<View> = self
                .kinds
                .lock()
                .views()
                .filter(|view| *view.resource() == wanted.served.name)
                .cloned()
                .collect();
            if views.iter().any(|view| {
                view.entry(&id.namespace, &id.name)
                    .is_ok_and(|found| found.is_some_and(|e| e.uid() == id.uid))
            }) {
                self.fetched.lock().forget(id);
                continue;
            }
            let link = fetch::read(self.cache.connection().client(), &wanted).await;
            self.fetched.lock().record(id, link);
            sleep(BETWEEN_GETS).await;
        }
    }

    /// Walks from every root whenever a view's status changes, as a kind that has synced may show
    /// the next one, and now and then, which marks what is still in use.
    async fn maintain(self: Arc<Self>) {
        let (mut statuses, discovery) = (
            self.cache.status_changes(),
            self.cache.connection().discovery(),
        );
        let mut asked = None::<Instant>;
        loop {
            let roots = self.roots.lock().clone();
            for (root, namespace) in roots
                .iter()
                .flat_map(|root| root.namespaces().into_iter().map(move |name| (root, name)))
                .collect::<Vec<_>>()
            {
                let mut entries = root
                    .accept_stale()
                    .entries(&Query::namespace(namespace))
                    .unwrap_or_default();
                entries.dedup_by(|one, other| one.owners() == other.owners());
                entries
                    .iter()
                    .for_each(|entry| drop(self.walk(entry.into())));
                tokio::task::coop::consume_budget().await;
            }
            self.kinds.lock().release(IDLE);
            self.fetched.lock().release(IDLE);
            let missed = self.kinds.lock().missed.take();
            if asked.is_none()
                || (missed.is_some() && asked.is_some_and(|at| at.elapsed() >= BETWEEN_DISCOVERIES))
            {
                let (group, kind) = missed.clone().unwrap_or((String::new(), "Pod".into()));
                asked = Some(Instant::now());
                if discovery.kind(&group, &kind).await.is_ok() {
                    continue;
                }
            }
            sleep(10 * POLL).await;
            let _ = timeout(
                if missed.is_some() {
                    BETWEEN_DISCOVERIES
                } else {
                    SWEEP
                },
                statuses.next(),
            )
            .await;
        }
    }
}

impl std::fmt::Debug for Resolver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Resolver").field(&self.views()).finish()
    }
}
