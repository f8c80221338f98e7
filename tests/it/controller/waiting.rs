//! A controller runs only while its views can be read.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use watchkeeper::{
    cache::{Entry, Namespaces, Scope, State},
    controller::{Controller, Key},
};

use super::scene::{Scene, series_of};
use crate::support::*;

/// Adds the controller `blocked`, which reads a resource that is not served.
async fn block_on(scene: &Scene, resource: &str) -> Log {
    let log = Log::default();
    let late = scene
        .cache()
        .follow_resource(resource.parse().unwrap(), Scope::all());
    let controller = Controller::new("blocked", &scene.maps()).reads(&late);
    scene.runtime.add(log.job(controller)).unwrap();
    reaches(&late, State::NotFound).await;
    log
}

#[tokio::test]
async fn a_waiting_controller_says_why() {
    let scene = Scene::new("gated-why").await;
    block_on(&scene, "nevers.gated.test").await;
    eventually("it says why", async || {
        let why = scene.runtime.waiting_for("blocked");
        why.is_some_and(|why| why.contains("nevers.gated.test is NotFound"))
    })
    .await;
}

#[tokio::test]
async fn a_waiting_controller_stops_no_other() {
    let scene = Scene::new("gated-other").await;
    let blocked = block_on(&scene, "nevers.gated.test").await;
    scene.add(Controller::new("free", &scene.maps()));
    scene.reconciled_map("a", "{}").await;
    assert_eq!(blocked.count("a"), 0);
}

#[tokio::test]
async fn a_waiting_controller_starts_when_its_view_syncs() {
    let scene = Scene::new("gated-late").await;
    scene.admin.put("configmaps", "a", "{}").await;
    let blocked = block_on(&scene, "lates.gated.test").await;
    assert_eq!(blocked.count("a"), 0);
    blocked
        .wakes("a", scene.admin.crd("lates.gated.test", ""))
        .await;
    let retries = series_of(&scene.runtime, "workqueue_retries_total", &[]);
    assert_eq!(retries.await, [0.0]);
}

#[tokio::test]
async fn a_waiting_controller_with_a_long_queue_keeps_taking_keys() {
    let scene = Scene::new("gated-crowd").await;
    let never = "nevers.gated.test".parse().unwrap();
    let never = scene.cache().follow_resource(never, Scope::all());
    scene.admin.put("configmaps", "listed", "{}").await;
    let maps = scene.maps();
    let crowd = |map: &Entry<ConfigMap>| {
        let key = |number| Key::new(map.namespace(), format!("{}-{number}", map.name()));
        Vec::from_iter((1..1100).map(key))
    };
    let controller = Controller::new("crowded", &maps).watches(&maps, crowd);
    scene.add(controller.reads(&never));
    let depth_is = async |depth| series_of(&scene.runtime, "workqueue_depth", &[]).await == [depth];
    eventually("the list's keys are queued", async || {
        depth_is(1100.0).await
    })
    .await;

    scene.admin.put("configmaps", "later", "{}").await;
    eventually("the event's keys are queued", async || {
        depth_is(2200.0).await
    })
    .await;
}

#[tokio::test]
async fn a_forbidden_namespace_holds_up_no_other() {
    let scene = Scene::new("gated-in").await;
    scene
        .proxy
        .fail("/gated-out/", Fault::Status(403), usize::MAX);
    let both = Scope::namespaces(Namespaces::named(["gated-in", "gated-out"]));
    let maps = scene.cache().follow::<ConfigMap>(both);
    scene.add(Controller::new("maps", &maps));
    reaches(&maps, State::Forbidden).await;
    scene.reconciled_map("a", "{}").await;
}

#[tokio::test]
async fn a_stale_view_pauses_its_controller_without_a_retry() {
    let scene = Scene::new("gated-stale").await;
    let maps = scene.maps();
    scene.add(Controller::new("maps", &maps).resync(Duration::from_millis(50)));
    scene.reconciled_map("a", "{}").await;

    scene.cache().stop().await;
    reaches(&maps, State::Stale).await;
    scene.log.settles().await;
    scene.log.wakes("a", async { scene.cache().start() }).await;
    let retries = series_of(&scene.runtime, "workqueue_retries_total", &[]);
    assert_eq!(retries.await, [0.0]);
}
