//! The examples as child processes, and the test control plane's own promise to leave nothing.

use std::path::Path;

use base64::{Engine, engine::general_purpose::STANDARD};
use tokio::sync::{Mutex, MutexGuard};
use watchkeeper::testing::{Process, free_port};

use crate::support::*;

fn start(plane: &ControlPlane, name: &str, argument: &str) -> Process {
    start_example(name, &plane.kubeconfig(), &[argument])
}

/// The minimal operator, and an object that it has reconciled.
struct Minimal {
    process: Process,
    port: u16,
    _turn: MutexGuard<'static, ()>,
}

impl Minimal {
    async fn start(namespace: &str) -> Self {
        // Two of them would compete for one Lease.
        static TURN: Mutex<()> = Mutex::const_new(());
        let turn = TURN.lock().await;
        let admin = Admin::shared(namespace).await;
        let port = free_port().unwrap();
        let process = start(shared().await, "minimal", &format!("127.0.0.1:{port}"));
        let greetings = "greetings.example.com";
        admin.put(greetings, "g", "spec: {to: world}").await;
        admin
            .comes_to_have(greetings, "g", "/status/text", "Hello, world!")
            .await;
        Self {
            process,
            port,
            _turn: turn,
        }
    }

    /// Sends SIGTERM, on which it gives up its Lease, and returns the exit code.
    async fn terminate(mut self) -> i32 {
        self.process.signal("TERM").unwrap();
        eventually("it has exited", async || self.process.exit_code()).await
    }
}

#[tokio::test]
async fn the_minimal_operator_reconciles_as_the_leader() {
    let minimal = Minimal::start("greeting").await;
    let metrics = text(&plain(minimal.port), "/metrics").await;
    let leads = series(
        &metrics,
        "leader_election_master_status",
        &["name='greeter'"],
    );
    assert_eq!(leads, [1.0]);
    minimal.terminate().await;
}

#[tokio::test]
async fn the_minimal_operator_exits_cleanly_on_sigterm() {
    let minimal = Minimal::start("farewell").await;
    assert_eq!(minimal.terminate().await, 0);
}

const WEBSITES: &str = "websites.example.com";

/// The website operator, and the Website `blog`, whose content does not exist yet.
struct Website {
    admin: Admin,
    blog: Value,
    _process: Process,
    _turn: MutexGuard<'static, ()>,
}

impl Website {
    async fn start(namespace: &str) -> Self {
        // Each of them would reconcile the other's Websites.
        static TURN: Mutex<()> = Mutex::const_new(());
        let turn = TURN.lock().await;
        let admin = Admin::shared(namespace).await;
        // The one before was killed, and its term would have to run out.
        let home = admin.within("default").await;
        home.delete_if_present("leases", "website").await;
        let process = start(shared().await, "website", "--metrics-addr=127.0.0.1:0");
        let blog = admin
            .put(WEBSITES, "blog", "spec: {content: pages, replicas: 1}")
            .await;
        Self {
            admin,
            blog,
            _process: process,
            _turn: turn,
        }
    }

    async fn condition_has(&self, field: &str, value: &str) {
        let pointer = format!("/status/conditions/0/{field}");
        self.admin
            .comes_to_have(WEBSITES, "blog", &pointer, value)
            .await;
    }

    /// Sets the content, and waits until the Deployment has its version.
    async fn publish(&self, text: &str) {
        let body = json!({"data": {"index.html": text}});
        let pages = self.admin.put("configmaps", "pages", body).await;
        let version = pages["metadata"]["resourceVersion"].as_str().unwrap();
        let pointer = "/spec/template/metadata/annotations/example.com~1content-version";
        self.admin
            .comes_to_have("deployments", "blog", pointer, version)
            .await;
    }
}

#[tokio::test]
async fn a_website_says_that_its_content_is_missing() {
    let website = Website::start("website-empty").await;
    website.condition_has("reason", "NoContent").await;
}

#[tokio::test]
async fn a_website_rolls_out_each_version_of_its_content() {
    let website = Website::start("website-content").await;
    website.condition_has("reason", "NoContent").await;
    website.publish("first").await;
    website.publish("second").await;
}

#[tokio::test]
async fn a_website_is_ready_when_the_deployment_that_it_owns_is() {
    let website = Website::start("website-ready").await;
    website.publish("first").await;
    let deployment = website.admin.get("deployments", "blog").await;
    let owner = &items(&deployment["metadata"]["ownerReferences"])[0];
    assert_eq!(owner["uid"], website.blog["metadata"]["uid"]);
    website.condition_has("status", "False").await;
    let status = "status: {
        observedGeneration: 1, replicas: 1, updatedReplicas: 1, readyReplicas: 1, availableReplicas: 1,
        conditions: [{type: Available, status: 'True'}, {type: Progressing, status: 'True', reason: NewReplicaSetAvailable}]}";
    website
        .admin
        .merge("deployments", "blog/status", status)
        .await;
    website.condition_has("status", "True").await;
}

#[tokio::test]
async fn a_website_has_a_disruption_budget_while_it_has_several_replicas() {
    let website = Website::start("website-budget").await;
    let admin = &website.admin;
    website.publish("first").await;
    for (replicas, has_budget) in [(2, true), (1, false)] {
        admin
            .merge(WEBSITES, "blog", json!({"spec": {"replicas": replicas}}))
            .await;
        eventually("the budget follows", async || {
            admin.get("poddisruptionbudgets", "blog").await.is_object() == has_budget
        })
        .await;
    }
}

#[tokio::test]
async fn a_website_says_that_its_spec_is_bad_or_its_name_is_taken() {
    let website = Website::start("website-failing").await;
    let admin = &website.admin;
    admin.put("deployments", "blog", workload("stranger")).await;
    admin.put("configmaps", "pages", "{}").await;
    website.condition_has("reason", "NameTaken").await;
    admin.merge(WEBSITES, "blog", "spec: {replicas: -1}").await;
    website.condition_has("reason", "InvalidSpec").await;
    website.condition_has("status", "False").await;
}

#[tokio::test]
async fn a_website_is_retired_before_it_goes() {
    let website = Website::start("website-retired").await;
    let admin = &website.admin;
    website.publish("first").await;
    admin.delete(WEBSITES, "blog").await;
    eventually("it is gone", async || {
        admin.get(WEBSITES, "blog").await.is_null()
    })
    .await;
    assert_eq!(admin.events("Retired").await, ["The site is offline"]);
}

/// The controller that was written for kube, and the Secret that it has made of the ConfigMap `m`.
struct Mirror {
    admin: Admin,
    _process: Process,
}

impl Mirror {
    async fn start(namespace: &str) -> Self {
        let admin = Admin::shared(namespace).await;
        Self::put_map(&admin, "first").await;
        let mirror = Self {
            admin,
            _process: start(shared().await, "kube_controller", ""),
        };
        mirror.comes_to_hold("first").await;
        mirror
    }

    async fn put_map(admin: &Admin, text: &str) {
        let labels = json!({"example.com/mirror": ""});
        let body = json!({"metadata": {"labels": labels}, "data": {"text": text}});
        admin.put("configmaps", "m", body).await;
    }

    async fn comes_to_hold(&self, text: &str) {
        self.admin
            .comes_to_have("secrets", "m", "/data/text", STANDARD.encode(text))
            .await;
    }
}

#[tokio::test]
async fn a_kube_controller_is_woken_by_a_change_of_its_object() {
    let mirror = Mirror::start("mirror-change").await;
    Mirror::put_map(&mirror.admin, "second").await;
    mirror.comes_to_hold("second").await;
}

#[tokio::test]
async fn a_kube_controller_is_woken_by_the_deletion_of_a_child() {
    let mirror = Mirror::start("mirror-child").await;
    mirror.admin.delete("secrets", "m").await;
    mirror.comes_to_hold("first").await;
}

/// Waits until an example has printed `line` about a pod that mounts a map.
async fn assert_reports(name: &str, argument: &str, line: &str) {
    let admin = Admin::shared(&format!("seen-by-{name}")).await;
    let process = start(shared().await, name, argument);
    let pod =
        "spec: {containers: [{name: c, image: i}], volumes: [{name: v, configMap: {name: m}}]}";
    admin.put("pods", "p", pod).await;
    eventually(line, async || containing(process.log(), line)).await;
}

#[tokio::test]
async fn the_reader_reports_a_new_pod() {
    assert_reports("reader", "", "Added(Pod seen-by-reader/p@").await;
}

#[tokio::test]
async fn the_fleet_reports_a_mounted_map() {
    let line = "default: seen-by-fleet/m is mounted by 1 pods";
    assert_reports("fleet", "default", line).await;
}

/// Whether a control plane's directory is gone, and every process that names it.
async fn is_gone(directory: &Path) -> bool {
    let processes = offline("ps", "-A -ww -o args").await;
    !directory.exists() && !processes.contains(directory.to_str().unwrap())
}

#[tokio::test]
async fn a_control_plane_leaves_nothing_after_a_panic() {
    let plane = ControlPlane::start().await.unwrap();
    let directory = plane.directory().to_owned();
    assert_contains(
        offline("ps", "-A -ww -o args").await,
        directory.to_str().unwrap(),
    );
    let doomed = std::thread::spawn(move || {
        let _plane = plane;
        std::panic::resume_unwind(Box::new("on purpose"))
    });
    assert!(doomed.join().is_err());
    assert!(is_gone(&directory).await);
}

#[tokio::test]
async fn a_control_plane_leaves_nothing_after_a_signal() {
    for signal in ["INT", "KILL"] {
        let scratch = tempfile::tempdir().unwrap();
        let log = tempfile::NamedTempFile::new().unwrap();
        let arguments = [
            format!("TMPDIR={}", scratch.path().display()),
            example("demo").display().to_string(),
        ];
        let mut demo = Process::spawn("env".as_ref(), arguments, log.path()).unwrap();
        let directory = eventually("its servers are starting", async || {
            let directories = std::fs::read_dir(&scratch).unwrap();
            let mut paths = directories.map(|entry| entry.unwrap().path());
            paths.find(|path| path.join("kube-apiserver.log").exists())
        })
        .await;
        demo.signal(signal).unwrap();
        eventually("nothing is left", async || is_gone(&directory).await).await;
    }
}
