//! What the webhook's decisions leave behind: messages, metrics and Events.

use super::webhook::Scene;
use crate::support::*;

const DECISIONS: &str = "watchkeeper_admission_decisions_total";
const FIVE: &str = "x.test/instances: 5";

#[tokio::test]
async fn each_decision_is_counted_and_timed() {
    let scene = Scene::new("tallied", "x.test/instances: 5, x.test/zones: 1").await;
    let proxy = Proxy::shared().await;
    let operator = scene.replica(proxy.endpoint(), "").await;
    let zones = "object.spec.?zones.orValue([])";
    scene.rule("zones", "Warn", "distinct", zones).await;
    scene.enforce_instances().await;
    let count = async |decision: &str| {
        let decision = format!("decision='{decision}'");
        let place = [
            "namespace='tallied-tenant'",
            "resource='databases.tallied.test'",
        ];
        operator
            .series(DECISIONS, &[&decision, place[0], place[1]])
            .await[0]
    };

    for (decision, spec) in [
        ("allowed", "{instances: 1}"),
        ("warned", "{instances: 1, zones: [a, b]}"),
        ("denied", "{instances: 9}"),
        ("error", "{instances: 1}"),
    ] {
        if decision == "error" {
            proxy.fail(
                "reservations-tallied-tenant",
                Fault::Status(403),
                usize::MAX,
            );
        }
        let before = count(decision).await;
        let outcome = scene.create(decision, spec).await;
        assert_eq!(
            count(decision).await,
            before + 1.0,
            "{decision}: {outcome:?}"
        );
    }
    let all: f64 = operator.series(DECISIONS, &[]).await.iter().sum();
    let timed = "watchkeeper_admission_duration_seconds_count";
    assert_eq!(operator.series(timed, &[]).await, [all]);
}

#[tokio::test]
async fn the_series_of_a_namespace_go_with_its_quota() {
    let (scene, operator) = Scene::enforcing("untallied", FIVE).await;
    let deletion = scene.tenant.delete("resourcequotas", "q");
    let tenant = ["namespace='untallied-tenant'"];
    operator.loses(DECISIONS, &tenant, deletion).await;
}

#[tokio::test]
async fn a_review_cannot_name_new_series() {
    let (scene, operator) = Scene::enforcing("unnamed", FIVE).await;
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
        "uid": "u", "operation": "CREATE", "userInfo": {}, "namespace": "made-up", "object": {},
        "kind": {"group": "", "version": "v1", "kind": "Thing"},
        "resource": {"group": "", "version": "v1", "resource": "made-up"},
    }});
    let path = format!("/validate/{}", scene.path_tokens().await[1]);
    let request = http::Request::post(path);
    fetch(&scene.stranger().await, request, &review.to_string())
        .await
        .unwrap();
    let elsewhere = ["decision='allowed'", "namespace=''", "resource=''"];
    assert_eq!(operator.series(DECISIONS, &elsewhere).await, [1.0]);
    assert_lacks(operator.get("/metrics").await, "made-up");
}

/// The dry run that the scene begins with would take the quota's turn, if it had an Event.
#[tokio::test]
async fn a_flood_of_denials_raises_one_event_on_the_quota() {
    let (scene, _operator) = Scene::enforcing("flooded", FIVE).await;
    for number in 0..10 {
        let refusal = scene.create(&format!("db{number}"), "{instances: 6}").await;
        assert_contains(refusal.unwrap_err(), "exceeded quota");
    }
    let note = "Denied databases db0: exceeded quota: q, requested: x.test/instances=6, \
        used: x.test/instances=0, limited: x.test/instances=5";
    scene.tenant.is_told("QuotaDenied", note).await;

    let events = scene.tenant.list("events").await;
    let [event] = &events[..] else {
        panic!("not one Event: {events:?}")
    };
    let quota = scene.tenant.get("resourcequotas", "q").await;
    assert_eq!(event["involvedObject"]["uid"], quota["metadata"]["uid"]);
    assert_eq!(event["type"], "Warning");
}

#[tokio::test]
async fn a_value_that_cannot_be_told_is_quoted_to_the_writer_alone() {
    let (scene, _operator) =
        Scene::enforcing("untold", "x.test/instances: 5, x.test/disk: 1").await;
    scene
        .rule("disk", "Deny", "sum", "object.spec.?disk.orValue(0)")
        .await;
    let refusal = scene.create("db", "{instances: 1, disk: private}").await;
    assert_contains(refusal.unwrap_err(), "private");
    let rule = "the QuotaRule untold-disk cannot tell";
    scene.tenant.is_told("QuotaDenied", rule).await;
    assert_lacks(scene.tenant.events("QuotaDenied").await.concat(), "private");
}
