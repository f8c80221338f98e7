//! The examples as child processes, and the test control plane's own promise to leave nothing.

use std::path::{Path, PathBuf};

use watchkeeper::testing::{Process, free_port};

use crate::support::*;

/// `scripts/test` builds the examples beside the binary.
fn example(name: &str) -> PathBuf {
    let path = Path::new(BINARY).with_file_name("examples").join(name);
    assert!(
        path.is_file(),
        "{} is missing; run `cargo build --examples`",
        path.display()
    );
    path
}

fn start(plane: &ControlPlane, name: &str, argument: &str) -> Process {
    let arguments = [
        format!("KUBECONFIG={}", plane.kubeconfig().display()),
        example(name).display().to_string(),
        argument.into(),
    ];
    Process::spawn(
        "env".as_ref(),
        arguments,
        &plane.directory().join(format!("{name}.log")),
    )
    .unwrap()
}

#[tokio::test]
async fn the_minimal_operator_leads_reconciles_and_serves_metrics() {
    let (plane, admin, port) = (
        shared().await,
        Admin::new(shared().await, "greeting").await,
        free_port().unwrap(),
    );
    let mut operator = start(plane, "minimal", &format!("127.0.0.1:{port}"));
    admin
        .put("greetings.example.com", "g", "spec: {to: world}")
        .await;
    eventually("it greets", async || {
        equal(
            admin.get("greetings.example.com", "g").await["status"]["text"].clone(),
            "Hello, world!",
        )
    })
    .await;
    assert_eq!(
        series(
            &text(&plain(port), "/metrics").await,
            "leader_election_master_status",
            &["name='greeter'"]
        ),
        [1.0]
    );
    operator.signal("TERM").unwrap();
    assert_eq!(
        eventually("it has exited", async || operator.exit_code()).await,
        0
    );
}

#[tokio::test]
async fn the_website_operator_keeps_its_child_its_status_and_its_finalizer() {
    let (plane, admin, sites) = (
        shared().await,
        Admin::new(shared().await, "website").await,
        "websites.example.com",
    );
    let _operator = start(plane, "website", "127.0.0.1:0");
    let site = admin
        .put(sites, "blog", "spec: {content: pages, replicas: 1}")
        .await;
    let ready = async |field: &str, wanted: &str| {
        eventually("the condition follows", async || {
            equal(
                admin.get(sites, "blog").await["status"]["conditions"][0][field].clone(),
                wanted,
            )
        })
        .await;
    };
    ready("reason", "NoContent").await;
    for text in ["first", "second"] {
        let version = admin
            .put("configmaps", "pages", json!({"data": {"index.html": text}}))
            .await["metadata"]["resourceVersion"]
            .clone();
        let rolled = async || {
            admin.get("deployments", "blog").await["spec"]["template"]["metadata"]["annotations"]["example.com/content-version"].clone()
        };
        eventually("it is rolled out", async || {
            equal(rolled().await, version.clone())
        })
        .await;
    }
    assert_eq!(
        admin.get("deployments", "blog").await["metadata"]["ownerReferences"][0]["uid"],
        site["metadata"]["uid"]
    );
    admin
        .patch(
            "deployments",
            "blog/status",
            "status: {replicas: 1, readyReplicas: 1}",
        )
        .await
        .unwrap();
    ready("status", "True").await;
    admin.delete(sites, "blog").await;
    eventually("it is gone", async || {
        admin.get(sites, "blog").await.is_null()
    })
    .await;
    assert_eq!(admin.events("Retired").await, ["The site is offline"]);
}

#[tokio::test]
async fn the_reader_and_the_fleet_report_what_they_see() {
    let (plane, admin) = (shared().await, Admin::new(shared().await, "reported").await);
    let (reader, fleet) = (start(plane, "reader", ""), start(plane, "fleet", "default"));
    admin
        .put(
            "pods",
            "p",
            "spec: {containers: [{name: c, image: i}], volumes: [{name: v, configMap: {name: m}}]}",
        )
        .await;
    eventually("the reader has seen it", async || {
        reader.log().contains("Added(Pod reported/p@")
    })
    .await;
    eventually("the fleet has seen it", async || {
        fleet
            .log()
            .contains("default: reported/m is mounted by 1 pods")
    })
    .await;
}

#[tokio::test]
async fn a_control_plane_leaves_no_process_or_file_after_a_panic_or_a_signal() {
    let is_gone = async |directory: &Path| {
        let processes = run("ps", "/dev/null", &words("-A -ww -o args")).await.ok();
        !directory.exists() && !processes.contains(directory.to_str().unwrap())
    };
    let plane = ControlPlane::start().await.unwrap();
    let directory = plane.directory().to_owned();
    assert!(!is_gone(&directory).await);
    let doomed = std::thread::spawn(move || {
        let _plane = plane;
        std::panic::resume_unwind(Box::new("on purpose"))
    });
    assert!(doomed.join().is_err() && is_gone(&directory).await);

    for signal in ["INT", "KILL"] {
        let (scratch, logs) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let arguments = [
            format!("TMPDIR={}", scratch.path().display()),
            example("demo").display().to_string(),
        ];
        let mut demo = Process::spawn("env".as_ref(), arguments, &logs.path().join("log")).unwrap();
        let started = async || {
            Some(std::fs::read_dir(&scratch).ok()?.next()?.ok()?.path())
                .filter(|path| path.join("kube-apiserver.log").exists())
        };
        let directory = eventually("its servers are starting", started).await;
        demo.signal(signal).unwrap();
        eventually("nothing is left", async || is_gone(&directory).await).await;
    }
}
