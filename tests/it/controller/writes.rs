//! A controller's own writes, and the writer's helpers.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod, Secret, Service};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, EvictParams, Patch},
};
use watchkeeper::{
    BoxError,
    cache::{Query, View},
    cluster::{ChildError, Cluster, Writer, condition},
    controller::{Action, Controller, Key},
};

use super::scene::Scene;
use crate::support::*;

struct Children {
    api: Api<Secret>,
    /// A namespace that no view follows, so no watch will ever show a write there.
    elsewhere: Api<Secret>,
    view: View<Secret>,
    log: Log,
}

/// Creates three children one by one, then deletes them one by one, as fast as it may.
async fn cycle_children(_: Arc<ConfigMap>, children: Arc<Children>) -> Result<Action, BoxError> {
    let Children {
        api,
        elsewhere,
        view,
        log,
    } = &*children;
    let found = view.list(&Query::all()).await?;
    let turn = log.lines().len();
    log.note(found.len().to_string());
    let child = serde_json::from_value(json!({"metadata": {"generateName": "child-"}}))?;
    elsewhere.create(&Default::default(), &child).await?;
    if turn < 3 {
        api.create(&Default::default(), &child).await?;
    } else if turn < 6 {
        api.delete(&found[0].name_any(), &Default::default())
            .await?;
    } else {
        return Ok(Action::await_change());
    }
    Ok(Action::requeue(Duration::ZERO))
}

#[tokio::test]
async fn with_a_late_watch_a_controller_sees_the_children_that_it_wrote() {
    let scene = Scene::new("own-writes").await;
    scene.admin.within("own-writes-elsewhere").await;
    scene.proxy.delay("secrets", seconds(2));
    let children = Children {
        api: Api::namespaced(scene.cluster.client(), "own-writes"),
        elsewhere: Api::namespaced(scene.cluster.client(), "own-writes-elsewhere"),
        view: scene.cache().follow(scene.admin.here()),
        log: scene.log.clone(),
    };
    let controller = Controller::new("own", &scene.maps()).reads(&children.view);
    let job = controller.reconcile(cycle_children, Arc::new(children));
    scene.runtime.add(job).unwrap();
    scene.admin.put("configmaps", "parent", "{}").await;
    eventually("it has finished", async || {
        equal(scene.log.lines().len(), 7)
    })
    .await;
    assert_eq!(scene.log.lines().concat(), "0123210");
}

/// What the first reconciles find in a map to which each adds an `x`, while its watch is late.
async fn turns_seen(namespace: &str, delay: Duration, count: usize) -> Vec<String> {
    let scene = Scene::new(namespace).await;
    scene
        .admin
        .put("configmaps", "counter", "data: {turns: ''}")
        .await;
    let maps = synced(scene.maps()).await;
    scene.proxy.delay("configmaps", delay);
    let reconcile = async |map: Arc<ConfigMap>, context: Arc<(Api<ConfigMap>, Log)>| {
        let (api, log) = &*context;
        let turns = &map.data.as_ref().unwrap()["turns"];
        log.note(turns);
        let patch = Patch::Merge(json!({"data": {"turns": format!("{turns}x")}}));
        api.patch("counter", &Default::default(), &patch).await?;
        Ok::<_, kube::Error>(Action::requeue(Duration::ZERO))
    };
    let api = Api::namespaced(scene.cluster.client(), namespace);
    let context = Arc::new((api, scene.log.clone()));
    let job = Controller::new("patch", &maps).reconcile(reconcile, context);
    scene.runtime.add(job).unwrap();
    eventually("it has gone on", async || scene.log.lines().len() >= count).await;
    scene.log.lines()[..count].to_vec()
}

#[tokio::test]
async fn a_patch_is_seen_by_the_next_reconcile() {
    assert_eq!(
        turns_seen("own-patch", seconds(2), 3).await,
        ["", "x", "xx"]
    );
}

#[tokio::test]
async fn the_wait_for_a_patch_is_bounded() {
    assert_eq!(turns_seen("lost-patch", 10 * MINUTE, 2).await, ["", ""]);
}

/// Has a controller repeat one request about the pod `p`, and fails if it waits between its turns.
async fn repeat<F>(namespace: &str, request: fn(Api<Pod>) -> F)
where
    F: Future<Output = kube::Result<()>> + Send + 'static,
{
    let scene = Scene::new(namespace).await;
    scene.admin.put("pods", "p", POD).await;
    let pods = scene.cache().follow::<Pod>(scene.admin.here());
    let api = Api::namespaced(scene.cluster.client(), namespace);
    let reconcile = move |_: Arc<Pod>, log: Arc<Log>| {
        let sent = request(api.clone());
        async move {
            sent.await?;
            log.note("sent");
            Ok::<_, kube::Error>(Action::requeue(Duration::ZERO))
        }
    };
    let job = Controller::new("dry", &pods).reconcile(reconcile, Arc::new(scene.log.clone()));
    scene.runtime.add(job).unwrap();
    // Waits of 10 s for so many turns would not fit in the deadline.
    eventually("it has gone on", async || scene.log.count("sent") > 20).await;
}

#[tokio::test]
async fn a_dry_run_of_a_delete_is_not_waited_for() {
    repeat("dry-delete", |api| async move {
        api.delete("p", &DeleteParams::default().dry_run()).await?;
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_dry_run_of_deleting_a_collection_is_not_waited_for() {
    repeat("dry-collection", |api| async move {
        let options = DeleteParams::default().dry_run();
        api.delete_collection(&options, &Default::default()).await?;
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_dry_run_of_an_eviction_is_not_waited_for() {
    repeat("dry-eviction", |api| async move {
        let options = EvictParams {
            delete_options: Some(DeleteParams::default().dry_run()),
            ..EvictParams::default()
        };
        api.evict("p", &options).await?;
        Ok(())
    })
    .await;
}

/// The server takes a delete's options from its body if it has one, and then ignores the query.
#[tokio::test]
async fn a_delete_whose_body_overrides_a_dry_run_is_waited_for() {
    let scene = Scene::new("dry-overridden").await;
    scene.admin.put("configmaps", "doomed", "{}").await;
    let maps = synced(scene.maps()).await;
    scene.proxy.delay("configmaps", seconds(2));
    let reconcile = async |_: Key, context: Arc<(View<ConfigMap>, kube::Client, Log)>| {
        let (maps, client, log) = &*context;
        log.note(maps.count().to_string());
        if log.lines().len() > 1 {
            return Ok(Action::await_change());
        }
        let path = "/api/v1/namespaces/dry-overridden/configmaps/doomed?dryRun=All";
        let request = http::Request::delete(path).body(b"{}".to_vec())?;
        client.request_text(request).await?;
        Ok::<_, BoxError>(Action::requeue(Duration::ZERO))
    };
    let context = Arc::new((maps.clone(), scene.cluster.client(), scene.log.clone()));
    let job = Controller::new("overridden", &maps).reconcile_keys(reconcile, context);
    scene.runtime.add(job).unwrap();
    eventually("it has gone on", async || scene.log.lines().len() > 1).await;
    assert!(scene.admin.get("configmaps", "doomed").await.is_null());
    assert_eq!(scene.log.lines()[..2], ["1", "0"]);
}

/// A writer, and a Service that it has created.
struct Written {
    admin: Admin,
    writer: Writer,
    manifest: Service,
    created: Service,
}

impl Written {
    async fn new(namespace: &str) -> Self {
        let admin = Admin::shared(namespace).await;
        let writer = admin.cluster.writer("test");
        let manifest = json!({
            "metadata": {"name": "s", "namespace": namespace},
            "spec": {"ports": [{"port": 1}]},
        });
        let manifest: Service = serde_json::from_value(manifest).unwrap();
        let created = writer.create(&manifest).await.unwrap();
        Self {
            admin,
            writer,
            manifest,
            created,
        }
    }

    async fn set(&self, service: &Service, kind: &str) -> kube::Result<Service> {
        let condition = condition(service, kind, true, "Because", "");
        self.writer.set_condition(service, condition).await
    }
}

#[tokio::test]
async fn a_condition_is_written_only_when_it_changes() {
    let scene = Written::new("writer-same").await;
    let ready = scene.set(&scene.created, "Ready").await.unwrap();
    assert_ne!(ready.resource_version(), scene.created.resource_version());
    let again = scene.set(&ready, "Ready").await.unwrap();
    assert_eq!(again.resource_version(), ready.resource_version());
}

#[tokio::test]
async fn two_conditions_can_be_set_from_one_copy() {
    let scene = Written::new("writer-old").await;
    scene.set(&scene.created, "Ready").await.unwrap();
    let both = scene.set(&scene.created, "Other").await.unwrap();
    assert_eq!(both.status.unwrap().conditions.unwrap().len(), 2);
}

#[tokio::test]
async fn a_condition_that_only_an_old_copy_has_is_written() {
    let scene = Written::new("writer-lost").await;
    let ready = scene.set(&scene.created, "Ready").await.unwrap();
    let cleared = "status: {conditions: null}";
    scene.admin.merge("services", "s/status", cleared).await;
    scene.set(&ready, "Ready").await.unwrap();
    let stored = scene.admin.get("services", "s").await;
    assert_eq!(stored["status"]["conditions"][0]["type"], "Ready");
}

#[tokio::test]
async fn a_condition_is_not_set_on_a_successor_of_the_same_name() {
    let scene = Written::new("writer-successor").await;
    scene.writer.delete(&scene.created).await.unwrap();
    scene.writer.apply(&scene.manifest).await.unwrap();
    let late = scene.set(&scene.created, "Ready").await;
    assert!(matches!(late, Err(kube::Error::Api(status)) if status.is_not_found()));
}

fn map_named(name: &str) -> ConfigMap {
    serde_json::from_value(json!({"metadata": {"name": name}})).unwrap()
}

fn refusal<T: std::fmt::Debug>(outcome: kube::Result<T>) -> ChildError {
    match outcome {
        Err(kube::Error::Service(error)) => *error.downcast().unwrap(),
        other => panic!("{other:?}"),
    }
}

impl Written {
    async fn second_owner(&self) -> Service {
        let mut manifest = self.manifest.clone();
        manifest.metadata.name = Some("second".into());
        self.writer.create(&manifest).await.unwrap()
    }
}

#[tokio::test]
async fn a_child_of_another_owner_is_not_taken_over() {
    let scene = Written::new("writer-taken").await;
    let second = scene.second_owner().await;
    for number in 0..10 {
        let child = map_named(&format!("raced-{number}"));
        let (one, other) = tokio::join!(
            scene.writer.apply_owned(&scene.created, child.clone()),
            scene.writer.apply_owned(&second, child.clone()),
        );
        let (won, lost) = if one.is_ok() {
            (one, other)
        } else {
            (other, one)
        };
        assert!(matches!(refusal(lost), ChildError::NameTaken { .. }));
        let stored = scene.admin.get("configmaps", &child.name_any()).await;
        assert_eq!(
            stored["metadata"]["ownerReferences"],
            json!(won.unwrap().owner_references())
        );
    }
}

#[tokio::test]
async fn a_child_that_the_garbage_collector_would_not_connect_is_refused() {
    let Written {
        writer,
        created,
        manifest,
        ..
    } = Written::new("writer-far").await;
    let mut elsewhere = map_named("m");
    elsewhere.metadata.namespace = Some("default".into());
    let node: Node = serde_json::from_value(json!({"metadata": {"name": "writer-far"}})).unwrap();
    for error in [
        refusal(writer.apply_owned(&created, elsewhere).await),
        refusal(writer.apply_owned(&created, node).await),
    ] {
        assert!(
            matches!(error, ChildError::OutsideNamespace { .. }),
            "{error}"
        );
    }
    let unstored = refusal(writer.apply_owned(&manifest, map_named("m")).await);
    assert!(matches!(unstored, ChildError::UnknownOwner { .. }));
}

#[tokio::test]
async fn the_helpers_need_no_right_to_read() {
    let scene = Written::new("writer-blind").await;
    let second = scene.second_owner().await;
    let rules = ["create,patch:configmaps", "patch:services/status"];
    scene.admin.grant(false, &rules).await;
    let plane = shared().await;
    let token = scene.admin.token(plane, &[]).await;
    let cluster = Cluster::connect(plane.endpoint().token(&token)).await;
    let writer = cluster.unwrap().writer("test");
    let apply = async |owner| writer.apply_owned(owner, map_named("m")).await;
    eventually("the role is in force", async || apply(&scene.created).await).await;
    apply(&scene.created).await.unwrap();
    assert!(matches!(
        refusal(apply(&second).await),
        ChildError::NameTaken { .. }
    ));
    for kind in ["Ready", "Other"] {
        let condition = condition(&scene.created, kind, true, "Because", "");
        writer
            .set_condition(&scene.created, condition)
            .await
            .unwrap();
    }
}

#[tokio::test]
async fn a_delete_spares_a_successor_of_the_same_name() {
    let scene = Written::new("writer-delete").await;
    scene.writer.delete(&scene.created).await.unwrap();
    assert!(scene.admin.get("services", "s").await.is_null());
    scene.writer.apply(&scene.manifest).await.unwrap();
    scene.writer.delete(&scene.created).await.unwrap();
    assert!(scene.admin.get("services", "s").await.is_object());
}
