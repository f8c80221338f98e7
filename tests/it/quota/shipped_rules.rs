//! One of the chart's ready-made rules through the webhook. `chart/shipped_rules.rs` has what each counts.

use super::webhook::Scene;
use crate::support::*;

#[tokio::test]
async fn postgres_clusters_are_admitted_up_to_the_limit_on_their_storage() {
    let scene = Scene::new("shipped", "watchkeeper.dev/cnpg-storage: 10Gi").await;
    let flags = "--set webhook.enabled=true \
        --set shippedRules.cloudNativePG.enabled=true,shippedRules.cloudNativePG.enforcement=Deny";
    let mut spec = rendered("QuotaRule", flags).await[0]["spec"].take();
    spec["resource"] = scene.resource.as_str().into();
    scene.home.declare("quotarules", "shipped", spec).await;
    let _operator = scene.replica(scene.plane.endpoint(), "").await;
    scene.comes_to_refuse("{storage: {size: 11Gi}}").await;

    let full = "{instances: 2, storage: {size: 4Gi}, walStorage: {size: 1Gi}}";
    scene.create("full", full).await.unwrap();
    let refusal = scene.create("more", "{storage: {size: 1Gi}}").await;
    assert_contains(refusal.unwrap_err(), "exceeded quota");
}
