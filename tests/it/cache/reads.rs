//! Typed, dynamic and metadata-only readers of one resource.

use std::sync::Arc;

use http::StatusCode;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{CustomResource, core::PartialObjectMeta};
use serde::{Deserialize, Serialize};
use watchkeeper::{
    cache::{Error, Query, Scope, View},
    testing::Memory,
};

use crate::support::*;

const WIDGETS: &str = "widgets.shared.test";
const BLOBS: &str = "blobs.extremes.test";

#[derive(CustomResource, Debug, Clone, Serialize, Deserialize, schemars::JsonSchema)]
#[kube(group = "shared.test", version = "v1", kind = "Widget", namespaced)]
struct WidgetSpec {
    size: u32,
}

/// A resource that only the test of shared watches follows.
#[derive(CustomResource, Debug, Clone, Serialize, Deserialize, schemars::JsonSchema)]
#[kube(group = "shared.test", version = "v1", kind = "Gizmo", namespaced)]
struct GizmoSpec {}

/// A namespace with the widgets `w0` to `w99`, of which `w7` does not fit its type.
async fn with_widgets(namespace: &str) -> Admin {
    let admin = Admin::shared(namespace).await;
    admin.crd(WIDGETS, "").await;
    for number in 0..100 {
        let size = if number == 7 {
            json!("huge")
        } else {
            json!(number)
        };
        let body = json!({"spec": {"size": size, "unknown": [1]}});
        admin.put(WIDGETS, &format!("w{number}"), body).await;
    }
    admin
}

/// A view of metadata in one namespace, and the wider view of whole objects whose watch it shares.
async fn narrow_beside_wide(admin: &Admin) -> (View<PartialObjectMeta<Widget>>, View<Widget>) {
    let narrow = synced(admin.cache().follow(admin.here())).await;
    let wide = admin.cache().follow(Scope::all());
    admin.cache().synced(MINUTE).await.unwrap();
    (narrow, wide)
}

#[tokio::test]
async fn readers_of_every_sort_share_one_watch_until_the_last_is_dropped() {
    let gizmos = "gizmos.shared.test";
    let admin = Admin::shared("sharing").await;
    admin.crd(gizmos, "").await;
    let cache = admin.cache();
    let narrow = synced(cache.follow::<PartialObjectMeta<Gizmo>>(admin.here())).await;
    let typed = cache.follow::<Gizmo>(Scope::all());
    let dynamic = cache.follow_resource(gizmos.parse().unwrap(), Scope::all());
    cache.synced(MINUTE).await.unwrap();
    admin.comes_to_watch(gizmos, 1).await;
    assert_eq!(cache.stats().len(), 1);

    drop(typed);
    drop(dynamic);
    drop(narrow);
    admin.comes_to_watch(gizmos, 0).await;
    assert!(cache.stats().is_empty());
}

#[tokio::test]
async fn an_object_that_does_not_fit_its_type_spoils_only_itself() {
    let admin = with_widgets("misfit").await;
    let widgets = synced(admin.cache().follow::<Widget>(admin.here())).await;
    let list = widgets.list(&Query::all()).await.unwrap();
    assert_eq!(list.len(), 99);
    assert_eq!(list.unreadable().len(), 1);
    let misfit = widgets.get("misfit", "w7").await;
    assert!(matches!(misfit, Err(Error::Decode { .. })));
    let neighbour = widgets.get("misfit", "w8").await.unwrap().unwrap();
    assert_eq!(neighbour.spec.size, 8);
}

#[tokio::test]
async fn a_dynamic_reader_sees_what_a_typed_one_cannot() {
    let admin = with_widgets("dynamic").await;
    let _typed = admin.cache().follow::<Widget>(Scope::all());
    let dynamic = admin
        .cache()
        .follow_resource(WIDGETS.parse().unwrap(), Scope::all());
    admin.cache().synced(MINUTE).await.unwrap();
    let misfit = dynamic.get("dynamic", "w7").await.unwrap().unwrap();
    assert_eq!(misfit.data["spec"], json!({"size": "huge", "unknown": [1]}));
}

#[tokio::test]
async fn a_view_of_metadata_gets_only_metadata_from_a_fuller_watch() {
    let admin = with_widgets("narrow-mode").await;
    let (narrow, _wide) = narrow_beside_wide(&admin).await;
    assert_eq!(narrow.list(&Query::all()).await.unwrap().len(), 100);
    let whole = narrow.cast::<Widget>().get("narrow-mode", "w8").await;
    assert!(matches!(whole, Err(Error::MetadataOnly { .. })));
}

#[tokio::test]
async fn a_view_of_one_namespace_gets_no_other_from_a_wider_watch() {
    let admin = with_widgets("narrow-scope").await;
    let (narrow, _wide) = narrow_beside_wide(&admin).await;
    let elsewhere = narrow.get("default", "w8").await;
    assert!(matches!(elsewhere, Err(Error::NotFollowed { .. })));
}

#[tokio::test]
async fn an_object_is_kept_decoded_from_its_second_read() {
    let map = json!({"metadata": {"name": "m", "namespace": "n"}});
    let map: ConfigMap = serde_json::from_value(map).unwrap();
    let entry = Memory::new().view(&[map]).entry("n", "m").unwrap().unwrap();
    let first = entry.object().unwrap();
    let second = entry.object().unwrap();
    let third = entry.object().unwrap();
    assert!(!Arc::ptr_eq(&first, &second));
    assert!(Arc::ptr_eq(&second, &third));
}

#[tokio::test]
async fn a_scope_can_keep_objects_decoded_from_their_first_read() {
    let admin = Admin::shared("decoded").await;
    admin.put("configmaps", "a", "{}").await;
    let maps = synced(
        admin
            .cache()
            .follow::<ConfigMap>(admin.here().keep_decoded()),
    )
    .await;
    let first = maps.get("decoded", "a").await.unwrap().unwrap();
    let listed = maps.list(&Query::all()).await.unwrap();
    assert!(Arc::ptr_eq(&first, &listed[0]));
}

#[tokio::test]
async fn managed_fields_are_kept_only_for_a_scope_that_asks() {
    let admin = Admin::shared("managed-fields").await;
    admin.put("configmaps", "a", "data: {k: v}").await;
    let has_fields = async |maps: &View<ConfigMap>| {
        let map = maps.get("managed-fields", "a").await.unwrap().unwrap();
        map.metadata.managed_fields.is_some()
    };
    let usual = synced(admin.cache().follow(admin.here().keep_decoded())).await;
    assert!(!has_fields(&usual).await);
    let asking = synced(admin.cache().follow(admin.here().keep_managed_fields())).await;
    assert!(has_fields(&asking).await);
}

#[tokio::test]
async fn a_secret_cached_as_metadata_keeps_no_data() {
    let admin = Admin::shared("secretive").await;
    let secret = "
metadata: {annotations: {kubectl.kubernetes.io/last-applied-configuration: hunter2, team: a}}
data: {k: aHVudGVyMg==}";
    admin.put("secrets", "s", secret).await;
    let secrets = admin
        .cache()
        .follow_resource("Secret".parse().unwrap(), admin.here());
    secrets.synced(MINUTE).await.unwrap();
    let entry = secrets.entry("secretive", "s").unwrap().unwrap();
    let kept = String::from_utf8(entry.metadata_json().into()).unwrap();
    assert_contains(&kept, "team");
    assert_lacks(&kept, "hunter2");
    assert_lacks(&kept, "aHVudGVyMg");
    assert!(matches!(entry.json(), Err(Error::MetadataOnly { .. })));
}

/// A cached view of the blobs in a namespace, and a live one.
async fn views_of_blobs(admin: &Admin) -> [View; 2] {
    let blobs = synced(
        admin
            .cache()
            .follow_resource(BLOBS.parse().unwrap(), admin.here()),
    )
    .await;
    [blobs.live(), blobs]
}

#[tokio::test]
async fn the_largest_object_is_cached_whole() {
    let admin = Admin::shared("largest").await;
    admin.crd(BLOBS, "").await;
    let noise: String = std::iter::repeat_with(fastrand::alphanumeric)
        .take(1_500_000)
        .collect();
    admin
        .create(BLOBS, "large", json!({"spec": noise}))
        .await
        .unwrap();
    for view in views_of_blobs(&admin).await {
        let entries = view.read(&Query::all()).await.unwrap();
        assert_eq!(entries.len(), 1);
        assert_eq!(entries[0].object().unwrap().data["spec"], noise);
    }
}

#[tokio::test]
async fn an_object_too_deep_to_decode_is_cached_whole() {
    let admin = Admin::shared("deepest").await;
    admin.crd(BLOBS, "").await;
    admin.put(BLOBS, "shallow", "spec: 1").await;
    let nested = format!("{}1{}", "[".repeat(5000), "]".repeat(5000));
    let head = r#""apiVersion":"extremes.test/v1","kind":"Blob","metadata":{"name":"deep"}"#;
    let body = format!(r#"{{{head},"spec":{nested}}}"#);
    let request = http::Request::post("/apis/extremes.test/v1/namespaces/deepest/blobs")
        .header("content-type", "application/json");
    let (code, _) = fetch(&admin.cluster.client(), request, &body)
        .await
        .unwrap();
    assert_eq!(code, StatusCode::CREATED);

    for view in views_of_blobs(&admin).await {
        let [deep, shallow] = &view.read(&Query::all()).await.unwrap()[..] else {
            panic!("not two objects")
        };
        assert_contains(String::from_utf8_lossy(&deep.json().unwrap()), &nested);
        assert_contains(deep.object().unwrap_err().to_string(), "recursion limit");
        assert_eq!(shallow.object().unwrap().data["spec"], 1);
    }
}
