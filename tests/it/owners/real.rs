//! Pods that the real controller manager makes, also under CRDs shaped like well-known operators'.

use super::scene::{INFO, Scene};
use crate::support::*;

async fn scene(namespace: &str) -> Scene {
    Scene::new(managed().await, namespace).await
}

/// The control plane's one node. A second would double the pods of every DaemonSet.
async fn node(home: &Admin) -> Value {
    home.put("nodes", "chains", "{}").await
}

#[tokio::test]
async fn a_built_in_workload_owns_its_pods() {
    let scene = scene("built-in").await;
    let home = &scene.home;
    node(home).await;
    let mut tolerant = yaml(&workload("agent"));
    tolerant["spec"]["template"]["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
    home.put("deployments", "web", workload("web")).await;
    home.put("daemonsets", "agent", tolerant).await;
    home.put("statefulsets", "db", workload("db")).await;
    scene
        .resolves("web-", "resolved Deployment/web Deployment/web")
        .await;
    scene
        .resolves("agent-", "resolved DaemonSet/agent DaemonSet/agent")
        .await;
    scene
        .resolves("db-0", "resolved StatefulSet/db StatefulSet/db")
        .await;
}

#[tokio::test]
async fn a_cron_job_owns_the_pods_of_its_jobs() {
    let scene = scene("scheduled").await;
    let cron_job = "
spec:
  schedule: '* * * * *'
  concurrencyPolicy: Forbid
  jobTemplate:
    spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}";
    scene.home.put("cronjobs", "report", cron_job).await;
    within(2 * MINUTE, "the CronJob has run", async || {
        scene.home.list("pods").await.len() == 1
    })
    .await;
    scene
        .resolves("report-", "resolved CronJob/report CronJob/report")
        .await;
}

#[tokio::test]
async fn a_custom_owner_that_cannot_scale_is_not_the_workload() {
    let scene = scene("unscalable").await;
    let home = &scene.home;
    home.crd("prometheuses.chains.test", "").await;
    let owner = home.put("prometheuses.chains.test", "main", "{}").await;
    home.put("statefulsets", "prom", child_of(&owner, &workload("prom")))
        .await;
    scene
        .resolves("prom-0", "resolved Prometheuse/main StatefulSet/prom")
        .await;
}

#[tokio::test]
async fn a_custom_owner_that_can_scale_is_the_workload() {
    let scene = scene("scalable").await;
    let home = &scene.home;
    home.crd("rollouts.chains.test", "scale").await;
    let owner = home.put("rollouts.chains.test", "canary", "{}").await;
    home.put("replicasets", "roll", child_of(&owner, &workload("roll")))
        .await;
    scene
        .resolves("roll-", "resolved Rollout/canary Rollout/canary")
        .await;
}

#[tokio::test]
async fn a_pod_with_no_controller_of_pods_is_its_own_workload() {
    let scene = scene("uncontrolled").await;
    let home = &scene.home;
    home.put("pods", "mirror", child_of(&node(home).await, POD))
        .await;
    home.put("pods", "bare", POD).await;
    scene
        .resolves("mirror", "resolved Node/chains Pod/mirror")
        .await;
    scene.resolves("bare", "resolved Pod/bare Pod/bare").await;
}

#[tokio::test]
async fn a_chain_follows_an_orphan_to_its_new_owner() {
    let scene = scene("adopted").await;
    scene.home.put("deployments", "web", workload("web")).await;
    scene
        .resolves("web-", "resolved Deployment/web Deployment/web")
        .await;

    let orphan = "-n adopted delete deployment web --cascade=orphan";
    kubectl(managed().await, orphan).await;
    let labels = ["pod='web-", "owner_kind='ReplicaSet'", "state='resolved'"];
    scene.operator.shows(INFO, &labels, &[1.0]).await;

    scene.home.put("deployments", "heir", workload("web")).await;
    scene
        .resolves("web-", "resolved Deployment/heir Deployment/heir")
        .await;
}

#[tokio::test]
async fn an_owner_that_is_watched_is_not_asked_for() {
    let scene = scene("watched").await;
    scene.home.set_is("watched", "Synced").await;
    scene.home.put("deployments", "web", workload("web")).await;
    scene
        .resolves("web-", "resolved Deployment/web Deployment/web")
        .await;
    assert!(scene.proxy.count(&["/watched/replicasets?"]) > 0);
    assert_eq!(scene.proxy.count(&["/watched/replicasets/"]), 0);
}
