//! Queries by label, index and owner.

use k8s_openapi::api::core::v1::ConfigMap;
use watchkeeper::cache::{Index, Query, View};

use crate::support::*;

/// Two red maps, of which `a` owns `b`.
struct Scene {
    admin: Admin,
    maps: View<ConfigMap>,
    colours: Index,
    owner_uid: String,
}

impl Scene {
    async fn new(namespace: &str) -> Self {
        let admin = Admin::shared(namespace).await;
        let a = "{metadata: {labels: {app: web, n: '3'}}, data: {colour: red}}";
        let b = "{metadata: {labels: {app: api}}, data: {colour: red}}";
        let owner = admin.put("configmaps", "a", a).await;
        admin.put("configmaps", "b", child_of(&owner, b)).await;
        Self {
            maps: synced(admin.cache().follow(admin.here().keep_decoded())).await,
            colours: Index::new(|map: ConfigMap| map.data.unwrap_or_default().into_values()),
            owner_uid: owner["metadata"]["uid"].as_str().unwrap().into(),
            admin,
        }
    }

    /// The names that a query selects, run together.
    fn found(&self, query: Query) -> String {
        let entries = self.maps.entries(&query).unwrap();
        entries.iter().map(|entry| entry.name()).collect()
    }

    fn coloured(&self, colour: &str) -> String {
        self.found(Query::all().index(&self.colours, colour))
    }

    fn owned(&self) -> Query {
        Query::all().owned_by(&self.owner_uid)
    }

    /// Replaces `b` with a blue map that has no owner.
    async fn replace_b(&self) {
        self.admin
            .put("configmaps", "b", "data: {colour: blue}")
            .await;
        eventually("the index has moved on", async || {
            equal(self.coloured("blue"), "b")
        })
        .await;
    }
}

#[tokio::test]
async fn a_query_selects_by_label() {
    let scene = Scene::new("by-label").await;
    let selector = "app in (web, api), n > 2".parse().unwrap();
    assert_eq!(scene.found(Query::all().labels(selector)), "a");
}

#[tokio::test]
async fn a_query_selects_by_index() {
    let scene = Scene::new("by-index").await;
    let red = Query::namespace("by-index").index(&scene.colours, "red");
    assert_eq!(scene.found(red), "ab");
}

#[tokio::test]
async fn an_owner_narrows_a_query_by_index() {
    let scene = Scene::new("by-owner").await;
    assert_eq!(scene.found(scene.owned().index(&scene.colours, "red")), "b");
}

#[tokio::test]
async fn indexes_follow_an_update() {
    let scene = Scene::new("reindexed").await;
    assert_eq!(scene.coloured("red"), "ab");
    assert_eq!(scene.found(scene.owned()), "b");
    scene.replace_b().await;
    assert_eq!(scene.coloured("red"), "a");
    assert_eq!(scene.found(scene.owned()), "");
}

#[tokio::test]
async fn the_last_change_is_known_by_namespace() {
    let scene = Scene::new("last-change").await;
    let before = scene.maps.last_change(Some("last-change")).unwrap();
    scene.replace_b().await;
    assert!(scene.maps.last_change(None).unwrap() > before);
    assert!(scene.maps.last_change(Some("default")).is_none());
}
