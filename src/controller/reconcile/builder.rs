//! Says what wakes a controller, and what it then does.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use futures::{
    FutureExt, Stream, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};

use crate::controller::{
    Action, Key, Terminal, Watched,
    reconcile::descendants::{self, owner_key},
    reconcile::follow_set,
    reconcile::queue::{Backoff, Cause},
};
use crate::{
    BoxError,
    cache::{self, Entry, Object, View},
};

pub(crate) type Source = BoxStream<'static, (Key, Cause)>;
pub(crate) type Reconcile =
    dyn Fn(Key) -> BoxFuture<'static, Result<Action, BoxError>> + Send + Sync;

/// A controller of one primary resource, being built.
///
/// No reconcile starts until every view given here has synced, and none while one is stale. A
/// forbidden namespace holds back only the keys in it.
#[must_use]
pub struct Controller<K> {
    primary: View<K>,
    plan: Plan,
}

/// A controller that is ready for [`Runtime::add`](crate::controller::Runtime::add).
#[must_use]
pub struct Runnable {
    pub(crate) plan: Plan,
    pub(crate) reconcile: Arc<Reconcile>,
}

pub(crate) struct Plan {
    pub name: String,
    /// The primary view first.
    pub views: Vec<View>,
    pub sources: Vec<Source>,
    pub follow_set: Option<String>,
    pub resync: Option<Duration>,
    pub concurrency: usize,
    pub timeout: Option<Duration>,
    pub backoff: Backoff,
    pub leader_only: bool,
}

impl<K: 'static> Controller<K> {
    /// A controller that reconciles each object of `primary` when it changes. The name labels its
    /// metrics and logs.
    pub fn new(name: impl Into<String>, primary: impl Into<Watched<K>>) -> Self {
        let primary = primary.into();
        let plan = Plan {
            name: name.into(),
            views: Vec::new(),
            sources: Vec::new(),
            follow_set: None,
            resync: None,
            concurrency: 4,
            timeout: None,
            backoff: Backoff {
                min: Duration::from_millis(5),
                max: Duration::from_secs(1000),
            },
            leader_only: true,
        };
        Self {
            primary: primary.view.clone(),
            plan,
        }
        .source(primary, Cause::Changed, |entry| [Key::from(entry)])
    }

    /// Also reconciles an object when one of these, that has an owner reference to it, changes.
    pub fn owns<C: 'static>(self, children: impl Into<Watched<C>>) -> Self {
        let primary = self.primary.cast();
        self.watches(children, move |child| {
            child
                .owners()
                .iter()
                .filter_map(|owner| owner_key(&primary, child.namespace(), owner))
                .collect::<Vec<_>>()
        })
    }

    /// Also reconciles an object when one of these that it owns at any depth changes, or anything
    /// between the two. The kinds between are followed as metadata when they are first met, which
    /// takes the right to list and watch them: at most 16 kinds, and never Secrets or Events.
    pub fn descendants<C: 'static>(mut self, descendants: impl Into<Watched<C>>) -> Self {
        let descendants = descendants.into();
        self.plan.views.push(descendants.view.cast());
        self.plan
            .sources
            .push(descendants::keys(self.primary.cast(), descendants));
        self
    }

    /// Also reconciles the keys that `map` gives for each of these that changes. For an update it
    /// is asked about both the old and the new state.
    pub fn watches<W: 'static, I>(
        self,
        watched: impl Into<Watched<W>>,
        map: impl Fn(&Entry<W>) -> I + Send + 'static,
    ) -> Self
    where
        I: IntoIterator<Item = Key>,
    {
        self.source(watched.into(), Cause::Related, map)
    }

    /// Waits for a view that the reconciler reads, without being woken by it.
    pub fn reads<R>(mut self, view: &View<R>) -> Self {
        self.plan.views.push(view.cast());
        self
    }

    /// Also reconciles each key that a stream of your own yields.
    pub fn triggers(mut self, keys: impl Stream<Item = Key> + Send + 'static) -> Self {
        self.plan
            .sources
            .push(keys.map(|key| (key, Cause::Triggered)).boxed());
        self
    }

    /// Also reconciles every object at this interval, behind fresh changes. Default: never.
    pub fn resync(mut self, interval: Duration) -> Self {
        self.plan.resync = Some(interval.max(Duration::from_millis(1)));
        self
    }

    /// Keeps the namespaces of all of this controller's views equal to those of a FollowSet, and
    /// empty while there is no such set. Make the views with [`cache::Namespaces::none`].
    pub fn namespaces_from(mut self, follow_set: impl Into<String>) -> Self {
        self.plan.follow_set = Some(follow_set.into());
        self
    }

    /// How many keys may be reconciled at once. Default: 4.
    pub fn concurrency(mut self, limit: usize) -> Self {
        self.plan.concurrency = limit.max(1);
        self
    }

    /// Cancels a reconcile that takes longer, and counts it as failed. Default: no limit.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.plan.timeout = Some(limit);
        self
    }

    /// The wait after a key's first failure, and the cap that it doubles up to. Default: 5 ms and 1000 s.
    pub fn backoff(mut self, min: Duration, max: Duration) -> Self {
        self.plan.backoff = Backoff { min, max };
        self
    }

    /// Runs on standbys too. The reconciler then has to check [`Leadership`](crate::controller::Leadership)
    /// before it writes. Every object is reconciled again when this replica becomes the leader.
    pub fn on_every_replica(mut self) -> Self {
        self.plan.leader_only = false;
        self
    }

    /// Finishes with a reconciler that gets keys, also those of objects that are gone.
    pub fn reconcile_keys<C, F, E>(
        mut self,
        reconcile: impl Fn(Key, Arc<C>) -> F + Send + Sync + 'static,
        context: Arc<C>,
    ) -> Runnable
    where
        C: Send + Sync + 'static,
        F: Future<Output = Result<Action, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        if let Some(name) = &self.plan.follow_set {
            let (set, steering) = follow_set::steer(name, self.plan.views.clone());
            self.plan.views.push(set);
            self.plan.sources.push(steering);
        }
        let reconcile = move |key| {
            reconcile(key, context.clone())
                .map(|result| result.map_err(Into::into))
                .boxed()
        };
        Runnable {
            plan: self.plan,
            reconcile: Arc::new(reconcile),
        }
    }

    fn source<W: 'static, I>(
        mut self,
        watched: Watched<W>,
        cause: Cause,
        map: impl Fn(&Entry<W>) -> I + Send + 'static,
    ) -> Self
    where
        I: IntoIterator<Item = Key>,
    {
        self.plan.views.push(watched.view.cast());
        let keys = watched
            .view
            .changes()
            .with_backlog()
            .flat_map(move |(change, listed)| {
                let keys = || {
                    change
                        .entries()
                        .filter(|_| watched.passes(&change))
                        .flat_map(&map)
                        .collect()
                };
                let mut keys: Vec<Key> =
                    catch_unwind(AssertUnwindSafe(keys)).unwrap_or_else(|_| {
                        tracing::error!(?change, "a predicate or a mapping panicked");
                        Vec::new()
                    });
                keys.dedup();
                let cause = if listed { Cause::Listed } else { cause };
                stream::iter(keys.into_iter().map(move |key| (key, cause)))
            });
        self.plan.sources.push(keys.boxed());
        self
    }
}

impl<K: Object> Controller<K> {
    /// Finishes with a reconciler as kube's `Controller` takes it. It is not called for an object
    /// that is gone. An error or a panic is retried with backoff, unless it is [`Terminal`].
    pub fn reconcile<C, F, E>(
        self,
        reconcile: impl Fn(Arc<K>, Arc<C>) -> F + Send + Sync + 'static,
        context: Arc<C>,
    ) -> Runnable
    where
        C: Send + Sync + 'static,
        F: Future<Output = Result<Action, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        // The views were synced when this turn began, so a lapse since then is not the key's fault.
        let (primary, reconcile) = (self.primary.accept_stale(), Arc::new(reconcile));
        let by_key = move |key: Key, context| {
            let (primary, reconcile) = (primary.clone(), reconcile.clone());
            async move {
                match primary.get(&key.namespace, &key.name).await {
                    Ok(Some(object)) => reconcile(object, context).await.map_err(Into::into),
                    Ok(None) | Err(cache::Error::NotFollowed { .. }) => Ok(Action::await_change()),
                    Err(error @ cache::Error::Decode { .. }) => Err(Terminal::new(error).into()),
                    Err(error) => Err::<_, BoxError>(error.into()),
                }
            }
        };
        self.reconcile_keys(by_key, context)
    }
}

impl<K> std::fmt::Debug for Controller<K> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Controller").field(&self.plan.name).finish()
    }
}

impl std::fmt::Debug for Runnable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Runnable").field(&self.plan.name).finish()
    }
}
