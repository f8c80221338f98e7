//! The changes that a view tells its subscribers.

use k8s_openapi::api::core::v1::ConfigMap;
use watchkeeper::cache::{Change, View};

use crate::support::*;

fn labelled(data: &str) -> Value {
    json!({"metadata": {"labels": {"on": "yes"}}, "data": {"k": data}})
}

/// A view of labelled maps, which holds the map `first`.
struct Scene {
    admin: Admin,
    maps: View<ConfigMap>,
}

impl Scene {
    async fn new(namespace: &str) -> Self {
        let admin = Admin::shared(namespace).await;
        admin.put("configmaps", "first", labelled("1")).await;
        let scope = admin.here().labels("on".parse().unwrap());
        let maps = synced(admin.cache().follow(scope)).await;
        Self { admin, maps }
    }

    /// Adds and deletes a map, while `first` loses its label.
    async fn lose_both(&self) {
        self.admin.put("configmaps", "dies", labelled("1")).await;
        self.admin.put("configmaps", "first", "{}").await;
        self.admin.delete("configmaps", "dies").await;
    }
}

#[tokio::test]
async fn a_subscriber_gets_the_present_state_first() {
    let scene = Scene::new("listen-present").await;
    assert_eq!(next(&mut scene.maps.changes(), 1).await, ["Added first"]);
}

#[tokio::test]
async fn an_update_carries_both_versions() {
    let scene = Scene::new("listen-update").await;
    let mut changes = scene.maps.changes();
    soon(&mut changes).await;
    scene.admin.put("configmaps", "first", labelled("2")).await;
    let Change::Updated { old, new } = soon(&mut changes).await else {
        panic!("no update")
    };
    assert_eq!(json!(*old.object().unwrap())["data"]["k"], "1");
    assert_eq!(json!(*new.object().unwrap())["data"]["k"], "2");
}

#[tokio::test]
async fn leaving_the_selector_is_not_a_delete() {
    let scene = Scene::new("listen-leave").await;
    let mut changes = scene.maps.changes();
    soon(&mut changes).await;
    scene.lose_both().await;
    assert_eq!(
        next(&mut changes, 3).await,
        ["Added dies", "Unfollowed first", "Deleted dies"]
    );
}

#[tokio::test]
async fn a_stalled_subscriber_misses_nothing() {
    let scene = Scene::new("listen-stalled").await;
    let mut prompt = scene.maps.changes();
    let mut stalled = scene.maps.changes();
    scene.admin.put("configmaps", "first", labelled("2")).await;
    scene.lose_both().await;
    let all = next(&mut prompt, 5).await;
    assert_eq!(all[3..], ["Unfollowed first", "Deleted dies"]);
    assert_eq!(next(&mut stalled, 5).await, all);
}
