//! Resources that are not cached, and are read from the server through the same calls.

use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::WatchEvent;
use watchkeeper::{
    cache::{Error, Mode, Policy, Query, Scope, State, View},
    cluster::Cluster,
};

use crate::support::*;

/// Maps that are uncached by their scope, and Secrets that are uncached and confined by the policy.
struct Scene {
    admin: Admin,
    proxy: Proxy,
    cluster: Cluster,
    maps: View<ConfigMap>,
    secrets: View<Secret>,
}

impl Scene {
    async fn new(namespace: &str) -> Self {
        let admin = Admin::shared(namespace).await;
        admin
            .put("configmaps", "a", "metadata: {labels: {app: web}}")
            .await;
        admin.put("secrets", "s", "stringData: {k: v}").await;
        let proxy = Proxy::shared().await;
        let cluster = proxy.cluster().await;
        let policy = Policy::default()
            .uncached("secrets".parse().unwrap())
            .confine("secrets".parse().unwrap(), [namespace]);
        cluster.cache().set_policy(policy);
        Self {
            maps: cluster.cache().follow(admin.here().mode(Mode::None)),
            secrets: cluster.cache().follow(Scope::all()),
            admin,
            proxy,
            cluster,
        }
    }
}

#[tokio::test]
async fn a_get_sees_an_object_as_soon_as_it_is_written() {
    let scene = Scene::new("live-get").await;
    assert!(scene.maps.get("live-get", "b").await.unwrap().is_none());
    scene.admin.put("configmaps", "b", "{}").await;
    assert!(scene.maps.get("live-get", "b").await.unwrap().is_some());
}

#[tokio::test]
async fn a_name_cannot_lead_to_another_path() {
    let scene = Scene::new("live-path").await;
    let found = scene.maps.get("live-path", "../secrets").await.unwrap();
    assert!(found.is_none());
}

#[tokio::test]
async fn a_throttled_read_is_tried_again() {
    let scene = Scene::new("live-throttled").await;
    scene.proxy.fail("configmaps", Fault::Status(429), 2);
    assert!(
        scene
            .maps
            .get("live-throttled", "a")
            .await
            .unwrap()
            .is_some()
    );
    assert_eq!(scene.proxy.count(&["configmaps"]), 3);
}

#[tokio::test]
async fn a_list_selects_by_label() {
    let scene = Scene::new("live-list").await;
    scene.admin.put("configmaps", "unlabelled", "{}").await;
    let query = Query::all().labels("app=web".parse().unwrap());
    assert_eq!(scene.maps.list(&query).await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_policy_confines_live_reads() {
    let scene = Scene::new("live-confined").await;
    let secrets = scene.secrets.list(&Query::all()).await.unwrap();
    assert_eq!(secrets.len(), 1);
    assert_eq!(secrets[0].data.as_ref().unwrap()["k"].0, b"v");
    let elsewhere = scene.secrets.get("default", "s").await;
    assert!(matches!(elsewhere, Err(Error::NotFollowed { .. })));
}

#[tokio::test]
async fn a_read_that_cannot_wait_says_that_nothing_is_cached() {
    let scene = Scene::new("live-entry").await;
    reaches(&scene.maps, State::Uncached).await;
    let entry = scene.maps.entry("live-entry", "a");
    assert!(matches!(entry, Err(Error::Uncached { .. })));
}

#[tokio::test]
async fn only_the_caller_opens_a_watch() {
    let scene = Scene::new("live-watch").await;
    scene.maps.list(&Query::all()).await.unwrap();
    scene.secrets.list(&Query::all()).await.unwrap();
    assert_eq!(scene.secrets.status().state, State::Uncached);
    assert_eq!(scene.proxy.count(&["watch=true"]), 0);

    let name = "cm".parse().unwrap();
    let api = scene
        .cluster
        .cache()
        .api(&name, Some("live-watch"))
        .await
        .unwrap();
    let mut events = api.watch(&Default::default(), "0").await.unwrap().boxed();
    assert!(matches!(soon(&mut events).await, Ok(WatchEvent::Added(_))));
    assert_eq!(scene.proxy.count(&["watch=true"]), 1);
}
