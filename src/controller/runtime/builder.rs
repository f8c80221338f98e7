//! What an operator consists of, before any of it runs.

use std::time::Duration;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use parking_lot::Mutex;

use super::listeners::Listeners;
#[cfg(feature = "tls")]
use crate::server::tls::Certificate;
#[cfg(feature = "webhook")]
use crate::webhook::Webhooks;
use crate::{
    cluster::{Cluster, Right},
    controller::{leader::election::Election, reconcile::plan::Runnable},
};

/// Sets up a [`Runtime`](crate::controller::Runtime).
///
/// One that is given the controllers, CRDs and webhooks describes the whole operator. It can be
/// [started](Self::start), [printed](Self::manifests), or handed to `testing::Harness`.
///
/// ```
/// use std::sync::Arc;
/// use watchkeeper::{
///     BoxError,
///     cache::Scope,
///     cluster::{Cluster, Right},
///     controller::{Action, Controller, Election, Runtime, RuntimeBuilder},
///     k8s_openapi::api::core::v1::Pod,
/// };
///
/// # async fn reconcile(_: Arc<Pod>, _: Arc<()>) -> Result<Action, BoxError> { Ok(Action::await_change()) }
/// fn operator(cluster: &Cluster) -> RuntimeBuilder {
///     let pods = cluster.cache().follow::<Pod>(Scope::all());
///     Runtime::builder(cluster)
///         .controller(Controller::new("reaper", &pods).reconcile(reconcile, Arc::new(())))
///         .needs(Right::to::<Pod>(&["delete"]))
///         .election(Election::new("reaper"))
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), BoxError> {
/// print!("{}", operator(&Cluster::offline("tools")).manifests("reaper")?);
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use]
pub struct RuntimeBuilder {
    pub(super) cluster: Cluster,
    pub(super) election: Option<Election>,
    /// With this, `election` has the settings of the shards.
    pub(super) shards: Option<u32>,
    pub(super) listeners: Listeners,
    pub(super) deadline: Duration,
    /// The lock only keeps the builder `Sync`.
    pub(super) controllers: Mutex<Vec<Runnable>>,
    pub(super) crds: Vec<CustomResourceDefinition>,
    pub(super) installs_crds: bool,
    pub(super) migrates_storage: bool,
    pub(super) needs: Vec<Right>,
    #[cfg(feature = "webhook")]
    pub(super) webhooks: Option<Webhooks>,
}

impl RuntimeBuilder {
    pub(super) fn new(cluster: &Cluster) -> Self {
        Self {
            cluster: cluster.clone(),
            election: None,
            shards: None,
            listeners: Listeners::default(),
            deadline: Duration::from_secs(15),
            controllers: Mutex::default(),
            crds: Vec::new(),
            installs_crds: false,
            migrates_storage: false,
            needs: Vec::new(),
            #[cfg(feature = "webhook")]
            webhooks: None,
        }
    }

    /// A controller that starts with the runtime. Unlike with [`Runtime::add`](crate::controller::Runtime::add),
    /// what it writes is then part of the [`manifests`](Self::manifests).
    pub fn controller(mut self, controller: Runnable) -> Self {
        self.controllers.get_mut().push(controller);
        self
    }

    /// A CRD that belongs to this operator, such as `Website::crd()`. If a conversion of the
    /// webhooks has one of the same name, that is taken instead.
    pub fn crd(mut self, definition: CustomResourceDefinition) -> Self {
        self.crds.push(definition);
        self
    }

    /// Applies the CRDs at each start. A replica of an older release that restarts applies its older
    /// schema, so leave this off where the manifests are applied before each upgrade. Default: off.
    pub fn install_crds(mut self) -> Self {
        self.installs_crds = true;
        self
    }

    /// Has each new leader run [`Cluster::migrate_storage`] on the CRDs. Default: off.
    pub fn migrate_storage(mut self) -> Self {
        self.migrates_storage = true;
        self
    }

    /// A right that the builder cannot know of, such as for a write through a `Writer` or an `Api`.
    pub fn needs(mut self, right: Right) -> Self {
        self.needs.push(right);
        self
    }

    /// Serves these on every replica, and has the leader keep them registered. It takes the
    /// feature `webhook`. Default, and for `None`: no webhooks.
    #[cfg(feature = "webhook")]
    pub fn webhooks(mut self, webhooks: impl Into<Option<Webhooks>>) -> Self {
        self.webhooks = webhooks.into();
        self
    }

    /// Reconciles only while this replica holds a Lease. One that loses it cancels its reconciles
    /// and stands by again, with its caches warm. Default: no election.
    pub fn election(self, election: Election) -> Self {
        Self {
            election: Some(election),
            shards: None,
            ..self
        }
    }

    /// In place of an election, shares the namespaces among all replicas of this name, in `count`
    /// shards from 1 to 1,024. Each replica reconciles and caches only its own, and the holder of
    /// shard 0 is the leader. An [`Election`] in place of the name sets the namespace and the timing.
    ///
    /// ```no_run
    /// # use watchkeeper::{cluster::Cluster, controller::{Runnable, Runtime}};
    /// # async fn demo(cluster: Cluster, controller: Runnable) -> Result<(), watchkeeper::BoxError> {
    /// let runtime = Runtime::builder(&cluster).controller(controller).shards("website", 8).start().await?;
    /// # Ok(()) }
    /// ```
    ///
    /// The primary view and those of children keep only the replica's shards, and a read beyond
    /// them fails. [`Scope::sharded`](crate::cache::Scope::sharded) decides otherwise.
    pub fn shards(self, name: impl Into<Election>, count: u32) -> Self {
        Self {
            election: Some(name.into()),
            shards: Some(count),
            ..self
        }
    }

    /// Serves `/metrics`, `/healthz` and `/readyz` on `host:port` or `:port`. Default: no server.
    pub fn serve(mut self, address: impl Into<String>) -> Self {
        self.listeners.plain = Some(address.into());
        self
    }

    /// Serves `/metrics` and your own routes with TLS on this address instead, to callers whose bearer
    /// token the cluster accepts and whose RBAC allows that `nonResourceURL`. The probes stay where
    /// [`serve`](Self::serve) puts them. It takes the right to create TokenReviews and
    /// SubjectAccessReviews, and the feature `tls`.
    #[cfg(feature = "tls")]
    pub fn serve_securely(mut self, address: impl Into<String>, certificate: Certificate) -> Self {
        self.listeners.secure = Some((address.into(), certificate));
        self
    }

    /// Serves `/debug/controllers` on this address, and has every controller keep up to 8 MiB of its
    /// keys' last turns for that. Anybody who reaches it sees names and errors, so keep it on
    /// loopback. Default: off.
    pub fn debug(mut self, address: impl Into<String>) -> Self {
        self.listeners.debug = Some(address.into());
        self
    }

    /// How long reconciles may go on after a shutdown, a removal or the handover of their shard
    /// begins. Default: 15 s.
    pub fn shutdown_deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }
}

/// What a test's harness drives itself.
#[cfg(feature = "testing")]
impl RuntimeBuilder {
    pub(crate) fn take_controllers(&mut self) -> Vec<Runnable> {
        std::mem::take(self.controllers.get_mut())
    }

    #[cfg(feature = "webhook")]
    pub(crate) fn take_webhooks(&mut self) -> Option<Webhooks> {
        self.webhooks.take()
    }
}
