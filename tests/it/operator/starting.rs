//! How the operator starts, fails to start, and stops.

use std::path::Path;

use watchkeeper::testing::free_port;

use crate::support::*;

async fn assert_gives_up(kubeconfig: &Path, metrics_port: u16, advice: &str) {
    let flag = format!("--metrics-addr=127.0.0.1:{metrics_port}");
    let ran = run(BINARY, kubeconfig, &["run", &flag]).await;
    assert_eq!(ran.code, 1, "{}", ran.err);
    assert_eq!(ran.err.lines().count(), 1, "{}", ran.err);
    assert_contains(ran.err, advice);
}

#[tokio::test]
async fn a_missing_kubeconfig_is_one_clear_line() {
    let directory = tempfile::tempdir().unwrap();
    assert_gives_up(&directory.path().join("absent"), 0, "set KUBECONFIG").await;
}

#[tokio::test]
async fn an_unreachable_server_is_one_clear_line() {
    let closed = loopback(free_port().unwrap());
    let kubeconfig = shared().await.write_kubeconfig("closed", closed).unwrap();
    assert_gives_up(&kubeconfig, 0, "cannot reach the API server 127.0.0.1").await;
}

#[tokio::test]
async fn a_taken_address_is_one_clear_line() {
    let plane = shared().await;
    assert_gives_up(&plane.kubeconfig(), plane.port(), "choose another address").await;
}

#[tokio::test]
async fn missing_crds_are_one_line_of_advice_that_works() {
    let bare = ControlPlane::start().await.unwrap();
    assert_gives_up(&bare.kubeconfig(), 0, "run `watchkeeper crds --apply`").await;
    run(BINARY, bare.kubeconfig(), &words("crds --apply"))
        .await
        .ok();
    Operator::start(&bare, &Admin::new(&bare, "default").await, "").await;
}

/// An operator that has a set to work on.
async fn at_work(name: &str, flags: &str) -> Operator {
    let home = Admin::shared(name).await;
    home.declare_here("resources: [{resource: pods}]").await;
    let operator = Operator::start(shared().await, &home, flags).await;
    home.set_is(name, "Synced").await;
    operator
}

#[tokio::test]
async fn sigterm_ends_it_cleanly() {
    let mut operator = at_work("terminated", "").await;
    assert_eq!(operator.terminate().await, 0);
    assert_contains(operator.process.log(), "shutting down");
}

#[tokio::test]
async fn every_line_of_a_json_log_is_json() {
    let mut operator = at_work("json-log", "--log-format=json").await;
    operator.terminate().await;
    let log = operator.process.log();
    assert_contains(&log, "shutting down");
    for line in log.lines() {
        assert!(serde_json::from_str::<Value>(line).is_ok(), "{line}");
    }
}
