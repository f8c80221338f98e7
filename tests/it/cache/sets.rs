//! Named selections that overlap.

use k8s_openapi::api::{autoscaling, core::v1::ConfigMap};
use kube::core::PartialObjectMeta;
use watchkeeper::cache::{Cache, Error, Query, Selection, Sets};

use super::scopes::namespaces_with_a_map;
use crate::support::*;

const LIGHT: &str = "
namespaces: {include: [sets-*]}
resources: [{resource: cm, cache: Metadata}, {resource: svc, cache: None}]";
const FULL: &str = "
namespaces: {include: [sets-b]}
resources: [{resource: ConfigMap, namespaces: {include: [sets-a]}}, {resource: svc}]
excludeResources: [services]";
const NARROW: &str = "
resources:
- {resource: configmaps, fieldSelector: metadata.name=sets-b}
- {resource: nodes, fieldSelector: spec.nonsense=1}";

/// The three sets, once they have synced. No test changes the maps, so all use the same.
async fn overlapping_sets() -> Sets {
    let admin = namespaces_with_a_map(&["sets-a", "sets-b"]).await;
    let sets = Sets::new(admin.cache());
    for (name, text) in [("light", LIGHT), ("full", FULL), ("narrow", NARROW)] {
        let selection: Selection = serde_json::from_value(yaml(text)).unwrap();
        sets.apply(name, &selection).unwrap();
    }
    for name in ["light", "full", "narrow"] {
        eventually(name, async || {
            containing(rows(&sets, name).concat(), "configmaps Synced")
        })
        .await;
    }
    sets
}

fn rows(sets: &Sets, name: &str) -> Vec<String> {
    let status = sets.status(name);
    status
        .iter()
        .map(|row| format!("{} {} {}", row.resource, row.state, row.objects))
        .collect()
}

async fn count_maps(sets: &Sets, namespace: &str) -> Result<usize, Error> {
    let view = sets.view::<ConfigMap>(Some(namespace))?;
    Ok(view.list(&Query::namespace(namespace)).await?.len())
}

#[tokio::test]
async fn each_set_reports_its_own_selection() {
    let sets = overlapping_sets().await;
    for (name, expected) in [
        ("light", &["configmaps Synced 2", "services Uncached 0"][..]),
        ("full", &["configmaps Synced 1"]),
        ("narrow", &["configmaps Synced 1", "nodes Invalid 0"]),
    ] {
        eventually(name, async || equal(rows(&sets, name), expected)).await;
    }
}

#[tokio::test]
async fn a_read_gets_the_most_that_any_set_follows_there() {
    let sets = overlapping_sets().await;
    assert_eq!(count_maps(&sets, "sets-a").await, Ok(1));
    let light = count_maps(&sets, "sets-b").await;
    assert!(matches!(light, Err(Error::MetadataOnly { .. })));
    let outside = count_maps(&sets, "default").await;
    assert!(matches!(outside, Err(Error::NotFollowed { .. })));
}

#[tokio::test]
async fn removing_a_set_leaves_what_the_others_follow() {
    let sets = overlapping_sets().await;
    sets.remove("full");
    let light = count_maps(&sets, "sets-a").await;
    assert!(matches!(light, Err(Error::MetadataOnly { .. })));
}

/// The server serves both versions, and prefers the second.
type OldScaler = autoscaling::v1::HorizontalPodAutoscaler;
type NewScaler = autoscaling::v2::HorizontalPodAutoscaler;

/// A set that has only just been told to follow the autoscaler `web`. Its cache has asked for nothing yet.
async fn set_of_scalers(namespace: &str, mode: &str) -> (Sets, Cache) {
    let admin = Admin::shared(namespace).await;
    let spec = "spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}";
    admin.put("hpa", "web", spec).await;
    let cache = shared().await.cluster().await.unwrap().cache().clone();
    let sets = Sets::new(&cache);
    let selection = json!({
        "namespaces": {"include": [namespace]},
        "resources": [{"resource": "hpa", "cache": mode}],
    });
    sets.apply("scalers", &serde_json::from_value(selection).unwrap())
        .unwrap();
    (sets, cache)
}

#[track_caller]
fn assert_other_version<T: std::fmt::Debug>(result: Result<T, Error>) {
    assert_contains(result.unwrap_err().to_string(), "as v2, not as v1");
}

#[tokio::test]
async fn a_type_of_another_version_gets_no_view() {
    let (sets, cache) = set_of_scalers("version-other", "Full").await;
    cache.synced(MINUTE).await.unwrap();
    assert_other_version(sets.view::<OldScaler>(Some("version-other")));
    let view = sets.view::<NewScaler>(Some("version-other")).unwrap();
    assert!(view.get("version-other", "web").await.unwrap().is_some());
}

#[tokio::test]
async fn a_view_taken_before_discovery_reads_no_other_version() {
    let (sets, cache) = set_of_scalers("version-early", "Full").await;
    let view = sets.view::<OldScaler>(Some("version-early")).unwrap();
    cache.synced(MINUTE).await.unwrap();
    assert_other_version(view.get("version-early", "web").await);
    assert_other_version(view.entries(&Query::all()));
}

#[tokio::test]
async fn an_uncached_view_reads_no_other_version() {
    let (sets, _) = set_of_scalers("version-live", "None").await;
    let view = sets.view::<OldScaler>(Some("version-live")).unwrap();
    assert_other_version(view.get("version-live", "web").await);
    assert_other_version(view.read(&Query::all()).await);
}

#[tokio::test]
async fn metadata_is_read_from_any_version() {
    let (sets, cache) = set_of_scalers("version-metadata", "Full").await;
    cache.synced(MINUTE).await.unwrap();
    let view = sets.view::<PartialObjectMeta<OldScaler>>(Some("version-metadata"));
    assert_eq!(view.unwrap().list(&Query::all()).await.unwrap().len(), 1);
}
