//! The harness as a test holds it.

use std::{collections::HashMap, fmt, sync::Arc, time::Duration};

use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Resource,
    api::{DeleteParams, Patch, PatchParams},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    error::HarnessError,
    gateway::{ACCOUNT, Gateway},
    replica::Replica,
    snapshot::Snapshot,
    stage::Stage,
    steps::{Step, Steps},
};
use crate::{
    cache::Cache,
    cluster::{Cluster, Right, rights},
    connection::Connection,
    controller::{Key, RuntimeBuilder},
    testing::{ControlPlane, manifests},
};

/// More turns of one key than this, with no pause, are a loop.
const MAX_TURNS: usize = 100;
const TURNS_SHOWN: usize = 4;
/// How often the waits are skipped before a state counts as final.
const MAX_ROUNDS: usize = 20;
const RBAC_PATIENCE: Duration = Duration::from_secs(30);
const RBAC_PAUSE: Duration = Duration::from_millis(10);

/// Describes the operator on a cluster, as its `main` does.
pub(super) type Operator = Arc<dyn Fn(&Cluster) -> RuntimeBuilder + Send + Sync>;

/// One test's operator, on a real API server and in a namespace of its own.
///
/// Its CRDs are installed and its webhooks are called. Its controllers have only the rights of the
/// derived role, and run only when the test says so, one turn at a time. No clock wakes them, and
/// there is no election, no listener and no garbage collector.
///
/// ```no_run
/// use watchkeeper::{BoxError, k8s_openapi::api::apps::v1::Deployment, testing::Harness};
///
/// # fn operator(cluster: &watchkeeper::cluster::Cluster) -> watchkeeper::controller::RuntimeBuilder {
/// #     watchkeeper::controller::Runtime::builder(cluster)
/// # }
/// # async fn demo() -> Result<(), BoxError> {
/// let mut harness = Harness::start(operator).await?;
/// harness.apply("{apiVersion: example.com/v1, kind: Website, metadata: {name: blog}, spec: {}}").await?;
/// let steps = harness.settle().await?;
/// assert!(steps.errors().is_empty(), "{steps}");
/// assert!(harness.get::<Deployment>("blog").await?.is_some());
/// harness.check_second_turn().await?;
/// # Ok(()) }
/// ```
pub struct Harness {
    replica: Replica,
    #[cfg(feature = "webhook")]
    _admission: Option<crate::controller::Runtime>,
    pub(super) gateway: Arc<Gateway>,
    /// The state after each `settle`, while convergence is checked.
    pub(super) snapshots: Option<Vec<Snapshot>>,
    operator: Operator,
    admin: Cluster,
    namespace: String,
    is_confined: bool,
    stage: Arc<Stage>,
}

impl Harness {
    /// Sets an operator up on the control plane that all harnesses of this process share. The first
    /// one starts that, which takes a few seconds. `operator` may be called several times.
    ///
    /// Only keys in the test's namespace are reconciled, and only writes there are admitted by its
    /// webhooks. A view of all namespaces also shows the objects of other tests.
    ///
    /// # Errors
    /// When a binary is missing, which says how to get it, or the server refuses a part of the operator.
    pub async fn start(
        operator: impl Fn(&Cluster) -> RuntimeBuilder + Send + Sync + 'static,
    ) -> Result<Self, HarnessError> {
        Self::set_up(Stage::shared().await?, Arc::new(operator), true).await
    }

    /// Sets an operator up on a control plane of its own, with every namespace. That is for one whose
    /// objects have no namespace, or that needs the controller manager.
    ///
    /// # Errors
    /// As for [`start`](Self::start).
    pub async fn start_on(
        plane: ControlPlane,
        operator: impl Fn(&Cluster) -> RuntimeBuilder + Send + Sync + 'static,
    ) -> Result<Self, HarnessError> {
        Self::set_up(Stage::new(plane), Arc::new(operator), false).await
    }

    pub(super) async fn set_up(
        stage: Arc<Stage>,
        operator: Operator,
        is_confined: bool,
    ) -> Result<Self, HarnessError> {
        let namespace = format!("test-{:012x}", fastrand::u64(..1 << 48));
        let admin = with_default_namespace(&stage.plane.cluster().await?, &namespace);
        let gateway = Gateway::new(admin.client(), &namespace);

        // The rights come first, or the real views would start out forbidden.
        let plan = operator(&Cluster::offline(&namespace));
        let (rights, roles) = plan
            .roles_of_controllers(ACCOUNT)
            .map_err(HarnessError::other)?;
        stage.install_crds(plan).await?;
        create_namespaces(&admin, &namespace, &rights).await?;
        manifests::apply(&admin, &roles).await?;
        let cluster = gateway.cluster();
        until_granted(&cluster, &rights).await?;

        let mut builder = operator(&cluster);
        Ok(Self {
            replica: Replica::new(&mut builder, &namespace, is_confined)?,
            #[cfg(feature = "webhook")]
            _admission: match builder.take_webhooks() {
                Some(webhooks) => super::admission::serve(webhooks, &admin, is_confined).await?,
                None => None,
            },
            gateway,
            snapshots: None,
            operator,
            admin,
            namespace,
            is_confined,
            stage,
        })
    }

    /// The test's namespace, which is also the operator's own.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The cluster as its administrator, with the test's namespace as the client's default.
    pub fn cluster(&self) -> &Cluster {
        &self.admin
    }

    /// The control plane.
    pub fn control_plane(&self) -> &ControlPlane {
        &self.stage.plane
    }

    /// kube's client for one kind in the test's namespace, as the administrator.
    pub fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        Api::default_namespaced(self.admin.client())
    }

    /// Server-side applies the objects in some YAML or JSON, by default in the test's namespace.
    ///
    /// # Errors
    /// When the text does not parse, or the server or a webhook refuses an object.
    pub async fn apply(&self, manifests: &str) -> Result<(), HarnessError> {
        Ok(manifests::apply(&self.admin, manifests).await?)
    }

    /// An object of the test's namespace, as the server has it.
    ///
    /// # Errors
    /// When the request fails.
    pub async fn get<K>(&self, name: &str) -> Result<Option<K>, HarnessError>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
        K: Clone + DeserializeOwned + fmt::Debug,
    {
        self.api()
            .get_opt(name)
            .await
            .map_err(HarnessError::request)
    }

    /// Merges into an object's status, in place of the controller or the kubelet that is not there.
    ///
    /// # Errors
    /// When the request fails.
    pub async fn set_status<K>(
        &self,
        name: &str,
        status: impl Serialize,
    ) -> Result<(), HarnessError>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
        K: Clone + DeserializeOwned + fmt::Debug,
    {
        let status = serde_json::to_value(status).map_err(HarnessError::other)?;
        let patch = Patch::Merge(json!({"status": status}));
        let api = self.api::<K>();
        let patched = api
            .patch_status(name, &PatchParams::default(), &patch)
            .await;
        patched.map(drop).map_err(HarnessError::request)
    }

    /// Asks for an object of the test's namespace to be deleted.
    ///
    /// # Errors
    /// When the request fails.
    pub async fn delete<K>(&self, name: &str) -> Result<(), HarnessError>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
        K: Clone + DeserializeOwned + fmt::Debug,
    {
        let deleted = self
            .api::<K>()
            .delete(name, &DeleteParams::background())
            .await;
        deleted.map(drop).map_err(HarnessError::request)
    }

    /// Waits until the controllers' views show the test's namespace as it is, and runs one turn.
    /// `None` if no key is due. A turn that fails is a [`Step`] like any other.
    ///
    /// # Errors
    /// When a view does not sync, or the turn lacks a right or takes more than a minute.
    pub async fn step(&mut self) -> Result<Option<Step>, HarnessError> {
        let gateway = self.gateway.clone();
        let step = loop {
            self.replica.catch_up().await?;
            gateway.seen.lock().forbidden_read = None;
            tokio::select! {
                step = self.replica.step() => break step?,
                () = gateway.crash.notified() => self.restart()?,
            }
        };
        let has_failed = step.as_ref().is_some_and(|step| step.error.is_some());
        let mut seen = gateway.seen.lock();
        // A read that is refused may have had another way round.
        let read = seen.forbidden_read.take().filter(|_| has_failed);
        match seen.forbidden_write.take().or(read) {
            Some(refusal) => Err(HarnessError::Forbidden(refusal)),
            None => Ok(step),
        }
    }

    /// Runs turns until no key is due. One that waits for a requeue or a retry is not, until
    /// [`skip_waits`](Self::skip_waits).
    ///
    /// # Errors
    /// As for [`step`](Self::step), and when a key has had a hundred turns.
    pub async fn settle(&mut self) -> Result<Steps, HarnessError> {
        let mut steps = self.run_until_idle().await?;
        if self.snapshots.is_some() {
            steps.0.extend(self.outlast_waits().await?.0);
            let mut resources = self.replica.resources();
            resources.extend(self.gateway.seen.lock().written_resources.iter().cloned());
            let snapshot = Snapshot::take(&self.admin, &self.namespace, resources).await;
            let snapshot = snapshot.map_err(HarnessError::other)?;
            self.snapshots.get_or_insert_default().push(snapshot);
        }
        Ok(steps)
    }

    /// Makes each key due that waits for a requeue, or for its retry after a failure.
    pub fn skip_waits(&mut self) {
        self.replica.skip_waits();
    }

    /// Replaces the controllers by new ones with a new cache, so all that they held in memory is gone.
    ///
    /// # Errors
    /// When a controller cannot be made.
    pub fn restart(&mut self) -> Result<(), HarnessError> {
        let mut builder = (self.operator)(&self.gateway.cluster());
        self.replica = Replica::new(&mut builder, &self.namespace, self.is_confined)?;
        Ok(())
    }

    /// Settles, and checks that one more turn of each object writes nothing: first as a resync, and
    /// then after a [`restart`](Self::restart). A write counts even if it changes nothing.
    ///
    /// # Errors
    /// With the turns that have written.
    pub async fn check_second_turn(&mut self) -> Result<(), HarnessError> {
        self.run_until_idle().await?;
        self.replica.resync();
        let mut steps = self.run_until_idle().await?;
        self.restart()?;
        steps.0.extend(self.run_until_idle().await?.0);
        steps.0.retain(|step| !step.writes.is_empty());
        if steps.is_empty() {
            return Ok(());
        }
        Err(HarnessError::SecondTurnWrites(steps))
    }

    async fn run_until_idle(&mut self) -> Result<Steps, HarnessError> {
        let mut steps = Vec::new();
        let mut turns = HashMap::<(String, Key), usize>::new();
        while let Some(step) = self.step().await? {
            let count = turns
                .entry((step.controller.clone(), step.key.clone()))
                .or_default();
            *count += 1;
            steps.push(step);
            if *count == MAX_TURNS {
                let last = steps.split_off(steps.len() - TURNS_SHOWN);
                return Err(HarnessError::NeverIdle(Steps(last)));
            }
        }
        Ok(Steps(steps))
    }

    /// Lets time pass, until that leads to no further attempt at a write.
    async fn outlast_waits(&mut self) -> Result<Steps, HarnessError> {
        let mut steps = Vec::new();
        for _ in 0..MAX_ROUNDS {
            let writes_before = self.gateway.seen.lock().writes.len();
            self.skip_waits();
            steps.extend(self.run_until_idle().await?.0);
            if self.gateway.seen.lock().writes.len() == writes_before {
                break;
            }
        }
        Ok(Steps(steps))
    }
}

impl fmt::Debug for Harness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Harness").field(&self.namespace).finish()
    }
}

fn with_default_namespace(cluster: &Cluster, namespace: &str) -> Cluster {
    let inner = cluster.client();
    let send = move |request| {
        let inner = inner.clone();
        async move { inner.send(request).await }
    };
    let client = Client::new(tower::service_fn(send), namespace);
    Cluster::new("", Cache::new(Connection::from_client(client)))
}

/// The test's own, and each one that is to have a Role.
async fn create_namespaces(
    admin: &Cluster,
    own: &str,
    rights: &[Right],
) -> Result<(), HarnessError> {
    let named = rights
        .iter()
        .flat_map(Right::namespaces)
        .map(String::as_str);
    for name in std::collections::BTreeSet::from_iter(named.chain([own])) {
        let namespace =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        manifests::apply(admin, &namespace.to_string()).await?;
    }
    Ok(())
}

/// The API server takes up new roles a moment after they are stored.
async fn until_granted(cluster: &Cluster, rights: &[Right]) -> Result<(), HarnessError> {
    let deadline = Instant::now() + RBAC_PATIENCE;
    loop {
        let missing = rights::missing(&cluster.client(), rights).await;
        let missing = missing.map_err(HarnessError::request)?;
        if missing.is_empty() {
            return Ok(());
        }
        if Instant::now() > deadline {
            return Err(HarnessError::Stuck(format!(
                "the rights to {}",
                missing.join("; ")
            )));
        }
        sleep(RBAC_PAUSE).await;
    }
}
