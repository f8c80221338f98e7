//! Children are applied, mended and pruned, and never taken from others.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::core::DynamicObject;
use watchkeeper::{
    BoxError,
    cache::{Mode, State, View},
    controller::{Action, Controller, Turn, predicate},
};

use super::family::*;
use crate::{controller::scene::Scene, support::*};

const MAPS: &str = "configmaps";
/// Much of it is stored otherwise than it is written here.
const DEPLOYMENT: &str = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, labels: {}}, spec: {
    replicas: 0, paused: false, strategy: {}, selector: {matchLabels: {app: web}},
    template: {metadata: {labels: {app: web}, creationTimestamp: null}, spec: {
        nodeSelector: {disk: ssd}, initContainers: [], tolerations: [{key: a, operator: Exists}],
        volumes: [{name: scratch, emptyDir: {}}],
        containers: [{name: web, image: nginx, args: [a, b], ports: [{containerPort: 80}],
            env: [{name: EMPTY, value: ''}, {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}],
            resources: {requests: {cpu: '0.5', memory: 1024Mi}}}]}}}, status: {replicas: 9}}";
const SERVICE: &str =
    "{apiVersion: v1, kind: Service, metadata: {name: web, finalizers: [a.example.com/b]},
    spec: {selector: {app: web}, ports: [{port: 80}]}}";
const SECRET: &str =
    "{apiVersion: v1, kind: Secret, metadata: {name: web}, stringData: {key: hunter2}}";
const KINDS: [&str; 5] = ["deployments.apps", "services", "secrets", MAPS, TOYS];

#[tokio::test]
async fn nothing_is_written_after_a_restart() {
    let scene = Scene::of_family("kids-restart", &KINDS).await;
    let children = [
        DEPLOYMENT,
        SERVICE,
        SECRET,
        &map("m", "data: {}"),
        &toy("t", "spec: {size: 1.0, list: [{a: 1}]}"),
    ];
    scene.declare(&children, "ChildNotReady").await;
    let owner = &scene.admin.get("secrets", "web").await["metadata"]["ownerReferences"][0];
    assert_eq!(
        owner["uid"],
        scene.admin.get(PARENTS, "p").await["metadata"]["uid"]
    );
    assert_eq!(owner["controller"], true);
    let sidecar = "spec: {template: {spec: {containers: [{name: sidecar, image: envoy}]}}}";
    scene
        .log
        .wakes("p", scene.admin.put("deployments", "web", sidecar))
        .await;
    scene.log.settles().await;
    // One for each child, and one for the status.
    assert_eq!(scene.writes(), children.len() + 1);
    scene.runtime.shutdown().await;

    let again = Scene::of_family("kids-restart", &KINDS).await;
    again.log.settles().await;
    assert_eq!(again.writes(), 0);
}

#[tokio::test]
async fn a_drift_in_a_declared_field_is_mended() {
    let scene = Scene::of_family("kids-drift", &KINDS).await;
    let children = [DEPLOYMENT, SERVICE, SECRET, &toy("t", "spec: {size: 1}")];
    scene.declare(&children, "ChildNotReady").await;
    let tolerations =
        "spec: {template: {spec: {tolerations: [{key: a, operator: Exists, effect: NoSchedule}]}}}";
    for (resource, name, drift, pointer) in [
        (
            "deployments",
            "web",
            "spec: {replicas: 3}",
            "/spec/replicas",
        ),
        (
            "deployments",
            "web/scale",
            "spec: {replicas: 4}",
            "/spec/replicas",
        ),
        (
            "deployments",
            "web",
            tolerations,
            "/spec/template/spec/tolerations",
        ),
        (
            "deployments",
            "web",
            "spec: {template: {spec: {nodeSelector: null}}}",
            "/spec/template/spec/nodeSelector",
        ),
        (
            "deployments",
            "web",
            "metadata: {ownerReferences: null}",
            "/metadata/ownerReferences",
        ),
        (
            "services",
            "web",
            "spec: {selector: {more: x}}",
            "/spec/selector",
        ),
        (
            "services",
            "web",
            "metadata: {finalizers: null}",
            "/metadata/finalizers",
        ),
        ("secrets", "web", "stringData: {key: other}", "/data/key"),
        (TOYS, "t", "spec: {size: 2}", "/spec/size"),
        (TOYS, "t", "spec: {size: null}", "/spec/size"),
    ] {
        let object = name.split('/').next().unwrap();
        let declared = scene.admin.get(resource, object).await;
        scene.admin.merge(resource, name, drift).await;
        let wanted = declared.pointer(pointer).unwrap().clone();
        scene
            .admin
            .comes_to_have(resource, object, pointer, wanted)
            .await;
    }
}

#[tokio::test]
async fn the_fields_of_other_managers_stay() {
    let scene = Scene::of_family("kids-shared", &[MAPS]).await;
    scene
        .declare(&[&map("m", "data: {a: '1', b: '2'}")], "Reconciled")
        .await;
    scene.admin.merge(MAPS, "m", "data: {theirs: x}").await;
    scene
        .declare(&[&map("m", "data: {a: '3'}")], "Reconciled")
        .await;
    let data = &scene.admin.get(MAPS, "m").await["data"];
    assert_eq!(*data, json!({"a": "3", "theirs": "x"}));
}

#[tokio::test]
async fn a_child_that_is_deleted_comes_back() {
    let scene = Scene::of_family("kids-deleted", &[MAPS]).await;
    scene
        .declare(&[&map("m", "data: {a: b}")], "Reconciled")
        .await;
    scene.admin.delete(MAPS, "m").await;
    scene.admin.comes_to_have(MAPS, "m", "/data/a", "b").await;
}

#[tokio::test]
async fn only_our_own_undeclared_children_are_pruned() {
    let scene = Scene::of_family("kids-pruned", &[MAPS]).await;
    scene
        .parent(
            "q",
            &format!("children: [{}]", map("of-q", "")),
            "Reconciled",
        )
        .await;
    scene
        .declare(&[&map("kept", ""), &map("dropped", "")], "Reconciled")
        .await;
    let parent = scene.admin.get(PARENTS, "p").await;
    let made_by_another = scene.admin.put(MAPS, "other", child_of(&parent, "{}"));
    scene.log.wakes("p", made_by_another).await;
    scene.declare(&[&map("kept", "")], "Reconciled").await;
    assert!(!scene.admin.has(MAPS, "dropped").await);
    for name in ["kept", "of-q", "other"] {
        assert!(scene.admin.has(MAPS, name).await, "{name}");
    }
}

#[tokio::test]
async fn a_child_that_the_same_manager_has_applied_by_hand_is_not_pruned() {
    let scene = Scene::of_family("kids-by-hand", &[MAPS]).await;
    scene.declare(&[], "Reconciled").await;
    let parent = scene.admin.get(PARENTS, "p").await;
    let mut map = child_of(&parent, "{}");
    map["metadata"]["name"] = "m".into();
    map["metadata"]["namespace"] = "kids-by-hand".into();
    let map: ConfigMap = serde_json::from_value(map).unwrap();
    scene
        .admin
        .cluster
        .writer("family")
        .apply(&map)
        .await
        .unwrap();
    scene.log.settles().await;
    assert!(scene.admin.has(MAPS, "m").await);
}

#[tokio::test]
async fn the_child_of_an_owner_that_is_deleted_without_it_stays_an_orphan() {
    let scene = Scene::of_family("kids-orphaned", &[MAPS]).await;
    scene.declare(&[&map("m", "")], "Reconciled").await;
    scene.log.settles().await;
    scene.proxy.delay("parents", 10 * MINUTE);
    scene.admin.delete(PARENTS, "p").await;
    let orphan = scene
        .admin
        .merge(MAPS, "m", "metadata: {ownerReferences: null}");
    scene.log.wakes("p", orphan).await;
    scene.log.settles().await;
    assert!(scene.admin.get(MAPS, "m").await["metadata"]["ownerReferences"].is_null());
}

#[tokio::test]
async fn a_secret_follows_its_declared_data_of_which_its_metadata_tells_nothing() {
    for (namespace, mode) in [
        ("kids-secret", Mode::Full),
        ("kids-secret-metadata", Mode::Metadata),
    ] {
        let scene = Scene::of_parents(namespace).await;
        let secrets = scene.view("secrets", scene.admin.here().mode(mode));
        scene.start(scene.declaring(&[]).children(&secrets), None);
        scene.declare(&[SECRET], "Reconciled").await;
        let before = scene.admin.get("secrets", "web").await;
        scene
            .declare(&[&SECRET.replace("hunter2", "other")], "Reconciled")
            .await;
        let after = scene.admin.get("secrets", "web").await;
        assert_ne!(after["data"], before["data"]);
        assert_eq!(
            after["metadata"]["annotations"],
            before["metadata"]["annotations"]
        );
        scene.log.settles().await;
        assert_eq!(scene.proxy.count(&["PATCH ", "secrets"]), 2);
    }
}

#[tokio::test]
async fn a_turn_that_fails_or_keeps_its_children_prunes_none() {
    let scene = Scene::of_family("kids-spared", &[MAPS]).await;
    scene.declare(&[&map("m", "")], "Reconciled").await;
    scene.parent("p", "then: giveUp", "Hopeless").await;
    scene.parent("p", "then: keep", "Reconciled").await;
    scene.declare(&[&map("Bad_Name", "")], "InvalidChild").await;
    assert!(scene.admin.has(MAPS, "m").await);
}

#[tokio::test]
async fn nothing_is_pruned_from_a_view_that_has_gone_stale_during_the_turn() {
    let scene = Scene::of_parents("kids-stale").await;
    let maps = scene.maps().accept_stale();
    let reconcile =
        async |parent: Arc<DynamicObject>, turn: Turn, context: Arc<(View<ConfigMap>, Log)>| {
            if parent.data["spec"]["drops"] == true {
                context.1.note("dropping");
                while context.0.status().state != State::Stale {
                    tokio::time::sleep(seconds(1) / 20).await;
                }
            } else {
                turn.child(yaml(&map("m", "")));
            }
            Ok::<_, BoxError>(Action::await_change())
        };
    let parents = scene.view(PARENTS, scene.admin.here());
    let controller = Controller::new("family", &parents)
        .declaring()
        .children(&maps);
    let job = controller.reconcile(reconcile, Arc::new((maps, scene.log.clone())));
    scene.runtime.add(job).unwrap();
    scene.parent("p", "", "Reconciled").await;
    let drop_it = scene.admin.put(PARENTS, "p", "spec: {drops: true}");
    scene.log.wakes("dropping", drop_it).await;
    let reads = "GET /api/v1/namespaces/kids-stale/configmaps";
    scene.proxy.fail(reads, Fault::Status(503), usize::MAX);
    scene.proxy.strike_only(MAPS, Blow::Expire);
    let ready = scene.ready_of("p", "Retrying").await;
    assert_contains(ready["message"].as_str().unwrap(), "configmaps is stale");
    assert!(scene.admin.has(MAPS, "m").await);
}

#[tokio::test]
async fn a_child_that_has_changed_hands_unseen_is_not_pruned() {
    let scene = Scene::of_family("kids-handed", &[MAPS]).await;
    scene.declare(&[&map("m", "")], "Reconciled").await;
    scene.log.settles().await;
    scene.proxy.delay(MAPS, seconds(5));
    scene
        .admin
        .merge(MAPS, "m", "metadata: {ownerReferences: null}")
        .await;
    scene.declare(&[], "Reconciled").await;
    assert!(scene.proxy.count(&["DELETE "]) > 0);
    assert!(scene.admin.has(MAPS, "m").await);
}

#[tokio::test]
async fn a_strangers_object_is_a_clash_until_it_is_gone() {
    let scene = Scene::of_parents("kids-clash").await;
    let parents = scene.view(PARENTS, scene.admin.here());
    // Only the stranger's deletion can bring the next turn.
    let controller = Controller::new("family", &parents).backoff(10 * MINUTE, 10 * MINUTE);
    scene.start(controller.declaring().children(&scene.maps()), None);
    scene.admin.put(MAPS, "m", "data: {a: theirs}").await;
    let children = [&*map("m", "data: {a: ours}"), &map("beside", "")];
    let ready = scene.declare(&children, "NameTaken").await;
    assert_eq!(ready["status"], "False");
    assert_contains(ready["message"].as_str().unwrap(), "ConfigMap kids-clash/m");
    assert_eq!(scene.admin.get(MAPS, "m").await["data"]["a"], "theirs");
    assert!(scene.admin.has(MAPS, "beside").await);

    scene.admin.delete(MAPS, "m").await;
    scene.ready_of("p", "Reconciled").await;
}

#[tokio::test]
async fn a_stranger_that_the_view_does_not_show_is_a_clash_too() {
    let scene = Scene::of_family("kids-unseen", &[MAPS, TOYS]).await;
    scene.declare(&[], "Reconciled").await;
    scene.proxy.delay(MAPS, 10 * MINUTE);
    scene.admin.put(MAPS, "m", "data: {a: theirs}").await;
    scene
        .declare(&[&map("m", "data: {a: ours}")], "NameTaken")
        .await;
    assert_eq!(scene.admin.get(MAPS, "m").await["data"]["a"], "theirs");
}

#[tokio::test]
async fn only_an_object_with_no_controller_can_be_adopted() {
    let scene = Scene::of_family("kids-adopted", &[MAPS]).await;
    scene.admin.put(MAPS, "m", "data: {a: theirs}").await;
    let adopted = map("m", "data: {a: ours}, options: {adopt: true}");
    scene.declare(&[&adopted], "Reconciled").await;
    assert_eq!(scene.admin.get(MAPS, "m").await["data"]["a"], "ours");

    let ready = scene
        .parent("q", &format!("children: [{adopted}]"), "NameTaken")
        .await;
    assert_contains(ready["message"].as_str().unwrap(), "Parent p (UID");
}

#[tokio::test]
async fn a_stage_waits_until_those_below_it_are_ready() {
    let scene = Scene::of_family("kids-stages", &[MAPS, TOYS]).await;
    scene.declare(&[&map("old", "")], "Reconciled").await;
    let children = [
        &*map("later", "options: {stage: 1}"),
        &toy("first", "options: {needsDone: true}"),
    ];
    let ready = scene.declare(&children, "ChildNotReady").await;
    assert_contains(ready["message"].as_str().unwrap(), "Toy first");
    assert!(!scene.admin.has(MAPS, "later").await);
    assert!(scene.admin.has(MAPS, "old").await);

    scene
        .admin
        .merge(TOYS, "first/status", "status: {done: true}")
        .await;
    scene.ready_of("p", "Reconciled").await;
    assert!(scene.admin.has(MAPS, "later").await);
    assert!(!scene.admin.has(MAPS, "old").await);
}

#[tokio::test]
async fn a_reconciler_can_go_on_from_its_applied_children() {
    let scene = Scene::of_family("kids-early", &[MAPS]).await;
    scene
        .parent(
            "p",
            &format!("children: [{}], then: count", map("m", "")),
            "Reconciled",
        )
        .await;
    assert_eq!(scene.admin.get(PARENTS, "p").await["status"]["applied"], 1);
    assert_eq!(scene.proxy.count(&["PATCH ", MAPS]), 1);
}

#[tokio::test]
async fn a_child_that_cannot_be_kept_says_why() {
    let scene = Scene::of_family("kids-bad", &[MAPS, "secrets"]).await;
    let not_text = "{apiVersion: v1, kind: Secret, metadata: {name: s}, data: {key: [hunter2]}}";
    for (children, reason, part) in [
        (
            &[&*map("m", ""), &map("m", "")][..],
            "InvalidChild",
            "declared twice",
        ),
        (
            &[&*map("'../secrets/x'", "")],
            "InvalidChild",
            "no name that an object can have",
        ),
        (&[&*toy("t", "")], "Retrying", "would show Toy t"),
        (
            &[&*map("m", "date: {}")],
            "InvalidChild",
            ".date: field not declared",
        ),
        (&["{}"], "Retrying", "no kind"),
        (&[not_text], "Retrying", "cannot write Secret kids-bad/s"),
    ] {
        let ready = scene.declare(children, reason).await.to_string();
        assert_contains(&ready, part);
        assert_lacks(&ready, "hunter2");
    }
}

#[tokio::test]
async fn children_can_be_held_as_metadata() {
    let scene = Scene::of_parents("kids-metadata").await;
    let maps = scene.view(MAPS, scene.admin.here().mode(Mode::Metadata));
    scene.start(scene.declaring(&[]).children(&maps), None);
    scene
        .declare(&[&map("m", "data: {a: b}")], "Reconciled")
        .await;
    scene.admin.merge(MAPS, "m", "data: {a: null}").await;
    scene.admin.comes_to_have(MAPS, "m", "/data/a", "b").await;
    scene.log.settles().await;
    assert_eq!(scene.proxy.count(&["PATCH ", MAPS]), 2);
}

#[tokio::test]
async fn a_kind_of_children_may_be_installed_later() {
    let scene = Scene::of_parents("kids-optional").await;
    let late = "extras.late.example.com";
    let extras = scene.view(late, scene.admin.here());
    scene.start(
        scene
            .declaring(&[MAPS])
            .children(predicate::optional(&extras)),
        None,
    );
    scene.declare(&[&map("m", "")], "Reconciled").await;
    scene.log.settles().await;
    scene.log.wakes("p", scene.admin.crd(late, "")).await;
    scene
        .declare(
            &["{apiVersion: late.example.com/v1, kind: Extra, metadata: {name: e}}"],
            "Reconciled",
        )
        .await;
    assert!(scene.admin.has(late, "e").await);
}
