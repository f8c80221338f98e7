//! Children that garbage collection cannot reach, and finalizers.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use watchkeeper::{
    BoxError,
    cache::{Namespaces, Scope},
};

use super::family::*;
use crate::{controller::scene::Scene, support::*};

const MAPS: &str = "configmaps";

fn map_in(namespace: &str, name: &str, more: &str) -> String {
    format!(
        "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}, namespace: {namespace}}}, data: {{a: b}}, {more}}}"
    )
}

/// A family whose maps may also be in `NAMESPACE-far`, and the administrator there.
async fn with_far_namespace(namespace: &str) -> (Scene, Admin) {
    let scene = Scene::of_parents(namespace).await;
    let far = scene.admin.within(&format!("{namespace}-far")).await;
    let both = Namespaces::named([namespace, &far.namespace]);
    let maps = scene.view(MAPS, Scope::namespaces(both));
    scene.start(scene.declaring(&[]).children(&maps), None);
    (scene, far)
}

#[tokio::test]
async fn a_child_in_another_namespace_is_mended_and_pruned() {
    let (scene, far) = with_far_namespace("distant-kept").await;
    scene
        .declare(&[&map_in(&far.namespace, "m", "")], "Reconciled")
        .await;
    assert!(far.get(MAPS, "m").await["metadata"]["ownerReferences"].is_null());
    far.merge(MAPS, "m", "data: {a: drifted}").await;
    far.comes_to_have(MAPS, "m", "/data/a", "b").await;
    scene.declare(&[], "Reconciled").await;
    assert!(!far.has(MAPS, "m").await);
}

#[tokio::test]
async fn a_child_in_another_namespace_is_not_taken_by_a_second_owner() {
    let (scene, far) = with_far_namespace("distant-clash").await;
    let child = map_in(&far.namespace, "m", "options: {adopt: true}");
    scene.declare(&[&child], "Reconciled").await;
    scene
        .parent("q", &format!("children: [{child}]"), "NameTaken")
        .await;
    scene.admin.delete(PARENTS, "q").await;
    scene.admin.comes_to_lack(PARENTS, "q").await;
    assert!(far.has(MAPS, "m").await);
}

#[tokio::test]
async fn a_distant_child_that_has_got_a_controller_is_left_to_that() {
    let (scene, far) = with_far_namespace("distant-lost").await;
    scene
        .declare(&[&map_in(&far.namespace, "m", "")], "Reconciled")
        .await;
    let other = far.put(MAPS, "other", "{}").await;
    far.merge(MAPS, "m", child_of(&other, "{}")).await;
    scene.ready_of("p", "NameTaken").await;
    scene.admin.delete(PARENTS, "p").await;
    scene.admin.comes_to_lack(PARENTS, "p").await;
    assert!(far.has(MAPS, "m").await);
}

#[tokio::test]
async fn an_owner_stays_until_its_distant_children_are_gone() {
    let (scene, far) = with_far_namespace("distant-held").await;
    scene
        .declare(&[&map_in(&far.namespace, "m", "")], "Reconciled")
        .await;
    far.merge(MAPS, "m", "metadata: {finalizers: [example.com/slow]}")
        .await;
    scene.admin.delete(PARENTS, "p").await;
    scene.ready_of("p", "Terminating").await;
    assert!(far.get(MAPS, "m").await["metadata"]["deletionTimestamp"].is_string());
    far.merge(MAPS, "m", "metadata: {finalizers: null}").await;
    scene.admin.comes_to_lack(PARENTS, "p").await;
}

#[tokio::test]
async fn an_owner_with_only_near_children_gets_no_finalizer() {
    let scene = Scene::of_family("distant-none", &[MAPS]).await;
    scene.declare(&[&map("m", "")], "Reconciled").await;
    assert!(scene.admin.get(PARENTS, "p").await["metadata"]["finalizers"].is_null());
}

#[tokio::test]
async fn a_child_in_another_cluster_goes_with_its_owner() {
    let scene = Scene::of_parents("distant-remote").await;
    let remote = Admin::new(managed().await, "distant-remote").await;
    let remote_maps = remote
        .cache()
        .follow_resource(MAPS.parse().unwrap(), remote.here());
    let controller = scene.declaring(&[MAPS]).children(&remote_maps);
    scene.start(controller, Some(remote.cluster.clone()));
    let children = [
        &*map("m", "data: {at: home}"),
        &map("m", "data: {at: remote}, options: {remote: true}"),
    ];
    scene.declare(&children, "Reconciled").await;
    assert_eq!(scene.admin.get(MAPS, "m").await["data"]["at"], "home");
    remote.merge(MAPS, "m", "data: {at: drifted}").await;
    remote.comes_to_have(MAPS, "m", "/data/at", "remote").await;
    scene.admin.delete(PARENTS, "p").await;
    scene.admin.comes_to_lack(PARENTS, "p").await;
    assert!(!remote.has(MAPS, "m").await);
}

#[tokio::test]
async fn a_finalizer_holds_its_object_until_its_clean_up_succeeds() {
    let scene = Scene::of_parents("declared-finalizer").await;
    let may_go = Arc::new(AtomicBool::new(false));
    let permission = may_go.clone();
    let clean_up = move |_| {
        let may_go = permission.load(SeqCst);
        async move {
            may_go
                .then_some(())
                .ok_or(BoxError::from("the record is still there"))
        }
    };
    scene.start(
        scene
            .declaring(&[MAPS])
            .finalizer("example.com/dns", clean_up),
        None,
    );
    scene.declare(&[&map("m", "")], "Reconciled").await;
    scene.admin.delete(PARENTS, "p").await;
    let ready = scene.ready_of("p", "Retrying").await;
    assert_eq!(ready["message"], "the record is still there");
    may_go.store(true, SeqCst);
    scene.admin.comes_to_lack(PARENTS, "p").await;
}
