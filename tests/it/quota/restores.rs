//! Limits after a restore of etcd.

use super::webhook::Scene;
use crate::support::*;

const ONE: &str = "{instances: 1}";

#[tokio::test]
async fn a_limit_holds_through_a_restore() {
    let plane = own(None).await;
    let scene = Scene::on(&plane, "restored", "x.test/instances: 10").await;
    let proxy = Proxy::start(&plane).await;
    let _operator = scene.replica(proxy.endpoint(), "").await;
    scene.enforce_instances().await;
    scene.create("a", "{instances: 9}").await.unwrap();
    scene.reservations_settle().await;

    plane.back_up_etcd().unwrap();
    scene.home.write_revisions(100).await;
    scene.tenant.delete(&scene.resource, "a").await;
    scene.tenant.comes_to_use("x.test/instances", "0").await;
    proxy.hide_outage(&plane).await;
    plane.restore_etcd().await.unwrap();
    // A custom resource's watch cache starts with its first request.
    scene.tenant.list(&scene.resource).await;
    scene.home.write_revisions(200).await;
    proxy.heal();

    eventually("the tenth fits", async || scene.create("b", ONE).await).await;
    steadily(seconds(5), "no more fits", async || {
        scene.create("c", ONE).await.is_err()
    })
    .await;
    scene.tenant.comes_to_use("x.test/instances", "10").await;
}

#[tokio::test]
async fn admission_reads_from_the_server_until_a_broken_watch_is_checked() {
    let scene = Scene::new("unchecked", "x.test/instances: 10").await;
    let proxy = Proxy::shared().await;
    let _operator = scene.replica(proxy.endpoint(), "").await;
    scene.enforce_instances().await;
    scene.create("a", "{instances: 9}").await.unwrap();
    scene.reservations_settle().await;
    let lists = || proxy.count(&["unchecked-tenant/databases", "limit=500"]);
    let before = lists();

    proxy.fail("databases?watch", Fault::Held, usize::MAX);
    proxy.strike_only("databases", Blow::Cut);
    within(seconds(8), "a decision takes a list", async || {
        scene.create("b", "{instances: 2}").await.unwrap_err();
        lists() > before
    })
    .await;
}

#[tokio::test]
async fn a_watermark_from_another_history_comes_down() {
    let (scene, _operator) = Scene::enforcing("watermark", "x.test/instances: 10").await;
    let created = scene.create("a", ONE).await.unwrap();
    scene.reservations_settle().await;
    let mut record = scene.record().await;
    record["watermarks"][&scene.resource] = (1u64 << 40).into();
    let patch = json!({"data": {"reservations.json": record.to_string()}});
    let name = "watchkeeper-reservations-watermark-tenant";
    scene.home.merge("configmaps", name, patch).await;

    scene.create("b", "{instances: 99}").await.unwrap_err();
    assert_eq!(
        scene.record().await["watermarks"][&scene.resource].to_string(),
        created["metadata"]["resourceVersion"].as_str().unwrap()
    );
}
