//! The builder's further options, and tasks for the leader.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, ResourceExt};
use tokio::{sync::mpsc, time::Instant};
use watchkeeper::{
    BoxError,
    cache::{Entry, Scope},
    controller::{
        Action, Controller, Election, Key, Priority, Runtime, Terminal, finalizer::Event,
        predicate, with_finalizer,
    },
    testing::Memory,
};

use super::scene::Scene;
use crate::support::*;

fn named<K: serde::de::DeserializeOwned>(name: &str) -> K {
    serde_json::from_value(json!({"metadata": {"namespace": "a", "name": name}})).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_rate_limit_spreads_the_turns_of_all_keys() {
    let memory = Memory::new();
    let maps = memory.view(&["a", "b", "c", "d"].map(named::<ConfigMap>));
    let runtime = Runtime::builder(memory.cluster()).start().await.unwrap();
    let began = Instant::now();
    let note = move |_: Key, log: Arc<Log>| async move {
        log.note((began.elapsed().as_millis() / 100).to_string());
        Ok::<_, BoxError>(Action::await_change())
    };
    let log = Log::default();
    let controller = Controller::new("limited", &maps).rate_limit(2, 2);
    runtime
        .add(controller.reconcile_keys(note, Arc::new(log.clone())))
        .unwrap();
    log.settles().await;
    assert_eq!(log.lines(), ["0", "0", "5", "10"]);
}

#[tokio::test(start_paused = true)]
async fn a_burst_of_changes_is_debounced_into_one_turn() {
    let memory = Memory::new();
    let runtime = Runtime::builder(memory.cluster()).start().await.unwrap();
    let (keys, mut receiver) = mpsc::unbounded_channel();
    let triggers = futures::stream::poll_fn(move |context| receiver.poll_recv(context));
    let controller = Controller::new("calm", &memory.view::<ConfigMap>(&[]));
    let log = Log::default();
    runtime
        .add(log.job(controller.triggers(triggers).debounce(seconds(2))))
        .unwrap();
    for _ in 0..5 {
        keys.send(Key::new("a", "b")).unwrap();
        tokio::time::sleep(seconds(1)).await;
    }
    log.settles().await;
    assert_eq!(log.lines(), ["b"]);
}

#[tokio::test(start_paused = true)]
async fn a_mapping_can_put_a_key_first() {
    let memory = Memory::new();
    let secrets = memory.view(&["a", "b", "urgent"].map(named::<Secret>));
    let by_name = |secret: &Entry<Secret>| match secret.name() {
        "urgent" => [(Key::from(secret), Priority::High)],
        _ => [(Key::from(secret), Priority::Normal)],
    };
    let runtime = Runtime::builder(memory.cluster()).start().await.unwrap();
    let controller = Controller::new("ordered", &memory.view::<ConfigMap>(&[])).concurrency(1);
    let log = Log::default();
    runtime
        .add(log.job(controller.watches_with_priority(&secrets, by_name)))
        .unwrap();
    log.settles().await;
    assert_eq!(log.lines(), ["urgent", "a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn an_error_hook_hears_of_each_failure_and_may_set_the_retry() {
    let memory = Memory::new();
    let maps = memory.view(&[named::<ConfigMap>("m")]);
    let runtime = Runtime::builder(memory.cluster()).start().await.unwrap();
    let log = Log::default();
    let heard = log.clone();
    let hook = move |key: &Key, error: &BoxError| {
        heard.note(format!("{key}: {error}"));
        (heard.lines().len() < 3).then_some(Action::requeue(Duration::from_millis(100)))
    };
    let give_up = async |_: Key, _| Err::<Action, _>(Terminal::new("no"));
    let controller = Controller::new("hooked", &maps).on_error(hook);
    runtime
        .add(controller.reconcile_keys(give_up, Arc::new(())))
        .unwrap();
    log.settles().await;
    assert_eq!(log.lines(), ["a/m: no"; 3]);
}

#[tokio::test]
async fn a_change_of_a_referenced_object_wakes_those_that_refer_to_it() {
    let scene = Scene::new("referrers").await;
    let other = scene.admin.within("referrers-other").await;
    let secrets = scene.cache().follow::<Secret>(Scope::all());
    let secret_of = |map: &ConfigMap| map.data.as_ref()?.get("secret").cloned();
    scene.add(Controller::new("referring", &scene.maps()).references(&secrets, secret_of));
    scene.reconciled_map("near", "data: {secret: s}").await;
    scene
        .reconciled_map("far", "data: {secret: referrers-other/s}")
        .await;
    scene
        .log
        .wakes("near", scene.admin.put("secrets", "s", "{}"))
        .await;
    scene
        .log
        .wakes("far", other.put("secrets", "s", "{}"))
        .await;
    scene
        .log
        .wakes("near", scene.admin.delete("secrets", "s"))
        .await;
    assert_eq!(scene.log.lines(), ["near", "far", "near", "far", "near"]);
}

#[tokio::test]
async fn a_controller_runs_without_an_optional_resource_and_owns_it_once_it_is_there() {
    let scene = Scene::new("optional-owned").await;
    let resource = "monitors.optional.example.com";
    let monitors = scene
        .cache()
        .follow_resource(resource.parse().unwrap(), scene.admin.here());
    scene.add(Controller::new("optional", &scene.maps()).owns(predicate::optional(&monitors)));
    let map = scene.reconciled_map("m", "{}").await;
    scene.log.wakes("m", scene.admin.crd(resource, "")).await;
    scene
        .log
        .wakes(
            "m",
            scene.admin.put(resource, "child", child_of(&map, "{}")),
        )
        .await;
}

#[tokio::test]
async fn an_entry_gives_its_annotations() {
    let scene = Scene::new("annotated").await;
    scene
        .admin
        .put("configmaps", "m", "metadata: {annotations: {a: b}}")
        .await;
    scene.admin.put("configmaps", "bare", "{}").await;
    let maps = synced(scene.maps()).await;
    let [annotated, bare] =
        ["m", "bare"].map(|name| maps.entry("annotated", name).unwrap().unwrap());
    assert_eq!(annotated.annotation("a").as_deref(), Some("b"));
    assert!(bare.annotations().is_empty());
    assert!(predicate::annotations_changed(&annotated, &bare));
}

#[tokio::test]
async fn a_finalizer_takes_any_error() {
    let admin = Admin::shared("any-finalizer").await;
    let api = Api::<ConfigMap>::namespaced(admin.cluster.client(), "any-finalizer");
    admin.put("configmaps", "m", "{}").await;
    let fail = async |_: Event<ConfigMap>| Err::<Action, _>(anyhow::anyhow!("it failed"));
    let run =
        async || with_finalizer(&api, "example.com/f", api.get("m").await?.into(), fail).await;
    assert!(run().await.is_ok());
    assert_eq!(api.get("m").await.unwrap().finalizers(), ["example.com/f"]);
    assert_eq!(run().await.unwrap_err().to_string(), "it failed");
}

#[tokio::test]
async fn a_task_runs_on_the_leader_alone_and_again_after_a_failure() {
    let admin = Admin::shared("leader-task").await;
    let log = Log::default();
    let replica = async |name: &'static str| {
        let election = Election::new("tasks")
            .namespace("leader-task")
            .identity(name);
        let runtime = Runtime::builder(&admin.cluster)
            .election(election)
            .start()
            .await
            .unwrap();
        let log = log.clone();
        let task = move || {
            log.note(name);
            let is_first = log.lines().len() == 1;
            async move { if is_first { Err("not yet") } else { Ok(()) } }
        };
        runtime.add_task("report", task.clone()).unwrap();
        assert!(runtime.add_task("report", task).is_err());
        runtime
    };
    let first = replica("first").await;
    eventually("it has started", async || log.count("first") > 0).await;
    let _second = replica("second").await;
    eventually("it has run again", async || log.count("first") == 2).await;
    log.wakes("second", first.shutdown()).await;
    assert_eq!(log.lines(), ["first", "first", "second"]);
}
