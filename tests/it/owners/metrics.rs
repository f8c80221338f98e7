//! What the series of owners cost, and how they are turned off.

use std::io::Read;

use super::scene::{INFO, Scene};
use crate::support::*;

const USAGE: &str = "watchkeeper_workload_usage";

/// One pod of a Deployment, which the operator has resolved.
async fn resolved(namespace: &str) -> Scene {
    let scene = Scene::new(shared().await, namespace).await;
    let set = scene.home.replica_set().await;
    scene.home.put("pods", "p", child_of(&set, POD)).await;
    scene
        .resolves("p", "resolved Deployment/web Deployment/web")
        .await;
    scene
}

#[tokio::test]
async fn a_scrape_costs_no_request() {
    let scene = resolved("scraped").await;
    scene.home.set_is("scraped", "Synced").await;
    let requests = || scene.proxy.count(&["/namespaces/scraped/"]);
    let before = requests();
    assert!(before > 0);
    steadily(seconds(3), "scrapes cost no request", async || {
        scene.operator.series(INFO, &[]).await.len() == 1 && requests() == before
    })
    .await;
}

#[tokio::test]
async fn a_scrape_can_be_compressed() {
    let scene = resolved("zipped").await;
    let request = http::Request::get("/metrics").header("accept-encoding", "gzip");
    let (_, zipped) = fetch(&plain(scene.operator.port), request, "")
        .await
        .unwrap();
    let mut metrics = String::new();
    let mut decoder = flate2::read::GzDecoder::new(&zipped[..]);
    decoder.read_to_string(&mut metrics).unwrap();
    assert_eq!(series(&metrics, INFO, &[]), [1.0]);
}

#[tokio::test]
async fn a_deleted_pod_loses_its_series() {
    let scene = resolved("pod-gone").await;
    let delete = scene.home.delete("pods", "p");
    scene.operator.loses(INFO, &["pod='p'"], delete).await;
}

#[tokio::test]
async fn a_kind_is_let_go_with_its_last_pod() {
    let scene = Scene::new(shared().await, "let-go").await;
    let Scene { home, operator, .. } = &scene;
    let rollouts = "rollouts.let-go.test";
    home.crd(rollouts, "scale").await;
    let owner = home.put(rollouts, "canary", "{}").await;
    home.put("pods", "p", child_of(&owner, POD)).await;
    scene
        .resolves("p", "resolved Rollout/canary Rollout/canary")
        .await;
    home.comes_to_watch(rollouts, 1).await;

    operator
        .loses(
            "watchkeeper_cache_watches",
            &[rollouts],
            home.delete("pods", "p"),
        )
        .await;
    home.comes_to_watch(rollouts, 0).await;
}

#[tokio::test]
async fn flags_turn_off_the_series_that_grow_with_the_pods() {
    let scene = resolved("flagged").await;
    scene.home.limit("pods: 99").await;
    scene.home.declare_here("owners: {}, quota: {}").await;
    scene
        .operator
        .shows(USAGE, &["workload_name='web',resource='pods'"], &[1.0])
        .await;

    let flags = "--pod-metrics=false --workload-metrics=false";
    let quiet = Operator::start(shared().await, &scene.home, flags).await;
    quiet.shows("watchkeeper_quota_actual", &[], &[1.0]).await;
    steadily(seconds(1), "it shows neither", async || {
        quiet.series(USAGE, &[]).await.is_empty() && quiet.series(INFO, &[]).await.is_empty()
    })
    .await;
}

#[tokio::test]
async fn a_set_can_turn_owners_off() {
    let scene = resolved("disabled").await;
    let disable = scene.home.declare_here("owners: {enabled: false}");
    scene.operator.loses(INFO, &[], disable).await;
}
