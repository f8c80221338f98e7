//! Leader election, among our own replicas and against client-go's elector.

use std::{convert::Infallible, sync::Arc};

use k8s_openapi::api::core::v1::ConfigMap;
use tokio::time::Instant;
use watchkeeper::{
    cluster::Cluster,
    controller::{Action, Controller, Election, Runtime},
};

use crate::support::*;

/// Notes that a replica's reconcile was cancelled.
struct Cancelled {
    log: Arc<Log>,
    replica: &'static str,
}

impl Drop for Cancelled {
    fn drop(&mut self) {
        self.log.note(format!("{} stops", self.replica));
    }
}

/// An election whose lease, deadline and retry period are so many seconds.
fn election(name: &str, identity: &str, [lease, deadline, retry]: [u64; 3]) -> Election {
    Election::new(name)
        .identity(identity)
        .lease_duration(seconds(lease))
        .renew_deadline(seconds(deadline))
        .retry_period(seconds(retry))
}

/// One map for replicas to work on, and the story of who does.
struct Scene {
    admin: Admin,
    log: Log,
}

impl Scene {
    async fn new(namespace: &str) -> Self {
        let admin = Admin::shared(namespace).await;
        admin.put("configmaps", "work", "{}").await;
        Self {
            admin,
            log: Log::default(),
        }
    }

    /// A replica whose one reconcile never ends by itself.
    async fn replica(&self, cluster: &Cluster, replica: &'static str, times: [u64; 3]) -> Runtime {
        let election = election("lease", replica, times).namespace(&self.admin.namespace);
        let builder = Runtime::builder(cluster)
            .election(election)
            .shutdown_deadline(seconds(0));
        let runtime = builder.start().await.unwrap();
        let maps = synced(cluster.cache().follow::<ConfigMap>(self.admin.here())).await;
        let reconcile = move |_, log: Arc<Log>| async move {
            log.note(format!("{replica} starts"));
            let _cancelled = Cancelled { log, replica };
            std::future::pending::<Result<Action, Infallible>>().await
        };
        let job =
            Controller::new("endless", &maps).reconcile(reconcile, Arc::new(self.log.clone()));
        runtime.add(job).unwrap();
        runtime
    }

    async fn comes_to_tell(&self, lines: &[&str]) {
        eventually("the story goes on", async || equal(self.log.lines(), lines)).await;
    }
}

#[tokio::test]
async fn a_silent_leader_stops_before_a_warm_standby_starts() {
    let scene = Scene::new("election-silent").await;
    let leader_proxy = Proxy::shared().await;
    let standby_proxy = Proxy::shared().await;
    let _leader = scene
        .replica(&leader_proxy.cluster().await, "a", [9, 6, 1])
        .await;
    scene.comes_to_tell(&["a starts"]).await;
    let _standby = scene
        .replica(&standby_proxy.cluster().await, "b", [9, 6, 1])
        .await;
    eventually("the standby watches", async || {
        standby_proxy.count(&["configmaps", "watch=true"]) > 0
    })
    .await;
    let lists = standby_proxy.count(&["configmaps"]);

    let cut_off = Instant::now();
    leader_proxy.fail("leases", Fault::Silence, usize::MAX);
    scene
        .comes_to_tell(&["a starts", "a stops", "b starts"])
        .await;
    let takeover = cut_off.elapsed();
    eprintln!("measured: takeover {takeover:?} after a leader with a 9 s lease went silent");
    assert_eq!(standby_proxy.count(&["configmaps"]), lists);
}

#[tokio::test]
async fn a_lease_that_a_restore_takes_back_does_not_cut_a_term_short() {
    let scene = Scene::new("election-restored").await;
    let backed_up = "spec: {holderIdentity: b, leaseDurationSeconds: 1, leaseTransitions: 3}";
    scene.admin.put("leases", "lease", backed_up).await;
    let times = [9, 8, 4];
    let _leader = scene.replica(&scene.admin.cluster, "a", times).await;
    scene.comes_to_tell(&["a starts"]).await;
    let proxy = Proxy::shared().await;
    let _standby = scene.replica(&proxy.cluster().await, "b", times).await;
    eventually("the standby has read the Lease twice", async || {
        proxy.count(&["GET", "leases/lease"]) > 1
    })
    .await;

    let backed_up = "spec: {holderIdentity: b, leaseDurationSeconds: 60, leaseTransitions: 3}";
    scene.admin.merge("leases", "lease", backed_up).await;
    scene
        .comes_to_tell(&["a starts", "a stops", "b starts"])
        .await;
}

#[tokio::test]
async fn a_leader_that_shuts_down_hands_its_lease_on() {
    let scene = Scene::new("election-resigned").await;
    // They try so seldom that only a watch can tell the standby in time that the Lease is free.
    let times = [60, 40, 20];
    let leader = scene.replica(&scene.admin.cluster, "a", times).await;
    scene.comes_to_tell(&["a starts"]).await;
    let proxy = Proxy::shared().await;
    let _standby = scene.replica(&proxy.cluster().await, "b", times).await;
    eventually("the standby watches the Lease", async || {
        proxy.count(&["leases", "watch=true"]) > 0
    })
    .await;

    leader.shutdown().await;
    let resigned = Instant::now();
    within(seconds(6), "the standby leads", async || {
        equal(scene.log.lines(), ["a starts", "a stops", "b starts"])
    })
    .await;
    let takeover = resigned.elapsed();
    eprintln!("measured: takeover {takeover:?} after a clean shutdown");
}

const MANAGER: &str = "kube-controller-manager";
const MANAGER_FLAGS: &str = "--leader-elect --controllers=namespace \
    --leader-elect-lease-duration=8s --leader-elect-renew-deadline=6s \
    --leader-elect-retry-period=1s";

async fn compete_with_the_manager(admin: &Admin) -> Runtime {
    let election = election(MANAGER, "ours", [8, 6, 1]).namespace("kube-system");
    let builder = Runtime::builder(&admin.cluster).election(election);
    builder.start().await.unwrap()
}

async fn start_the_manager(plane: &ControlPlane) {
    plane
        .start_controller_manager(&words(MANAGER_FLAGS))
        .unwrap();
    let path = plane.directory().join(format!("{MANAGER}.log"));
    eventually("it is trying", async || {
        let log = std::fs::read_to_string(&path).unwrap().to_lowercase();
        log.contains("attempting to acquire leader lease")
    })
    .await;
}

#[tokio::test]
async fn we_take_turns_at_a_lease_with_kube_controller_manager() {
    let plane = ControlPlane::start().await.unwrap();
    let admin = Admin::new(&plane, "kube-system").await;
    let holder = async || admin.get("leases", MANAGER).await["spec"]["holderIdentity"].clone();

    let ours = compete_with_the_manager(&admin).await;
    eventually("we lead", async || ours.leadership().is_leader()).await;
    start_the_manager(&plane).await;
    steadily(seconds(12), "we hold the Lease", async || {
        holder().await == "ours"
    })
    .await;

    ours.shutdown().await;
    eventually("it leads", async || {
        !matches!(holder().await.as_str(), None | Some("" | "ours"))
    })
    .await;
    let ours = compete_with_the_manager(&admin).await;
    steadily(seconds(12), "we stand by", async || {
        !ours.leadership().is_leader()
    })
    .await;

    plane.stop_controller_manager();
    eventually("we lead again", async || ours.leadership().is_leader()).await;
}
