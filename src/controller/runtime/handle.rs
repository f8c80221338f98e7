//! Runs controllers beside an election, metrics and probes, and shuts them down in order.

use std::{collections::BTreeMap, io, net::SocketAddr, sync::Arc, time::Duration};

use futures::StreamExt;
use parking_lot::Mutex;
use prometheus::Registry;
use tokio::{
    sync::watch,
    task::{JoinHandle, JoinSet},
    time::{Instant, timeout_at},
};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::AbortOnDropHandle,
};

use crate::cluster::{Cluster, Clusters};
use crate::controller::{
    Election, Exposition, Leadership, Runnable,
    metrics::controller::Report,
    metrics::scrape::{Checks, Shared},
    reconcile::worker::Worker,
    runtime::server,
    shutdown_signal,
};

/// Why a runtime could not start, or take a controller.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The address cannot be listened on.
    #[error("cannot listen on {0}: {1}; choose another address")]
    Listen(String, io::Error),
    /// The durations of the election are out of order.
    #[error("an election needs lease > renew deadline > retry > 0")]
    Timing,
    /// The name of the controller, or one of its metrics, is taken.
    #[error("cannot add the controller {0:?}: its name or its metrics are taken")]
    NameTaken(String),
}

/// Sets up a [`Runtime`].
#[derive(Debug)]
#[must_use]
pub struct RuntimeBuilder {
    cluster: Cluster,
    election: Option<Election>,
    address: Option<String>,
    deadline: Duration,
}

impl RuntimeBuilder {
    /// Reconciles only while this replica holds a Lease. One that loses it cancels its reconciles
    /// and stands by again, with its caches warm. Default: no election.
    pub fn election(self, election: Election) -> Self {
        Self {
            election: Some(election),
            ..self
        }
    }

    /// Serves `/metrics`, `/healthz` and `/readyz` on `host:port` or `:port`. Default: no server.
    pub fn serve(self, address: impl Into<String>) -> Self {
        Self {
            address: Some(address.into()),
            ..self
        }
    }

    /// How long reconciles may go on after a shutdown or a removal begins. Default: 15 s.
    pub fn shutdown_deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// Starts the server and the election.
    ///
    /// # Errors
    /// When the address cannot be listened on, or the election's timing is out of order.
    pub async fn start(self) -> Result<Runtime, Error> {
        self.election.as_ref().map_or(Ok(()), Election::check)?;
        let listener = match &self.address {
            Some(address) => Some(server::listen(address).await?),
            None => None,
        };
        let registry = Registry::new();
        #[cfg(target_os = "linux")]
        let _ = registry.register(Box::new(
            prometheus::process_collector::ProcessCollector::for_self(),
        ));
        let shared = Arc::new(Shared {
            leadership: if self.election.is_some() {
                Leadership(watch::Sender::new(None))
            } else {
                Leadership::always()
            },
            lease: self.election.as_ref().map(|election| election.name.clone()),
            registry,
            cluster: self.cluster.clone(),
            maps: Mutex::default(),
            reports: Mutex::default(),
            collectors: Mutex::default(),
            health: Checks::default(),
            readiness: Checks::default(),
            resign: CancellationToken::new(),
        });
        let address = listener
            .as_ref()
            .and_then(|listener| listener.local_addr().ok());
        listener.map(|listener| tokio::spawn(server::serve(listener, shared.clone())));
        let elector = self.election.map(|election| {
            tokio::spawn(election.run(
                self.cluster,
                shared.leadership.clone(),
                shared.resign.clone(),
            ))
        });
        let _resign = shared.resign.clone().drop_guard();
        Ok(Runtime(Arc::new(Inner {
            controllers: Mutex::default(),
            shared,
            address,
            deadline: self.deadline,
            elector: elector.into(),
            _resign,
        })))
    }
}

/// Runs controllers. Clones share it, and dropping the last one cancels everything at once.
#[derive(Clone)]
pub struct Runtime(Arc<Inner>);

struct Inner {
    controllers: Mutex<BTreeMap<String, Running>>,
    shared: Arc<Shared>,
    address: Option<SocketAddr>,
    deadline: Duration,
    elector: Mutex<Option<JoinHandle<()>>>,
    _resign: DropGuard,
}

struct Running {
    stop: CancellationToken,
    report: Arc<Report>,
    task: AbortOnDropHandle<()>,
}

impl Runtime {
    /// A runtime whose Lease is in `cluster`, and whose metrics cover that cluster.
    pub fn builder(cluster: &Cluster) -> RuntimeBuilder {
        RuntimeBuilder {
            cluster: cluster.clone(),
            election: None,
            address: None,
            deadline: Duration::from_secs(15),
        }
    }

    /// Starts a controller, at any time.
    ///
    /// # Errors
    /// When one of that name is running.
    pub fn add(&self, job: Runnable) -> Result<(), Error> {
        let shared = &self.0.shared;
        self.launch(&job.plan.name.clone(), |report, stop| {
            Worker::new(
                job,
                shared.cluster.name(),
                shared.leadership.clone(),
                report,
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
        let (map, leadership, label) = (clusters.clone(), self.leadership(), name.to_owned());
        self.launch(name, |report, stop| async move {
            let (mut changes, mut workers) = (map.changes(), JoinSet::new());
            let mut members = Vec::<(Cluster, DropGuard)>::new();
            loop {
                let clusters = map.all();
                members.retain(|(member, _)| clusters.iter().any(|(_, cluster)| cluster == member));
                for (_, cluster) in clusters {
                    if !members.iter().any(|(member, _)| *member == cluster) {
                        let stop = stop.child_token();
                        if let Some(mut job) = build(&cluster).into() {
                            job.plan.name.clone_from(&label);
                            workers.spawn(
                                Worker::new(
                                    job,
                                    cluster.name(),
                                    leadership.clone(),
                                    report.clone(),
                                )
                                .run(stop.clone()),
                            );
                        }
                        members.push((cluster, stop.drop_guard()));
                    }
                }
                tokio::select! {
                    () = stop.cancelled() => break,
                    Some(()) = changes.next() => {}
                    Some(_) = workers.join_next() => {}
                }
            }
            while workers.join_next().await.is_some() {}
        })?;
        self.0
            .shared
            .maps
            .lock()
            .insert(name.into(), clusters.clone());
        Ok(())
    }

    /// Stops a controller, waiting for its reconciles until the shutdown deadline.
    pub async fn remove(&self, name: &str) {
        let running = self.0.controllers.lock().remove(name);
        self.0.shared.maps.lock().remove(name);
        self.stop(running.into_iter().collect()).await;
    }

    /// Which view keeps a controller from reconciling, and why.
    pub fn waiting_for(&self, controller: &str) -> Option<String> {
        self.0
            .controllers
            .lock()
            .get(controller)?
            .report
            .waiting_for()
    }

    /// This replica's standing in the election.
    pub fn leadership(&self) -> Leadership {
        self.0.shared.leadership.clone()
    }

    /// The registry behind `/metrics`. Register your own metrics here.
    pub fn registry(&self) -> &Registry {
        &self.0.shared.registry
    }

    /// Has `collect` write more series into each scrape. It runs on a thread that may block.
    pub fn expose(&self, collect: impl Fn(&mut Exposition<'_>) + Send + Sync + 'static) {
        self.0.shared.collectors.lock().push(Arc::new(collect));
    }

    /// Makes `/healthz` fail while `check` does.
    pub fn health_check(
        &self,
        name: &str,
        check: impl Fn() -> Result<(), String> + Send + Sync + 'static,
    ) {
        self.0
            .shared
            .health
            .0
            .lock()
            .insert(name.into(), Arc::new(check));
    }

    /// Makes `/readyz` fail while `check` does. Without one it fails only during shutdown.
    pub fn readiness_check(
        &self,
        name: &str,
        check: impl Fn() -> Result<(), String> + Send + Sync + 'static,
    ) {
        self.0
            .shared
            .readiness
            .0
            .lock()
            .insert(name.into(), Arc::new(check));
    }

    /// The address that the server listens on.
    pub fn address(&self) -> Option<SocketAddr> {
        self.0.address
    }

    /// Waits for SIGTERM or Ctrl-C, and shuts down.
    pub async fn run(&self) {
        shutdown_signal().await;
        self.shutdown().await;
    }

    /// Starts no more reconciles, waits for those under way until the deadline, cancels the rest,
    /// and only then hands the Lease on.
    pub async fn shutdown(&self) {
        self.readiness_check("runtime", || Err("shutting down".into()));
        let running = std::mem::take(&mut *self.0.controllers.lock());
        self.stop(running.into_values().collect()).await;
        self.0.shared.resign.cancel();
        let elector = self.0.elector.lock().take();
        futures::future::OptionFuture::from(elector).await;
        // These may hold clones of the runtime.
        self.0.shared.collectors.lock().clear();
        self.0.shared.health.0.lock().clear();
        self.0
            .shared
            .readiness
            .0
            .lock()
            .retain(|name, _| name == "runtime");
    }

    fn launch<F>(
        &self,
        name: &str,
        run: impl FnOnce(Arc<Report>, CancellationToken) -> F,
    ) -> Result<(), Error>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let report = Arc::new(
            Report::register(self.registry(), name).map_err(|_| Error::NameTaken(name.into()))?,
        );
        self.0.shared.reports.lock().push(Arc::downgrade(&report));
        let stop = CancellationToken::new();
        let task = AbortOnDropHandle::new(tokio::spawn(run(report.clone(), stop.clone())));
        self.0
            .controllers
            .lock()
            .insert(name.into(), Running { stop, report, task });
        Ok(())
    }

    async fn stop(&self, running: Vec<Running>) {
        running.iter().for_each(|running| running.stop.cancel());
        let deadline = Instant::now() + self.0.deadline;
        for Running {
            mut task, report, ..
        } in running
        {
            if timeout_at(deadline, &mut task).await.is_err() {
                tracing::warn!("cancelling reconciles that outlasted the shutdown deadline");
                task.abort();
                // Each reconcile holds the report until it has really been dropped.
                let dropped = async {
                    while Arc::strong_count(&report) > 1 {
                        tokio::time::sleep(Duration::from_millis(5)).await;
                    }
                };
                let _ = tokio::time::timeout(Duration::from_secs(1), dropped).await;
            }
        }
    }
}

impl std::fmt::Debug for Runtime {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set()
            .entries(self.0.controllers.lock().keys())
            .finish()
    }
}
