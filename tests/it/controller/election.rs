//! Leader election, among our own replicas and against client-go's elector.

use std::{convert::Infallible, sync::Arc};

use k8s_openapi::api::core::v1::ConfigMap;
use parking_lot::Mutex;
use tokio::time::Instant;
use watchkeeper::{
    cache::Scope,
    cluster::Cluster,
    controller::{Action, Controller, Election, Runtime},
};

use crate::support::*;

type Story = Arc<Mutex<Vec<String>>>;

struct Cancelled(Story, &'static str);

impl Drop for Cancelled {
    fn drop(&mut self) {
        self.0.lock().push(format!("{} stops", self.1));
    }
}

/// A replica whose one reconcile never ends by itself.
async fn replica(cluster: &Cluster, name: &'static str, story: &Story) -> Runtime {
    let election = Election::new("lease").namespace("election").identity(name);
    // The last one tries so seldom that only its watch can tell it in time that the Lease is free.
    let [lease, deadline, retry] = if name == "c" { [60, 40, 20] } else { [9, 6, 1] }.map(seconds);
    let election = election
        .lease_duration(lease)
        .renew_deadline(deadline)
        .retry_period(retry);
    let runtime = Runtime::builder(cluster)
        .election(election)
        .shutdown_deadline(seconds(0))
        .start()
        .await
        .unwrap();
    let maps = cluster
        .cache()
        .follow::<ConfigMap>(Scope::namespace("election"));
    maps.synced(MINUTE).await.unwrap();
    let reconcile = move |_, story: Story| async move {
        story.lock().push(format!("{name} starts"));
        let _cancelled = Cancelled(story, name);
        std::future::pending::<Result<Action, Infallible>>().await
    };
    runtime
        .add(Controller::new("endless", &maps).reconcile(reconcile, story.clone()))
        .unwrap();
    runtime
}

#[tokio::test]
async fn a_leader_stops_before_a_warm_standby_starts() {
    let (admin, story) = (
        Admin::new(shared().await, "election").await,
        Story::default(),
    );
    admin.put("configmaps", "work", "{}").await;
    let (first_proxy, second_proxy) = (
        Proxy::start(shared().await).await,
        Proxy::start(shared().await).await,
    );
    let told = async |lines: &[&str]| {
        eventually("the story goes on", async || {
            equal(story.lock().clone(), lines)
        })
        .await
    };
    let _first = replica(&first_proxy.cluster().await, "a", &story).await;
    told(&["a starts"]).await;
    let second = replica(&second_proxy.cluster().await, "b", &story).await;
    let lists = second_proxy.count(&["configmaps"]);

    let cut_off = Instant::now();
    first_proxy.fail("leases", Fault::Silence, usize::MAX);
    told(&["a starts", "a stops", "b starts"]).await;
    eprintln!(
        "measured: takeover {:?} after a leader with a 9 s lease went silent",
        cut_off.elapsed()
    );
    assert_eq!(second_proxy.count(&["configmaps"]), lists);

    let _third = replica(&admin.cluster, "c", &story).await;
    second.shutdown().await;
    let resigned = Instant::now();
    // Well short of the lease, so it was handed on and did not expire.
    within(seconds(6), "the third leads", async || {
        equal(story.lock()[3..].to_vec(), ["b stops", "c starts"])
    })
    .await;
    eprintln!(
        "measured: takeover {:?} after a clean shutdown",
        resigned.elapsed()
    );
}

#[tokio::test]
async fn we_and_kube_controller_manager_respect_each_others_lease() {
    let plane = ControlPlane::start().await.unwrap();
    let (admin, name) = (
        Admin::new(&plane, "kube-system").await,
        "kube-controller-manager",
    );
    let election = || {
        Election::new(name)
            .namespace("kube-system")
            .identity("ours")
            .lease_duration(seconds(8))
            .renew_deadline(seconds(6))
            .retry_period(seconds(1))
    };
    let holder = async || {
        admin.get("leases", name).await["spec"]["holderIdentity"]
            .as_str()
            .unwrap_or_default()
            .to_owned()
    };
    let ours = Runtime::builder(&admin.cluster)
        .election(election())
        .start()
        .await
        .unwrap();
    eventually("we lead", async || ours.leadership().is_leader()).await;
    let flags = "--leader-elect --controllers=namespace --leader-elect-lease-duration=8s --leader-elect-renew-deadline=6s --leader-elect-retry-period=1s";
    plane.start_controller_manager(&words(flags)).unwrap();
    let log = || {
        std::fs::read_to_string(plane.directory().join("kube-controller-manager.log"))
            .unwrap()
            .to_lowercase()
    };
    eventually("it is trying", async || {
        log().contains("attempting to acquire leader lease")
    })
    .await;
    steadily(seconds(12), "we hold the Lease", async || {
        holder().await == "ours"
    })
    .await;

    ours.shutdown().await;
    eventually("it leads", async || {
        !matches!(&*holder().await, "" | "ours")
    })
    .await;
    let ours = Runtime::builder(&admin.cluster)
        .election(election())
        .start()
        .await
        .unwrap();
    steadily(seconds(12), "we stand by", async || {
        !ours.leadership().is_leader()
    })
    .await;
    plane.stop_controller_manager();
    eventually("we lead again", async || ours.leadership().is_leader()).await;
}
