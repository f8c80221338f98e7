//! The runtime as its user holds it.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures::{FutureExt, TryFutureExt};
use parking_lot::Mutex;
use prometheus::Registry;
use tokio::task::JoinHandle;
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::AbortOnDropHandle,
};

use super::{
    across::Across,
    builder::RuntimeBuilder,
    error::Error,
    listeners::{Addresses, Probe, Routes, metrics_routes, probe_routes},
    running::Running,
    signal::shutdown_signal,
    tasks::{Task, cancel_all},
};
#[cfg(feature = "webhook")]
use crate::webhook::Served;
use crate::{
    BoxError,
    cluster::{Cluster, Clusters},
    controller::{
        leader::{elector, gate::Duties, leadership::Leadership, shards},
        metrics::{
            controller::ControllerMetrics,
            exposition::Exposition,
            scrape::{Metrics, Readers},
        },
        reconcile::{debug::Inspectors, plan::Runnable, worker::Worker},
    },
};

/// The name of the readiness check that fails during the start, and once a shutdown has begun.
const RUNTIME_CHECK: &str = "runtime";

/// Runs controllers. Clones share it, and dropping the last one cancels everything at once.
///
/// ```no_run
/// use watchkeeper::{cluster::Cluster, controller::{Election, Runnable, Runtime}};
///
/// # async fn demo(controller: Runnable) -> Result<(), watchkeeper::BoxError> {
/// let cluster = Cluster::infer().await?;
/// let election = Election::new("greeter");
/// let runtime = Runtime::builder(&cluster).election(election).serve(":8080").start().await?;
/// runtime.add(controller)?;
/// runtime.run().await;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Runtime(Arc<Inner>);

/// No lock is held with another, with the registry's, or across an `await`.
struct Inner {
    /// First, so that a drop cancels the reconciles before the Lease is handed on.
    controllers: Mutex<BTreeMap<String, Running>>,
    tasks: Mutex<BTreeMap<String, AbortOnDropHandle<()>>>,
    cluster: Cluster,
    duties: Duties,
    metrics: Arc<Metrics>,
    health: Probe,
    readiness: Probe,
    routes: Routes,
    inspectors: Option<Inspectors>,
    addresses: Addresses,
    missing_rights: OnceLock<Vec<String>>,
    /// Until a shutdown drains them.
    #[cfg(feature = "webhook")]
    webhooks: Mutex<Option<Served>>,
    deadline: Duration,
    /// Its task, until a shutdown waits for it.
    elector: Mutex<Option<JoinHandle<()>>>,
    /// Ends the server, and makes the elector hand the Lease on.
    stop: CancellationToken,
    _stop_on_drop: DropGuard,
}

impl Runtime {
    /// A runtime whose Lease is in `cluster`, and whose metrics cover that cluster.
    pub fn builder(cluster: &Cluster) -> RuntimeBuilder {
        RuntimeBuilder::new(cluster)
    }

    /// Starts the builder's listeners, with `/readyz` failing until [`begin`](Self::begin).
    pub(super) async fn listening(builder: &RuntimeBuilder) -> Result<Self, Error> {
        let duties = builder.first_duties()?;
        // Before the first `await`, so that the views do not list what they would have to drop.
        for controller in builder.controllers.lock().iter() {
            controller.divide_views(&duties);
        }
        let cluster = builder.cluster.clone();
        let lease = builder
            .election
            .as_ref()
            .map(|election| election.name.clone());
        let metrics = Metrics::new(cluster.clone(), lease, duties.clone());
        let health = Probe::default();
        let readiness = Probe::default();
        readiness.set(RUNTIME_CHECK, || Err("starting".into()));
        let stop = CancellationToken::new();

        // A listener that fails ends those before it.
        let stop_on_drop = stop.clone().drop_guard();
        let routes = Routes::default();
        let listeners = &builder.listeners;
        let inspectors = listeners
            .debug
            .as_ref()
            .map(|_| Inspectors::new(duties.holdings.clone()));
        let guarded = metrics_routes(metrics.clone(), routes.clone());
        let probes = probe_routes(health.clone(), readiness.clone());
        let addresses = listeners
            .start(&cluster, guarded, probes, inspectors.as_ref(), &stop)
            .await?;

        Ok(Self(Arc::new(Inner {
            controllers: Mutex::default(),
            tasks: Mutex::default(),
            cluster,
            duties,
            metrics,
            health,
            readiness,
            routes,
            inspectors,
            addresses,
            missing_rights: OnceLock::new(),
            #[cfg(feature = "webhook")]
            webhooks: Mutex::default(),
            deadline: builder.deadline,
            elector: Mutex::default(),
            _stop_on_drop: stop_on_drop,
            stop,
        })))
    }

    #[cfg(feature = "webhook")]
    pub(super) fn hold_webhooks(&self, served: Served) {
        *self.0.webhooks.lock() = Some(served);
    }

    /// Joins the election, and lets `/readyz` pass.
    pub(super) fn begin(&self, builder: RuntimeBuilder, missing_rights: Vec<String>) {
        self.0.missing_rights.get_or_init(|| missing_rights);
        if let Some(election) = builder.election {
            let stop = self.0.stop.clone();
            let cluster = builder.cluster;
            let campaign = match self.0.duties.holdings.clone() {
                Some(holdings) => tokio::spawn(shards::run(
                    election,
                    cluster,
                    holdings,
                    self.0.deadline,
                    stop,
                )),
                None => tokio::spawn(elector::run(election, cluster, self.leadership(), stop)),
            };
            *self.0.elector.lock() = Some(campaign);
        }
        self.0.readiness.set(RUNTIME_CHECK, || Ok(()));
    }

    /// Starts a controller, at any time.
    ///
    /// # Errors
    /// When one of that name is running.
    pub fn add(&self, job: Runnable) -> Result<(), Error> {
        let name = job.name().to_owned();
        self.launch(&name, |metrics, stop| {
            let inspectors = self.0.inspectors.as_ref();
            Worker::new(
                job,
                self.0.cluster.name(),
                self.0.duties.clone(),
                metrics,
                inspectors,
            )
            .run(stop)
        })
    }

    /// Starts one controller over every cluster of a map, present and future. `build` is called for
    /// each, and may return `None` to leave one out. Each cluster has its own queue, so that a slow
    /// one delays no other, and all report under `name`.
    ///
    /// # Errors
    /// When a controller of that name is running.
    pub fn add_across<J: Into<Option<Runnable>>>(
        &self,
        name: &str,
        clusters: &Clusters,
        build: impl Fn(&Cluster) -> J + Send + 'static,
    ) -> Result<(), Error> {
        self.launch(name, |metrics, stop| {
            let across = Across {
                name: name.into(),
                clusters: clusters.clone(),
                build: move |cluster: &Cluster| build(cluster).into(),
                duties: self.0.duties.clone(),
                metrics,
                inspectors: self.0.inspectors.clone(),
            };
            across.run(stop)
        })?;
        self.0.metrics.add_clusters(name, clusters.clone());
        Ok(())
    }

    /// Runs a task on the leader alone. It starts each time that this replica is elected, and is
    /// dropped at an `await` when that ends or the runtime shuts down. After an error or a panic it
    /// starts again, in 1 s and up to 60 s.
    ///
    /// # Errors
    /// When a task of that name is running.
    pub fn add_task<F, E>(
        &self,
        name: &str,
        task: impl Fn() -> F + Send + Sync + 'static,
    ) -> Result<(), Error>
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let mut tasks = self.0.tasks.lock();
        if tasks.contains_key(name) {
            return Err(Error::TaskNameTaken(name.into()));
        }
        let task = Task {
            name: name.into(),
            start: Box::new(move || task().err_into().boxed()),
        };
        let running = tokio::spawn(task.run(self.leadership()));
        tasks.insert(name.into(), AbortOnDropHandle::new(running));
        Ok(())
    }

    /// Answers requests for `path` beside `/metrics`, and for all below it if it ends in a slash. It
    /// replaces an earlier handler of that path, but none of the runtime's own. A request's body may
    /// have up to 1 MiB.
    ///
    /// ```
    /// # fn demo(runtime: watchkeeper::controller::Runtime) {
    /// use watchkeeper::http::Response;
    ///
    /// runtime.route("/version", async |_request| Response::new(env!("CARGO_PKG_VERSION")));
    /// # }
    /// ```
    pub fn route<F, B>(
        &self,
        path: &str,
        handler: impl Fn(http::Request<Vec<u8>>) -> F + Send + Sync + 'static,
    ) where
        F: Future<Output = http::Response<B>> + Send + 'static,
        B: Into<Vec<u8>>,
    {
        let handler = move |request| {
            handler(request)
                .map(|response| response.map(Into::into))
                .boxed()
        };
        self.0.routes.set(path, Arc::new(handler));
    }

    /// Stops a controller, waiting for its reconciles until the shutdown deadline, or a task.
    pub async fn remove(&self, name: &str) {
        let task = self.0.tasks.lock().remove(name);
        cancel_all(task).await;
        let removed = self.0.controllers.lock().remove(name);
        self.0.metrics.remove_clusters(name);
        Running::stop_all(removed.into_iter().collect(), self.0.deadline).await;
    }

    /// Which view keeps a controller from reconciling, and why.
    pub fn waiting_for(&self, controller: &str) -> Option<String> {
        let controllers = self.0.controllers.lock();
        controllers.get(controller)?.waiting_for()
    }

    /// The rights that the API server did not give at the start, a line for each resource and place.
    /// Only a builder that was given a controller, a CRD, a right or webhooks asks.
    pub fn missing_rights(&self) -> &[String] {
        self.0.missing_rights.get().map_or(&[], Vec::as_slice)
    }

    /// This replica's standing in the election.
    pub fn leadership(&self) -> Leadership {
        self.0.duties.leadership.clone()
    }

    /// The [shards](RuntimeBuilder::shards) that this replica holds at this moment, in order.
    pub fn shards_held(&self) -> Vec<u32> {
        let holdings = self.0.duties.holdings.iter();
        holdings
            .flat_map(|holdings| holdings.terms().into_keys())
            .collect()
    }

    /// The registry behind `/metrics`. Register your own metrics here.
    ///
    /// Its `gather` returns every series of `/metrics` but those of [`expose`](Self::expose). It
    /// builds them all in memory, which a scrape does not.
    pub fn registry(&self) -> &Registry {
        self.0.metrics.registry()
    }

    /// Has `collect` write more series into each scrape, on a thread that may block.
    pub fn expose(&self, collect: impl Fn(&mut Exposition<'_>) + Send + Sync + 'static) {
        self.0.metrics.expose(Readers::Scrapes, collect);
    }

    /// Like [`expose`](Self::expose), and the registry's `gather` returns these series too.
    ///
    /// That calls `collect` on its caller's thread, with the registry locked. So `collect` must not
    /// block, use the registry, or add or remove a controller.
    pub fn expose_in_registry(
        &self,
        collect: impl Fn(&mut Exposition<'_>) + Send + Sync + 'static,
    ) {
        self.0.metrics.expose(Readers::ScrapesAndRegistry, collect);
    }

    /// Makes `/healthz` fail while `check` does.
    pub fn health_check(
        &self,
        name: &str,
        check: impl Fn() -> Result<(), String> + Send + Sync + 'static,
    ) {
        self.0.health.set(name, check);
    }

    /// Makes `/readyz` fail while `check` does. Without one it fails only during the start and the shutdown.
    pub fn readiness_check(
        &self,
        name: &str,
        check: impl Fn() -> Result<(), String> + Send + Sync + 'static,
    ) {
        self.0.readiness.set(name, check);
    }

    /// The address that the server listens on.
    pub fn address(&self) -> Option<SocketAddr> {
        self.0.addresses.plain
    }

    /// The address of the listener with TLS.
    pub fn secure_address(&self) -> Option<SocketAddr> {
        self.0.addresses.secure
    }

    /// The address that the webhooks listen on.
    #[cfg(feature = "webhook")]
    pub fn webhook_address(&self) -> Option<SocketAddr> {
        self.0.webhooks.lock().as_ref()?.address
    }

    /// The address of the debug listener.
    pub fn debug_address(&self) -> Option<SocketAddr> {
        self.0.addresses.debug
    }

    /// Waits for SIGTERM or Ctrl-C, and shuts down.
    pub async fn run(&self) {
        shutdown_signal().await;
        self.shutdown().await;
    }

    /// Starts no more reconciles, waits for those under way until the deadline, cancels the rest,
    /// and only then hands the Lease or the shards on. Webhooks answer until then, and for at least 2 s.
    pub async fn shutdown(&self) {
        #[cfg(feature = "webhook")]
        let began = tokio::time::Instant::now();
        self.readiness_check(RUNTIME_CHECK, || Err("shutting down".into()));
        if let Some(holdings) = &self.0.duties.holdings {
            holdings.stop_taking();
        }
        let tasks = std::mem::take(&mut *self.0.tasks.lock());
        let controllers = std::mem::take(&mut *self.0.controllers.lock());
        tokio::join!(
            cancel_all(tasks.into_values()),
            Running::stop_all(controllers.into_values().collect(), self.0.deadline),
        );

        self.0.stop.cancel();
        let elector = self.0.elector.lock().take();
        if let Some(elector) = elector
            && let Err(error) = elector.await
        {
            tracing::warn!(%error, "the election ended without releasing the Lease");
        }

        // Last, as the reconciles' own writes may have had to pass them.
        #[cfg(feature = "webhook")]
        {
            let webhooks = self.0.webhooks.lock().take();
            if let Some(webhooks) = webhooks {
                webhooks.drain(began).await;
            }
        }

        // These may hold clones of the runtime, which would keep it alive.
        self.0.metrics.clear_exposed();
        self.0.routes.clear();
        self.0.health.clear();
        self.0.readiness.keep_only(RUNTIME_CHECK);
    }

    fn launch<F: Future<Output = ()> + Send + 'static>(
        &self,
        name: &str,
        run: impl FnOnce(Arc<ControllerMetrics>, CancellationToken) -> F,
    ) -> Result<(), Error> {
        // The registry keeps names unique, also against a controller that is still stopping.
        let Ok(metrics) = ControllerMetrics::register(self.registry(), name) else {
            return Err(Error::NameTaken(name.into()));
        };
        let running = Running::spawn(metrics, run);
        self.0.controllers.lock().insert(name.into(), running);
        Ok(())
    }
}

impl std::fmt::Debug for Runtime {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let controllers = self.0.controllers.lock();
        f.debug_set().entries(controllers.keys()).finish()
    }
}

#[cfg(test)]
mod tests {
    use std::{convert::Infallible, future::pending};

    use futures::stream;
    use k8s_openapi::api::core::v1::Pod;
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpStream,
        sync::Notify,
        time::Instant,
    };

    use super::*;
    use crate::{
        controller::{Action, Controller, Key},
        testing::Memory,
    };

    const DEADLINE: Duration = Duration::from_secs(3);

    /// A controller with one key, whose reconcile says that it has begun and never ends.
    fn hanging(memory: &Memory, has_begun: Arc<Notify>) -> Runnable {
        let reconcile = async |_, has_begun: Arc<Notify>| {
            has_begun.notify_one();
            pending::<Result<Action, Infallible>>().await
        };
        Controller::new("hanging", &memory.view::<Pod>(&[]))
            .triggers(stream::iter([Key::new("a", "b")]))
            .reconcile_keys(reconcile, has_begun)
    }

    async fn hanging_runtime(memory: &Memory) -> Runtime {
        let builder = Runtime::builder(memory.cluster()).shutdown_deadline(DEADLINE);
        let runtime = builder.start().await.unwrap();
        let has_begun = Arc::new(Notify::new());
        runtime.add(hanging(memory, has_begun.clone())).unwrap();
        has_begun.notified().await;
        runtime
    }

    #[tokio::test(start_paused = true)]
    async fn a_removal_ends_as_soon_as_the_cancelled_reconciles_are_dropped() {
        let memory = Memory::new();
        let runtime = hanging_runtime(&memory).await;
        let began = Instant::now();
        runtime.remove("hanging").await;
        assert_eq!(began.elapsed(), DEADLINE);
    }

    #[tokio::test(start_paused = true)]
    async fn a_name_is_taken_until_its_controller_is_removed() {
        let memory = Memory::new();
        let runtime = hanging_runtime(&memory).await;
        let add_again = || runtime.add(hanging(&memory, Arc::default()));
        assert!(matches!(add_again(), Err(Error::NameTaken(_))));
        runtime.remove("hanging").await;
        add_again().unwrap();
    }

    #[tokio::test]
    async fn the_server_sends_each_family_of_the_registry_once() {
        let memory = Memory::new();
        let _pods = memory.view::<Pod>(&[]);
        let builder = Runtime::builder(memory.cluster()).serve("127.0.0.1:0");
        let runtime = builder.start().await.unwrap();
        runtime.expose_in_registry(|out| {
            out.gauge("exposed", "The author's.");
            out.sample(&[], 1);
        });

        let mut socket = TcpStream::connect(runtime.address().unwrap())
            .await
            .unwrap();
        socket
            .write_all(b"GET /metrics HTTP/1.0\r\n\r\n")
            .await
            .unwrap();
        let mut reply = String::new();
        socket.read_to_string(&mut reply).await.unwrap();

        let families = runtime.registry().gather();
        let names: Vec<_> = families.iter().map(|family| family.name()).collect();
        assert!(names.contains(&"exposed"), "{names:?}");
        assert!(names.contains(&"watchkeeper_cache_objects"), "{names:?}");
        for name in names {
            let heading = format!("# TYPE {name} ");
            assert_eq!(reply.matches(&heading).count(), 1, "{name}");
        }
    }
}
