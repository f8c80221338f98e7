//! What wakes a controller.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret, Service};
use watchkeeper::{
    cache::{Namespaces, Scope},
    controller::{Controller, Key, predicate},
};

use super::scene::Scene;
use crate::support::*;

#[tokio::test]
async fn an_object_that_exists_is_reconciled_at_the_start() {
    let scene = Scene::new("source-start").await;
    scene.admin.put("configmaps", "early", "{}").await;
    let start = async { scene.add(Controller::new("maps", &scene.maps())) };
    scene.log.wakes("early", start).await;
}

#[tokio::test]
async fn a_child_wakes_its_owner() {
    let scene = Scene::new("source-child").await;
    let Scene { admin, log, .. } = &scene;
    let secrets = synced(scene.cache().follow::<Secret>(admin.here())).await;
    scene.add(Controller::new("maps", &scene.maps()).owns(&secrets));
    let parent = scene.reconciled_map("parent", "{}").await;
    log.wakes(
        "parent",
        admin.put("secrets", "child", child_of(&parent, "{}")),
    )
    .await;
    log.wakes("parent", admin.delete("secrets", "child")).await;
}

#[tokio::test]
async fn a_watched_object_wakes_its_old_key_as_well_as_its_new() {
    let scene = Scene::new("source-watched").await;
    let Scene { admin, log, .. } = &scene;
    let services = scene.cache().follow::<Service>(admin.here());
    scene.add(
        Controller::new("maps", &scene.maps()).watches(&services, |service| {
            let name = service.label("for")?;
            Some(Key::new(service.namespace(), name))
        }),
    );
    let point_at = async |target: &str| {
        let labels = json!({"for": target});
        let body = json!({"metadata": {"labels": labels}, "spec": {"ports": [{"port": 1}]}});
        admin.put("services", "s", body).await
    };
    log.wakes("before", point_at("before")).await;
    log.wakes("before", log.wakes("after", point_at("after")))
        .await;
}

#[tokio::test]
async fn a_trigger_wakes_its_key() {
    let scene = Scene::new("source-trigger").await;
    let (trigger, triggers) = futures::channel::mpsc::unbounded();
    scene.add(Controller::new("maps", &scene.maps()).triggers(triggers));
    let key = Key::new("source-trigger", "outside");
    scene
        .log
        .wakes("outside", async { trigger.unbounded_send(key).unwrap() })
        .await;
}

/// A controller that wants only changes of labels, and has reconciled the map `held`.
async fn with_a_predicate(namespace: &str) -> Scene {
    let scene = Scene::new(namespace).await;
    let maps = scene.maps();
    scene.add(Controller::new(
        "maps",
        predicate::when(&maps, predicate::labels_changed),
    ));
    scene
        .reconciled_map("held", "metadata: {finalizers: [x.io/hold]}")
        .await;
    scene
}

#[tokio::test]
async fn a_predicate_holds_back_an_update() {
    let scene = with_a_predicate("predicate-update").await;
    let before = scene.log.count("held");
    scene
        .admin
        .merge("configmaps", "held", "data: {k: v}")
        .await;
    // The watch delivers in order, so the update has been judged by then.
    scene.reconciled_map("marker", "{}").await;
    assert_eq!(scene.log.count("held"), before);
}

#[tokio::test]
async fn no_predicate_swallows_a_delete() {
    let scene = with_a_predicate("predicate-delete").await;
    let Scene { admin, log, .. } = &scene;
    log.wakes("held", admin.delete("configmaps", "held")).await;
    let release = admin.merge("configmaps", "held", "metadata: {finalizers: null}");
    log.wakes("held", release).await;
}

#[tokio::test]
async fn a_resync_wakes_an_unchanged_object() {
    let scene = Scene::new("source-resync").await;
    scene.admin.put("configmaps", "still", "{}").await;
    scene.add(Controller::new("maps", &scene.maps()).resync(Duration::from_millis(100)));
    eventually("it resyncs", async || scene.log.count("still") > 5).await;
}

#[tokio::test]
async fn removing_a_controller_ends_its_watches() {
    let scene = Scene::new("source-removed").await;
    let controller = Controller::new("maps", &scene.maps())
        .owns(&scene.cache().follow::<Secret>(scene.admin.here()))
        .watches(&scene.cache().follow::<Service>(scene.admin.here()), |_| {
            None::<Key>
        });
    scene.add(controller);
    scene.reconciled_map("a", "{}").await;
    assert_eq!(scene.cache().stats().len(), 3);
    scene.runtime.remove("maps").await;
    eventually("its watches have ended", async || {
        scene.cache().stats().is_empty()
    })
    .await;
}

#[tokio::test]
async fn a_name_is_taken_until_its_controller_is_removed() {
    let scene = Scene::new("source-names").await;
    let job = || scene.log.job(Controller::new("maps", &scene.maps()));
    scene.runtime.add(job()).unwrap();
    assert!(scene.runtime.add(job()).is_err());
    scene.runtime.remove("maps").await;
    scene.runtime.add(job()).unwrap();
    scene.reconciled_map("a", "{}").await;
}

#[tokio::test]
async fn a_change_at_any_depth_below_an_object_wakes_it() {
    let scene = Scene::on(managed().await, "descendants").await;
    let Scene { admin, log, .. } = &scene;
    let top = admin.put("configmaps", "top", "{}").await;
    admin
        .put("deployments", "web", child_of(&top, &workload("web")))
        .await;
    let pod = eventually("there is a pod", async || admin.list("pods").await.pop()).await;
    let pods = scene.cache().follow::<Pod>(admin.here());
    scene.add(Controller::new("deep", &scene.maps()).descendants(&pods));
    eventually("the kinds between are followed", async || {
        let stats = scene.cache().stats();
        equal(stats.values().filter(|stats| stats.synced).count(), 4)
    })
    .await;
    log.settles().await;

    let name = pod["metadata"]["name"].as_str().unwrap();
    log.wakes(
        "top",
        admin.merge("pods", name, "metadata: {annotations: {a: b}}"),
    )
    .await;
}

#[tokio::test]
async fn a_controller_takes_its_namespaces_from_a_follow_set() {
    let scene = Scene::new("steered-a").await;
    let Scene { admin, log, .. } = &scene;
    admin.put("configmaps", "in-a", "{}").await;
    let other = admin.within("steered-b").await;
    other.put("configmaps", "in-b", "{}").await;
    let nowhere = Scope::namespaces(Namespaces::none());
    let maps = scene.cache().follow::<ConfigMap>(nowhere);
    scene.add(Controller::new("steered", &maps).namespaces_from("steering"));
    let steer = async |namespace: &str| {
        let spec = json!({"namespaces": {"include": [namespace]}});
        admin.declare("followsets", "steering", spec).await;
    };

    log.wakes("in-a", steer("steered-a")).await;
    assert_eq!(log.count("in-b"), 0);
    log.wakes("in-b", steer("steered-b")).await;
    admin.delete(SETS, "steering").await;
    eventually("nothing is followed", async || names(&maps).is_empty()).await;
}

#[tokio::test]
async fn a_follow_set_of_another_cluster_gives_no_namespaces() {
    let scene = Scene::new("steered-away").await;
    let Scene { admin, log, .. } = &scene;
    admin.put("configmaps", "here", "{}").await;
    let nowhere = Scope::namespaces(Namespaces::none());
    let maps = scene.cache().follow::<ConfigMap>(nowhere);
    scene.add(Controller::new("steered", &maps).namespaces_from("steered-away"));
    log.wakes("here", admin.declare_here("")).await;

    admin
        .declare_here("cluster: {name: eu, kubeconfigSecretRef: {name: eu}}")
        .await;
    eventually("nothing is followed", async || names(&maps).is_empty()).await;
}
