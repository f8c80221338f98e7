//! Named selections that overlap.

use k8s_openapi::api::core::v1::ConfigMap;
use watchkeeper::cache::{Error, Query, Selection, Sets};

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
