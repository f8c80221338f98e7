//! The operator in Replenish mode, where Kubernetes' own quota controller does not run.

use std::time::Duration;

use fastrand::Rng;
use futures::future::join_all;
use tokio::time::{Instant, sleep};
use watchkeeper::cache::Change;

use super::leaks::{REPLENISHED, leak};
use crate::support::*;

struct Scene {
    home: Admin,
    proxy: Proxy,
    operator: Operator,
}

impl Scene {
    /// An operator that follows nothing yet.
    async fn new(namespace: &str) -> Self {
        let home = Admin::shared(namespace).await;
        let proxy = Proxy::shared().await;
        let operator = Operator::through(shared().await, proxy.endpoint(), &home, "").await;
        Self {
            home,
            proxy,
            operator,
        }
    }

    /// It replenishes a namespace in which a Deployment has the pods `a` and `b`.
    async fn with_two_pods(namespace: &str) -> Self {
        let scene = Self::new(namespace).await;
        let set = scene.home.replica_set().await;
        let mut pod = child_of(&set, SIZED_POD);
        pod["spec"]["nodeName"] = "node".into();
        for name in ["a", "b"] {
            scene.home.put("pods", name, &pod).await;
        }
        // The selector must not narrow what quota counts.
        let fields = "quota: {mode: Replenish, grace: 500ms}, excludeResources: [pvc], \
            resources: [{resource: pods, labelSelector: matches-none}]";
        scene.home.declare_here(fields).await;
        scene
    }

    /// Waits until the whole status of the quota is this.
    async fn status_becomes(&self, status: &str) {
        self.home
            .comes_to_have("resourcequotas", "q", "/status", yaml(status))
            .await;
    }

    async fn recounts(&self) -> f64 {
        let family = "controller_runtime_reconcile_total";
        let results = self.operator.series(family, &["controller='quota'"]).await;
        assert!(!results.is_empty());
        results.iter().sum()
    }

    /// Limits the pods beside twenty quotas that count none, and returns the recounts at rest.
    async fn recounts_among_many_quotas(&self) -> f64 {
        self.home.limit("cpu: 3, pods: 4").await;
        for number in 0..20 {
            let name = format!("unconcerned-{number}");
            self.home
                .put("resourcequotas", &name, "spec: {hard: {configmaps: 9}}")
                .await;
        }
        self.home.comes_to_use("pods", "2").await;
        let used = "/status/used/configmaps";
        self.home
            .comes_to_have("resourcequotas", "unconcerned-19", used, "0")
            .await;
        eventually("it is at rest", async || {
            let before = self.recounts().await;
            sleep(seconds(2)).await;
            equal(self.recounts().await, before).map(|()| before)
        })
        .await
    }
}

#[tokio::test]
async fn a_key_that_cannot_be_counted_holds_up_no_other() {
    let scene = Scene::with_two_pods("alone").await;
    scene
        .proxy
        .fail("/services", Fault::Status(403), usize::MAX);
    let hard = "cpu: 2, services: 1, requests.storage: 1Gi, count/nothings.x.test: 1, secrets: 3";
    scene.home.limit(hard).await;
    scene
        .status_becomes("{hard: {cpu: '2', secrets: '3'}, used: {cpu: 500m, secrets: '0'}}")
        .await;
    scene.proxy.heal();
    scene.home.comes_to_use("services", "0").await;
}

#[tokio::test]
async fn usage_is_exported_by_workload() {
    let scene = Scene::with_two_pods("by-workload").await;
    scene.home.limit("cpu: 2").await;
    let labels = "workload_group='apps',workload_kind='Deployment',workload_name='web',\
        resource='cpu'";
    scene
        .operator
        .shows("watchkeeper_workload_usage", &[labels], &[0.5])
        .await;
}

#[tokio::test]
async fn the_status_follows_the_spec() {
    let scene = Scene::with_two_pods("respecified").await;
    scene.home.limit("cpu: 2, secrets: 3").await;
    scene
        .status_becomes("{hard: {cpu: '2', secrets: '3'}, used: {cpu: 500m, secrets: '0'}}")
        .await;
    scene.home.limit("cpu: 3, pods: 4").await;
    scene
        .status_becomes("{hard: {cpu: '3', pods: '4'}, used: {cpu: 500m, pods: '2'}}")
        .await;
}

#[tokio::test]
async fn a_change_that_leaves_usage_alone_costs_no_recount() {
    let scene = Scene::with_two_pods("relabelled").await;
    let before = scene.recounts_among_many_quotas().await;
    for round in 0..20 {
        let patch = json!({"metadata": {"labels": {"round": round.to_string()}}});
        scene.home.merge("pods", "a", patch).await;
    }
    steadily(seconds(1), "nothing is recounted", async || {
        scene.recounts().await == before
    })
    .await;
}

#[tokio::test]
async fn a_terminating_pod_stops_counting_when_its_grace_period_ends() {
    let scene = Scene::with_two_pods("lingering").await;
    scene.home.limit("pods: 4").await;
    scene.home.comes_to_use("pods", "2").await;
    // With no kubelet the pod stays, and stops counting only because time passes.
    let delete = "-n lingering delete pod a --grace-period=1 --wait=false";
    kubectl(shared().await, delete).await;
    scene.home.comes_to_use("pods", "1").await;
    assert!(scene.home.get("pods", "a").await.is_object());
}

#[tokio::test]
async fn nothing_is_lowered_soon_after_a_relist_of_quotas() {
    let Scene { home, proxy, .. } = &Scene::new("relisted").await;
    home.follow_quotas("relisted", "relisted", "{mode: Replenish}")
        .await;
    home.enforce("pods: 3").await;
    leak(home).await;
    steadily(seconds(10), "the leak stays", async || {
        home.used("pods").await == "3"
    })
    .await;
    let relisted = Instant::now();
    proxy.strike(Blow::Expire);
    home.comes_to_use("pods", "1").await;
    let waited = relisted.elapsed();
    assert!(waited >= seconds(40), "{waited:?}");
}

const LIMIT: usize = 5;

/// For a minute, creates and deletes pods, and makes the operator's watches late.
async fn race(scene: &Scene, seed: u64) {
    let Scene { home, proxy, .. } = scene;
    let until = Instant::now() + MINUTE;
    let mut rng = Rng::with_seed(seed);
    while Instant::now() < until {
        let name = format!("p{}", rng.usize(..2 * LIMIT));
        match rng.u8(..10) {
            0 => {
                let watch = ["/pods", "/resourcequotas"][rng.usize(..2)];
                proxy.delay(watch, Duration::from_millis(rng.u64(..2000)));
            }
            1..4 => home.delete_if_present("pods", &name).await,
            // Most names are new, so that the quota does not fill up with leaks.
            _ if rng.u8(..20) == 0 || home.get("pods", &name).await.is_null() => {
                // A refusal is as good an outcome as any. The caller counts what was stored.
                let _ = home.create("pods", &name, POD).await;
            }
            _ => {}
        }
        sleep(Duration::from_millis(rng.u64(..400))).await;
    }
}

#[tokio::test]
async fn racing_writes_under_late_watches_never_overshoot() {
    let scene = Scene::new("racing").await;
    let home = &scene.home;
    home.follow_quotas("racing", "racing", "{mode: Replenish, grace: 0s}")
        .await;
    home.enforce(&format!("pods: {LIMIT}")).await;
    let pods = synced(
        home.cache()
            .follow_resource("pods".parse().unwrap(), home.here()),
    )
    .await;
    let mut changes = pods.changes();
    join_all((0..4).map(|seed| race(&scene, seed))).await;
    scene.proxy.heal();

    let mut created = 0;
    let mut deleted = 0;
    let mut most = 0;
    while !changes.is_caught_up() {
        match soon(&mut changes).await {
            Change::Added(_) => created += 1,
            Change::Deleted(_) => deleted += 1,
            _ => {}
        }
        most = most.max(created - deleted);
    }
    assert_eq!(most, LIMIT);
    assert!(created > LIMIT, "{created} pods");
    assert!(scene.operator.series(REPLENISHED, &[]).await[0] > 1.0);
    let stored = home.list("pods").await.len();
    home.comes_to_use("pods", &stored.to_string()).await;
}
