//! What a reconcile's own writes do to it: its reads, its backoff, and its next turn.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{ConfigMap, Pod, Service};
use kube::{Api, api::Patch};
use tokio::sync::Notify;
use watchkeeper::{
    BoxError,
    cache::{Query, View},
    cluster::condition,
    controller::{Action, Controller, Key},
};

use super::scene::{Scene, series_of};
use crate::support::*;

const SERVICE: &str = "spec: {ports: [{port: 1}]}";

impl Scene {
    fn api<K: kube::Resource<DynamicType = (), Scope = kube::core::NamespaceResourceScope>>(
        &self,
    ) -> Api<K> {
        Api::namespaced(self.cluster.client(), &self.admin.namespace)
    }

    /// Runs a controller of Services that never retries within a test.
    fn fail_after<F>(&self, write: impl Fn(Arc<Service>, usize) -> F + Send + Sync + 'static)
    where
        F: Future<Output = kube::Result<Service>> + Send + 'static,
    {
        let reconcile = move |service, log: Arc<Log>| {
            log.note("turn");
            let written = write(service, log.count("turn"));
            async move {
                written.await?;
                log.note("written");
                Err::<Action, BoxError>("it failed".into())
            }
        };
        let services = self.cache().follow::<Service>(self.admin.here());
        let controller = Controller::new("failing", &services).backoff(10 * MINUTE, 10 * MINUTE);
        let job = controller.reconcile(reconcile, Arc::new(self.log.clone()));
        self.runtime.add(job).unwrap();
    }

    async fn assert_only_others_wake_it(&self) {
        self.admin.put("services", "s", SERVICE).await;
        self.log.settles().await;
        assert_eq!(self.log.lines(), ["turn", "written"]);
        let edit = self
            .admin
            .merge("services", "s", "metadata: {labels: {a: b}}");
        self.log.wakes("written", edit).await;
        self.log.settles().await;
        assert_eq!(self.log.count("turn"), 2);
    }
}

#[tokio::test]
async fn a_failed_turn_is_not_woken_by_its_condition() {
    let scene = Scene::new("failed-condition").await;
    let writer = scene.cluster.writer("test");
    scene.fail_after(move |service, turn| {
        let writer = writer.clone();
        let ready = condition(&*service, "Ready", false, "Failed", &format!("try {turn}"));
        async move { writer.set_condition(&*service, ready).await }
    });
    scene.assert_only_others_wake_it().await;
}

#[tokio::test]
async fn a_failed_turn_is_not_woken_by_its_plain_patch() {
    let scene = Scene::new("failed-patch").await;
    let api = scene.api::<Service>();
    scene.fail_after(move |_, turn| {
        let api = api.clone();
        let patch = Patch::Merge(json!({"metadata": {"annotations": {"try": turn.to_string()}}}));
        async move { api.patch("s", &Default::default(), &patch).await }
    });
    scene.assert_only_others_wake_it().await;
}

#[tokio::test]
async fn a_write_that_changes_nothing_does_not_hide_the_change_of_another() {
    let scene = Scene::new("failed-no-op").await;
    let api = scene.api::<Service>();
    let edited = Arc::new(Notify::new());
    let after_edit = edited.clone();
    scene.fail_after(move |_, turn| {
        let api = api.clone();
        let edited = after_edit.clone();
        async move {
            if turn == 1 {
                edited.notified().await;
            }
            let same = Patch::Merge(json!({"metadata": {"labels": {"kept": "so"}}}));
            api.patch("s", &Default::default(), &same).await
        }
    });
    let service = format!("{{metadata: {{labels: {{kept: so}}}}, {SERVICE}}}");
    scene
        .log
        .wakes("turn", scene.admin.put("services", "s", service))
        .await;
    scene
        .admin
        .merge("services", "s", "metadata: {labels: {theirs: x}}")
        .await;
    scene.log.wakes("turn", async { edited.notify_one() }).await;
}

#[tokio::test]
async fn a_write_that_a_field_selector_leaves_out_is_not_waited_for() {
    let scene = Scene::new("unselected-write").await;
    scene.admin.put("configmaps", "m", "{}").await;
    let on_a_node = scene
        .admin
        .here()
        .fields("spec.nodeName=a".parse().unwrap());
    let pods = scene.cache().follow::<Pod>(on_a_node);
    let reconcile = async |_: Key, context: Arc<(Api<Pod>, Log)>| {
        let mut pod = yaml(POD);
        pod["metadata"]["generateName"] = "unscheduled-".into();
        context
            .0
            .create(&Default::default(), &serde_json::from_value(pod)?)
            .await?;
        context.1.note("created");
        Ok::<_, BoxError>(Action::requeue(Duration::ZERO))
    };
    let context = Arc::new((scene.api::<Pod>(), scene.log.clone()));
    let controller = Controller::new("creator", &scene.maps()).reads(&pods);
    scene
        .runtime
        .add(controller.reconcile_keys(reconcile, context))
        .unwrap();
    // Waits of 10 s for so many turns would not fit in the deadline.
    eventually("it has gone on", async || scene.log.count("created") > 20).await;
}

/// What one reconcile reads after each of a create, an update and a delete, while its watch is late.
async fn reads_after_writes(namespace: &str, delay: Duration) -> Vec<String> {
    let scene = Scene::new(namespace).await;
    scene.admin.put("services", "s", SERVICE).await;
    let maps = synced(scene.maps()).await;
    scene.proxy.delay("configmaps", delay);
    let reconcile = async |key: Key, context: Arc<(Api<ConfigMap>, View<ConfigMap>, Log)>| {
        let (api, maps, log) = &*context;
        let read = async || {
            let got = maps.get(&key.namespace, "m").await?;
            let listed = maps.list(&Query::all()).await?;
            assert_eq!(got.as_ref(), listed.first());
            log.note(got.map_or("gone".into(), |map| map.data.as_ref().unwrap()["k"].clone()));
            Ok::<_, BoxError>(())
        };
        let map = json!({"metadata": {"name": "m"}, "data": {"k": "created"}});
        api.create(&Default::default(), &serde_json::from_value(map)?)
            .await?;
        read().await?;
        let update = Patch::Merge(json!({"data": {"k": "updated"}}));
        api.patch("m", &Default::default(), &update).await?;
        read().await?;
        api.delete("m", &Default::default()).await?;
        read().await?;
        Ok::<_, BoxError>(Action::await_change())
    };
    let services = scene.cache().follow::<Service>(scene.admin.here());
    let context = Arc::new((scene.api::<ConfigMap>(), maps, scene.log.clone()));
    let job = Controller::new("reader", &services).reconcile_keys(reconcile, context);
    scene.runtime.add(job).unwrap();
    eventually("it has read", async || scene.log.lines().len() >= 3).await;
    scene.log.lines()
}

#[tokio::test]
async fn a_read_waits_for_the_writes_of_its_reconcile() {
    let reads = reads_after_writes("read-own", Duration::from_millis(300)).await;
    assert_eq!(reads, ["created", "updated", "gone"]);
}

#[tokio::test]
async fn a_read_asks_the_server_when_its_watch_is_too_late() {
    let reads = reads_after_writes("read-own-late", 10 * MINUTE).await;
    assert_eq!(reads, ["created", "updated", "gone"]);
}

#[tokio::test]
async fn a_key_that_keeps_waking_itself_is_counted_once() {
    let scene = Scene::new("self-waking").await;
    let reconcile = async |_: Key, context: Arc<(Api<ConfigMap>, Log)>| {
        let (api, log) = &*context;
        log.note("turn");
        let stamp = log.count("turn").min(60).to_string();
        api.patch(
            "m",
            &Default::default(),
            &Patch::Merge(json!({"data": {"at": stamp}})),
        )
        .await?;
        Ok::<_, kube::Error>(Action::await_change())
    };
    let context = Arc::new((scene.api::<ConfigMap>(), scene.log.clone()));
    let job = Controller::new("stamper", &scene.maps()).reconcile_keys(reconcile, context);
    scene.runtime.add(job).unwrap();
    scene.admin.put("configmaps", "m", "{}").await;
    eventually("it has ended", async || scene.log.count("turn") > 60).await;
    let loops = series_of(&scene.runtime, "watchkeeper_reconcile_loops_total", &[]).await;
    assert_eq!(loops, [1.0]);
}
