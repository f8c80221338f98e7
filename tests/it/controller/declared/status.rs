//! One write of the status at the end of a turn, which tells of any failure.

use std::sync::Arc;

use kube::core::DynamicObject;
use watchkeeper::{
    BoxError,
    cluster::{StatusError, StatusUpdate},
    controller::{Action, Controller, Turn},
};

use super::family::*;
use crate::{controller::scene::Scene, support::*};

#[tokio::test]
async fn a_status_is_written_once_and_only_when_it_differs() {
    let scene = Scene::of_family("status-once", &[]).await;
    scene
        .parent("p", "status: {url: a, size: 1}, then: doubt", "Reconciled")
        .await;
    let label = scene
        .admin
        .merge(PARENTS, "p", "metadata: {labels: {a: b}}");
    scene.log.wakes("p", label).await;
    scene.log.settles().await;
    assert_eq!(scene.writes(), 1);
    let status = &scene.admin.get(PARENTS, "p").await["status"];
    assert_eq!(status["url"], "a");
    assert_eq!(status["conditions"][0]["type"], "Certified");
    assert_eq!(status["conditions"][0]["status"], "Unknown");
}

#[tokio::test]
async fn ready_is_false_on_every_path_that_fails() {
    let scene = Scene::of_family("status-failures", &[]).await;
    for (then, reason, message) in [
        ("fail", "Retrying", "failed"),
        ("giveUp", "Hopeless", "it cannot work"),
        ("panic", "Retrying", "it panicked"),
        ("hang", "Retrying", "it timed out"),
    ] {
        let name = &then.to_lowercase();
        let ready = scene.parent(name, "", "Reconciled").await;
        assert_eq!(ready["status"], "True");
        let ready = scene.parent(name, &format!("then: {then}"), reason).await;
        assert_eq!(ready["status"], "False");
        assert_contains(ready["message"].as_str().unwrap(), message);
    }
}

#[tokio::test]
async fn an_error_that_differs_each_time_still_backs_off() {
    let scene = Scene::of_family("status-backoff", &[]).await;
    scene.parent("p", "then: fail", "Retrying").await;
    // From 5 ms on, the waits pass a second after eight failures.
    scene.log.settles().await;
    assert!(scene.log.count("p") <= 12, "{}", scene.log.count("p"));
}

#[tokio::test]
async fn a_status_that_another_has_changed_meanwhile_loses_nothing() {
    let scene = Scene::of_parents("status-merged").await;
    scene.admin.put(PARENTS, "p", "{}").await;
    let parents = synced(scene.view(PARENTS, scene.admin.here())).await;
    let old = parents.entry("status-merged", "p").unwrap().unwrap();
    let theirs = "status: {theirs: 1, conditions: [{type: Theirs, status: 'True', own: field}]}";
    scene.admin.merge(PARENTS, "p/status", theirs).await;

    let mut status = StatusUpdate::default();
    status.condition("Ours", true, "Because", "");
    let writer = scene.cluster.writer("test");
    assert!(
        writer
            .write_status::<DynamicObject>(&old, &status)
            .await
            .unwrap()
    );
    let status = &scene.admin.get(PARENTS, "p").await["status"];
    assert_eq!(status["theirs"], 1);
    assert_eq!(status["conditions"][0]["own"], "field");
    assert_eq!(status["conditions"][1]["type"], "Ours");
}

#[tokio::test]
async fn ready_stays_false_while_the_server_drops_a_field() {
    let scene = Scene::new("status-unfit").await;
    let reconcile = async |_, turn: Turn, log: Arc<Log>| {
        log.note("turn");
        turn.status_field("unknown", 1);
        Ok::<_, BoxError>(Action::await_change())
    };
    let services = scene.view("services", scene.admin.here());
    let controller = Controller::new("unfit", &services).declaring();
    scene
        .runtime
        .add(controller.reconcile(reconcile, Arc::new(scene.log.clone())))
        .unwrap();
    scene
        .admin
        .put("services", "s", "spec: {ports: [{port: 1}]}")
        .await;
    let reason = "/status/conditions/0/reason";
    scene
        .admin
        .comes_to_have("services", "s", reason, "StatusUnfit")
        .await;
    let told = scene.admin.get("services", "s").await;
    scene.log.wakes("turn", async {}).await;
    scene.log.wakes("turn", async {}).await;
    assert_eq!(scene.admin.get("services", "s").await, told);
}

#[tokio::test]
async fn a_status_that_has_no_place_is_an_error() {
    let scene = Scene::new("status-dropped").await;
    scene
        .admin
        .put("services", "s", "spec: {ports: [{port: 1}]}")
        .await;
    scene.admin.put("configmaps", "s", "{}").await;
    let mut status = StatusUpdate::default();
    status.set_field("unknown", 1);
    let write = async |resource| {
        let view = synced(scene.view(resource, scene.admin.here())).await;
        let entry = view.entry("status-dropped", "s").unwrap().unwrap();
        scene
            .cluster
            .writer("test")
            .write_status(&entry, &status)
            .await
    };
    assert!(
        matches!(write("services").await, Err(StatusError::Dropped(field)) if field == "unknown")
    );
    assert!(matches!(
        write("configmaps").await,
        Err(StatusError::Request(_))
    ));
}
