//! A busy namespace, whose writes are admitted from allowances.

use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

use super::webhook::Scene;
use crate::support::*;

const CLIENTS: usize = 16;
const ROOMY: &str = "x.test/instances: 100000";

/// A scene whose replica is behind a proxy.
async fn proxied(name: &str, hard: &str) -> (Scene<'static>, Proxy, Operator) {
    let scene = Scene::new(name, hard).await;
    let proxy = Proxy::shared().await;
    let operator = scene.replica(proxy.endpoint(), "").await;
    scene.enforce_instances().await;
    (scene, proxy, operator)
}

/// The outcomes of creates of one instance each.
fn creates(scene: &Scene<'_>, count: usize) -> impl Stream<Item = Result<Value, String>> {
    let create =
        move |number| async move { scene.create(&format!("db{number}"), "{instances: 1}").await };
    stream::iter(0..count).map(create).buffer_unordered(CLIENTS)
}

/// Whether the tenant's record has a reservation whose `uid` starts like this.
async fn has_entry(scene: &Scene<'_>, start: &str) -> bool {
    let record = scene.record().await;
    let mut open = record["open"].as_array().into_iter().flatten();
    open.any(|open| open["uid"].as_str().unwrap().starts_with(start))
}

async fn comes_to_have_an_allowance(scene: &Scene<'_>) {
    eventually("there is an allowance", async || {
        has_entry(scene, "allowance-").await
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn requests_for_the_record_grow_with_time_and_not_with_creates() {
    let (scene, proxy, _operator) = proxied("thrifty", ROOMY).await;
    let began = Instant::now();
    let outcomes: Vec<_> = creates(&scene, 600).collect().await;
    let requests = proxy.count(&["reservations-thrifty-tenant"]);
    let took = began.elapsed();
    eprintln!("measured: 600 creates in {took:?} made {requests} requests for their record");
    assert!(outcomes.iter().all(Result::is_ok), "{outcomes:?}");
    assert!(requests <= 30 + 3 * took.as_secs() as usize);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn two_busy_replicas_fill_a_large_limit_exactly() {
    let (scene, late, _first) = proxied("brim", "x.test/instances: 600").await;
    let _second = scene.replica(scene.plane.endpoint(), "").await;
    late.delay("databases", Duration::from_millis(300));

    let outcomes = creates(&scene, 650).collect::<Vec<_>>();
    let (outcomes, ()) = tokio::join!(outcomes, comes_to_have_an_allowance(&scene));
    for refusal in outcomes.iter().filter_map(|outcome| outcome.as_ref().err()) {
        assert_contains(refusal, "used: x.test/instances=600,");
    }
    assert_eq!(scene.tenant.list(&scene.resource).await.len(), 600);
    scene.reservations_settle().await;
}

/// The test is the other replica here, which renews its allowance until that is recalled.
#[tokio::test]
async fn a_write_waits_for_another_replicas_allowance_and_is_not_refused() {
    let (scene, _operator) = Scene::enforcing("recalled", "x.test/instances: 10").await;
    let name = "watchkeeper-reservations-recalled-tenant";
    let record = |open: Value| {
        let text =
            json!({"version": 1, "written": Timestamp::now(), "open": open, "watermarks": {}});
        json!({"data": {"reservations.json": text.to_string()}})
    };
    let renew = async || {
        let allowance = json!({
            "resource": scene.resource, "uid": "allowance-test", "after": 0,
            "made": Timestamp::now() + SignedDuration::from_secs(31),
            "charges": {"x.test/instances": {"amount": "1"}},
        });
        scene
            .home
            .put("configmaps", name, record(json!([allowance])))
            .await;
    };
    renew().await;
    let holder = async {
        eventually("the allowance is recalled", async || {
            renew().await;
            tokio::time::sleep(Duration::from_millis(200)).await;
            has_entry(&scene, "recall").await
        })
        .await;
        scene.home.put("configmaps", name, record(json!([]))).await;
    };
    let (outcome, ()) = tokio::join!(scene.create("whole", "{instances: 10}"), holder);
    outcome.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_allowance_is_given_back_once_the_record_can_be_written_again() {
    let (scene, proxy, _operator) = proxied("owed", ROOMY).await;
    let record = "reservations-owed-tenant";
    let load =
        creates(&scene, usize::MAX).take_while(|outcome| std::future::ready(outcome.is_ok()));
    let outage = async {
        comes_to_have_an_allowance(&scene).await;
        proxy.fail(record, Fault::Status(403), usize::MAX);
    };
    tokio::join!(load.count(), outage);
    assert!(has_entry(&scene, "allowance-").await);
    proxy.heal();
    within(
        seconds(20),
        "it is given back before it would expire",
        async || !has_entry(&scene, "allowance-").await,
    )
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_replica_that_is_stopped_gives_its_allowance_back() {
    let (scene, mut operator) = Scene::enforcing("parting", ROOMY).await;
    let load = creates(&scene, usize::MAX).count();
    let stop = async {
        comes_to_have_an_allowance(&scene).await;
        assert_eq!(operator.terminate().await, 0);
    };
    tokio::select! {
        _ = load => unreachable!(),
        () = stop => assert!(!has_entry(&scene, "allowance-").await),
    }
}
