//! The second half of a controller's builder, for a reconciler that declares.

use std::{fmt, sync::Arc, time::Duration};

use futures::{FutureExt, TryFutureExt};

use super::{
    reconciler::{Finalizer, Reconciler},
    turn::{Clashes, Family, Turn},
};
use crate::{
    BoxError,
    cache::{Entry, Object},
    cluster::{Keeper, Owner, Writer},
    controller::{
        predicate::Watched,
        reconcile::{
            action::Action,
            builder::Controller,
            key::Key,
            plan::{Runnable, Writing},
            sources,
        },
    },
};

/// How much longer than the reconciler's timeout a turn may take, to say so in its status.
const STATUS_TIME: Duration = Duration::from_secs(10);

/// A controller whose reconciler declares children and a status on a [`Turn`]. The controller's name
/// is the field manager of all that it writes, so it has to stay the same between releases.
///
/// After a reconciler that succeeds, its children are applied where they differ, and those that it
/// no longer declares are deleted. After any, the status is written if it differs. `Ready` is true
/// only if the reconciler has succeeded and every child is ready.
///
/// ```no_run
/// use std::sync::Arc;
/// use serde_json::json;
/// use watchkeeper::{
///     BoxError,
///     cache::{Cache, Scope},
///     controller::{Action, Controller, Runtime, Turn},
///     k8s_openapi::api::core::v1::{ConfigMap, Service},
///     kube::ResourceExt,
/// };
///
/// async fn reconcile(service: Arc<Service>, turn: Turn, _: Arc<()>) -> Result<Action, BoxError> {
///     let name = service.name_any();
///     turn.child(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}));
///     Ok(Action::await_change())
/// }
///
/// # fn demo(cache: Cache, runtime: Runtime) -> Result<(), BoxError> {
/// let services = cache.follow::<Service>(Scope::all());
/// let maps = cache.follow::<ConfigMap>(Scope::all());
/// let controller = Controller::new("publisher", &services).declaring().children(&maps);
/// runtime.add(controller.reconcile(reconcile, Arc::new(())))?;
/// # Ok(()) }
/// ```
#[must_use]
pub struct Declaring<K> {
    controller: Controller<K>,
    keeper: Keeper,
    clashes: Arc<Clashes>,
    finalizers: Vec<Finalizer<K>>,
    writes_status: bool,
}

impl<K: Object> Controller<K> {
    /// Goes on to a reconciler that declares its object's children and status.
    pub fn declaring(self) -> Declaring<K> {
        Declaring {
            keeper: Keeper::new(&self.plan.name),
            controller: self,
            clashes: Arc::default(),
            finalizers: Vec::new(),
            writes_status: true,
        }
    }
}

impl<K: Object> Declaring<K> {
    /// Children of this kind may be declared, in this view's cluster and scope. A change of one
    /// reconciles its owner. The view keeps `managedFields` from now on, which tell of a drift. If
    /// it holds only metadata, a child counts as ready once it exists.
    ///
    /// It takes the rights to get, list, watch, create, patch and delete them.
    pub fn children<C: 'static>(mut self, children: impl Into<Watched<C>>) -> Self {
        let mut children = children.into();
        let view = self.keeper.add_view(&children.view.cast());
        let primary = self.controller.primary.cast();
        let is_at_home = children.view.cache().server() == primary.cache().server();
        children.is_local = is_at_home;
        let writings = &mut self.controller.plan.writings;
        writings.push(Writing::of_children(&children.view));
        let is_above_owner = children.view.resource().is_cluster_scoped_builtin();
        if !is_at_home || is_above_owner {
            // Such children may be distant, and their owner then gets a finalizer.
            writings.push(Writing::of(&primary, &["patch"]));
        }
        let clashes = self.clashes.clone();
        let owners_of = move |child: &Entry<C>| {
            let mut keys =
                clashes.waiting_for(&(view, child.namespace().into(), child.name().into()));
            if let Some((namespace, name)) = Owner::of_distant(child, &primary) {
                keys.push(Key::new(namespace, name));
            } else if is_at_home && let Some(owner) = child.controller() {
                keys.extend(sources::owner_key(&primary, child.namespace(), owner));
            }
            keys
        };
        self.controller = self.controller.watches(children, owners_of);
        self
    }

    /// Keeps a finalizer on each object. When one is being deleted, `clean_up` is called in place
    /// of the reconciler, until it succeeds. Children need none of this.
    pub fn finalizer<F, E>(
        mut self,
        name: impl Into<String>,
        clean_up: impl Fn(Arc<K>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let writing = Writing::of(&self.controller.primary, &["patch"]);
        self.controller.plan.writings.push(writing);
        self.finalizers.push(Finalizer {
            name: name.into(),
            clean_up: Box::new(move |object| clean_up(object).err_into().boxed()),
        });
        self
    }

    /// Writes no status, for a kind that has none or whose status is another controller's.
    pub fn without_status(mut self) -> Self {
        self.writes_status = false;
        self
    }

    /// Finishes with the reconciler. It is not called for an object that is gone or being deleted.
    pub fn reconcile<C, F, E>(
        self,
        reconcile: impl Fn(Arc<K>, Turn, Arc<C>) -> F + Send + Sync + 'static,
        context: Arc<C>,
    ) -> Runnable
    where
        C: Send + Sync + 'static,
        F: Future<Output = Result<Action, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let mut controller = self.controller;
        let timeout = controller.plan.timeout;
        controller.plan.timeout = timeout.map(|limit| limit.saturating_add(STATUS_TIME));
        let writings = &mut controller.plan.writings;
        // The object is read again after a conflict.
        writings.push(Writing::of(&controller.primary, &["get"]));
        if self.writes_status {
            writings.push(Writing {
                subresource: Some("status"),
                ..Writing::of(&controller.primary, &["patch"])
            });
        }
        let client = controller.primary.cache().connection().client();
        let reconciler = Reconciler {
            primary: controller.primary.accept_stale(),
            writer: Writer::new(client, &controller.plan.name),
            family: Arc::new(Family {
                keeper: self.keeper,
                clashes: self.clashes,
            }),
            finalizers: self.finalizers,
            writes_status: self.writes_status,
            timeout,
            reconcile: Box::new(move |object, turn| {
                reconcile(object, turn, context.clone()).err_into().boxed()
            }),
        };
        let by_key = async |key, reconciler: Arc<Reconciler<K>>| reconciler.run(&key).await;
        controller.reconcile_keys(by_key, Arc::new(reconciler))
    }
}

impl<K> fmt::Debug for Declaring<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Declaring").field(&self.controller).finish()
    }
}
