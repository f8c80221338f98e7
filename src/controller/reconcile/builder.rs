//! Says what wakes a controller, and what it then does.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, Stream, StreamExt, TryFutureExt};

use super::{
    action::{Action, Terminal},
    key::Key,
    plan::{Plan, Runnable, Writing},
    queue::{Backoff, Cause, Priority, RateLimit},
    sources::{self, Wake, descendants, follow_set},
    views::{Need, Span},
};
use crate::{
    BoxError,
    cache::{self, Entry, Object, View},
    controller::{leader::gate::RunsOn, predicate::Watched},
};

/// A controller of one primary resource, being built.
///
/// No reconcile starts until every view given here has synced, and none while one is stale. A
/// forbidden namespace holds back only the keys in it. Other views are not waited for, and an
/// uncached view wakes nothing.
///
/// ```no_run
/// use std::sync::Arc;
/// use watchkeeper::{
///     BoxError,
///     cache::Scope,
///     controller::{Action, Controller},
///     k8s_openapi::api::apps::v1::{Deployment, ReplicaSet},
/// };
///
/// async fn reconcile(deployment: Arc<Deployment>, _: Arc<()>) -> Result<Action, BoxError> {
///     println!("{:?}", deployment.status);
///     Ok(Action::await_change())
/// }
///
/// # fn demo(cache: watchkeeper::cache::Cache, runtime: watchkeeper::controller::Runtime) -> Result<(), BoxError> {
/// let deployments = cache.follow::<Deployment>(Scope::all());
/// let replica_sets = cache.follow::<ReplicaSet>(Scope::all());
/// let controller = Controller::new("rollouts", &deployments).owns(&replica_sets).concurrency(8);
/// runtime.add(controller.reconcile(reconcile, Arc::new(())))?;
/// # Ok(()) }
/// ```
#[must_use]
pub struct Controller<K> {
    pub(super) primary: View<K>,
    /// The name of the FollowSet that chooses the namespaces.
    follow_set: Option<String>,
    pub(super) plan: Plan,
}

impl<K: 'static> Controller<K> {
    /// A controller that reconciles each object of `primary` when it changes. The name labels its
    /// metrics and logs.
    pub fn new(name: impl Into<String>, primary: impl Into<Watched<K>>) -> Self {
        let primary = primary.into();
        let view = primary.view.clone();
        let mut plan = Plan::new(name.into(), view.cast());
        let own_keys = sources::mapped(primary, Cause::Changed, |entry| [(Key::from(entry), None)]);
        plan.sources.push(own_keys);
        Self {
            primary: view,
            follow_set: None,
            plan,
        }
    }

    /// Also reconciles an object when one of these, that has an owner reference to it, changes.
    /// The [derived role](crate::controller::RuntimeBuilder::manifests) may get, create, patch and
    /// delete them.
    pub fn owns<C: 'static>(mut self, children: impl Into<Watched<C>>) -> Self {
        let mut children = children.into();
        children.is_local = true;
        self.plan
            .writings
            .push(Writing::of_children(&children.view));
        let primary = self.primary.cast();
        self.watches(children, move |child| {
            child
                .owners()
                .iter()
                .filter_map(|owner| sources::owner_key(&primary, child.namespace(), owner))
                .collect::<Vec<_>>()
        })
    }

    /// Also reconciles an object when one of these that it owns at any depth changes, or anything
    /// between the two. The kinds between are followed as metadata when they are first met, which
    /// takes the right to list and watch them: at most 16 kinds at a time, and never Secrets or
    /// Events. An object of the primary kind is passed through only if the primary view holds it.
    pub fn descendants<C: 'static>(mut self, descendants: impl Into<Watched<C>>) -> Self {
        let mut descendants = descendants.into();
        descendants.is_local = true;
        self.wait_for(&descendants);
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
        let map = move |entry: &Entry<W>| map(entry).into_iter().map(|key| (key, None));
        self.add_mapping(watched.into(), map)
    }

    /// Like [`watches`](Self::watches), and `map` also says how urgent each key is.
    pub fn watches_with_priority<W: 'static, I>(
        self,
        watched: impl Into<Watched<W>>,
        map: impl Fn(&Entry<W>) -> I + Send + 'static,
    ) -> Self
    where
        I: IntoIterator<Item = (Key, Priority)>,
    {
        let map = move |entry: &Entry<W>| {
            let keys = map(entry).into_iter();
            keys.map(|(key, priority)| (key, Some(priority)))
        };
        self.add_mapping(watched.into(), map)
    }

    fn add_mapping<W: 'static, I: IntoIterator<Item = (Key, Option<Priority>)>>(
        mut self,
        watched: Watched<W>,
        map: impl Fn(&Entry<W>) -> I + Send + 'static,
    ) -> Self {
        self.wait_for(&watched);
        let keys = sources::mapped(watched, Cause::Related, map);
        self.plan.sources.push(keys);
        self
    }

    fn wait_for<W>(&mut self, watched: &Watched<W>) {
        let need = if watched.is_optional {
            Need::Optional
        } else {
            Need::Required
        };
        let span = if watched.is_local {
            Span::KeysNamespace
        } else {
            Span::AnyNamespace
        };
        self.plan.views.add(watched.view.cast(), need, span);
    }

    /// Waits for a view that the reconciler reads, without being woken by it.
    pub fn reads<R>(mut self, view: &View<R>) -> Self {
        self.plan
            .views
            .add(view.cast(), Need::Required, Span::AnyNamespace);
        self
    }

    /// Also reconciles each key that a stream of your own yields.
    pub fn triggers(mut self, keys: impl Stream<Item = Key> + Send + 'static) -> Self {
        self.plan.sources.push(
            keys.map(|key| Wake::new(key, Cause::Triggered, None))
                .boxed(),
        );
        self
    }

    /// Also reconciles every object at this interval, behind fresh changes. Default: never.
    pub fn resync(mut self, interval: Duration) -> Self {
        self.plan.resync = Some(interval.max(Duration::from_millis(1)));
        self
    }

    /// Keeps the namespaces of all of this controller's views equal to those of a FollowSet, and
    /// empty while there is no such set. The set is read from the cluster of the primary view, and
    /// one with a `spec.cluster` counts as none. Make the views with [`cache::Namespaces::none`].
    pub fn namespaces_from(mut self, follow_set: impl Into<String>) -> Self {
        self.follow_set = Some(follow_set.into());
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

    /// Reconciles a key only when its changes have stopped for this long, or have gone on for ten
    /// times as long. A list, a resync, a retry and a requeue do not wait. Default: none.
    pub fn debounce(mut self, quiet: Duration) -> Self {
        self.plan.debounce = quiet;
        self
    }

    /// Starts at most so many reconciles a second in each cluster, of all keys together, after a
    /// first `burst`. Both are at least 1. Default: no limit.
    pub fn rate_limit(mut self, per_second: u32, burst: u32) -> Self {
        self.plan.rate_limit = Some(RateLimit::new(per_second, burst));
        self
    }

    /// Calls `hook` after each reconcile that fails, panics or times out. An action that it returns
    /// takes the place of the backoff, as that of kube's error policy does.
    pub fn on_error(
        mut self,
        hook: impl Fn(&Key, &BoxError) -> Option<Action> + Send + Sync + 'static,
    ) -> Self {
        self.plan.on_error = Some(Arc::new(hook));
        self
    }

    /// A reconcile that takes longer is logged and counted as hanging, and goes on. Default: 60 s.
    pub fn hang_after(mut self, limit: Duration) -> Self {
        self.plan.hang_after = limit;
        self
    }

    /// Runs on standbys too. The reconciler then has to check [`Leadership`](crate::controller::Leadership)
    /// before it writes. Every object is reconciled again when this replica becomes the leader.
    pub fn on_every_replica(mut self) -> Self {
        self.plan.runs_on = RunsOn::EveryReplica;
        self
    }

    /// In a runtime with [shards](crate::controller::RuntimeBuilder::shards), runs every key on the
    /// leader, with whole views. Without shards that is the default.
    pub fn on_leader(mut self) -> Self {
        self.plan.runs_on = RunsOn::Leader;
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
        if let Some(name) = &self.follow_set {
            let (source, view) = follow_set::take_namespaces_from(name, self.plan.views.clone());
            self.plan.sources.push(source);
            self.plan
                .views
                .add(view, Need::Required, Span::AnyNamespace);
        }
        let reconcile = move |key| reconcile(key, context.clone()).err_into().boxed();
        Runnable {
            plan: self.plan,
            reconcile: Arc::new(reconcile),
        }
    }
}

impl<K: Object> Controller<K> {
    /// Also reconciles an object when one of these that it refers to comes, changes or goes. `names`
    /// gives those of an object: a name in its own namespace or in none, or else `namespace/name`.
    ///
    /// ```no_run
    /// # use watchkeeper::{cache::View, controller::Controller, k8s_openapi::api::core::v1::{Pod, ServiceAccount}};
    /// # fn demo(pods: View<Pod>, accounts: View<ServiceAccount>) {
    /// let account_of = |pod: &Pod| pod.spec.as_ref()?.service_account_name.clone();
    /// let controller = Controller::new("tokens", &pods).references(&accounts, account_of);
    /// # }
    /// ```
    pub fn references<R: 'static, I: IntoIterator<Item = String> + 'static>(
        self,
        referenced: impl Into<Watched<R>>,
        names: impl Fn(&K) -> I + Send + Sync + 'static,
    ) -> Self {
        let referrers = sources::referrers(self.primary.clone(), names);
        self.watches(referenced, referrers)
    }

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
        let primary = self.primary.accept_stale();
        let reconcile = Arc::new(reconcile);
        let by_key = move |key: Key, context| {
            let primary = primary.clone();
            let reconcile = reconcile.clone();
            async move {
                match read_object(&primary, &key).await? {
                    Some(object) => reconcile(object, context).await.map_err(Into::into),
                    None => Ok::<_, BoxError>(Action::await_change()),
                }
            }
        };
        self.reconcile_keys(by_key, context)
    }
}

/// The object of a key, or `None` if it is gone or has left the view's scope.
async fn read_object<K: Object>(primary: &View<K>, key: &Key) -> Result<Option<Arc<K>>, BoxError> {
    match primary.get(&key.namespace, &key.name).await {
        Ok(object) => Ok(object),
        Err(cache::Error::NotFollowed { .. }) => Ok(None),
        // The same bytes would fail to decode again.
        Err(error @ cache::Error::Decode { .. }) => Err(Terminal::new(error).into()),
        Err(error) => Err(error.into()),
    }
}

impl<K> std::fmt::Debug for Controller<K> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Controller").field(&self.plan.name).finish()
    }
}
