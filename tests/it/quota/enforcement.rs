//! QuotaRules through the webhook.

use futures::future::join_all;
use http::StatusCode;
use tokio::time::Instant;

use super::webhook::{FIVE, Scene};
use crate::support::*;

/// Sends a hundred creates at once, and returns how many were admitted.
async fn wave(scene: &Scene<'_>, prefix: &str) -> usize {
    let message = "exceeded quota: q, requested: x.test/instances=1, \
        used: x.test/instances=10, limited: x.test/instances=10";
    let create = async |number| {
        scene
            .create(&format!("{prefix}{number}"), "{instances: 1}")
            .await
    };
    let mut admitted = 0;
    for result in join_all((0..100).map(create)).await {
        match result {
            Ok(_) => admitted += 1,
            Err(refusal) => assert!(
                refusal.starts_with("403") && refusal.ends_with(message),
                "{refusal}"
            ),
        }
    }
    admitted
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_hundred_parallel_creates_through_two_replicas_admit_exactly_ten() {
    let scene = Scene::new("exact", "x.test/instances: 10").await;
    let late = Proxy::shared().await;
    let prompt = Proxy::shared().await;
    // The leader settles reservations, and has to see the objects for that.
    let leader = scene.replica(prompt.endpoint(), "--leader-elect").await;
    leader
        .shows("leader_election_master_status", &[], &[1.0])
        .await;
    let _standby = scene.replica(late.endpoint(), "--leader-elect").await;
    scene.enforce_instances().await;
    // Hundreds of TLS handshakes at once, in a debug build, would outlast the webhook's timeout.
    for width in (10..=100).step_by(10) {
        join_all((0..width).map(|_| scene.create("warm-up", "{}"))).await;
    }
    late.delay("databases", seconds(20));

    assert_eq!(wave(&scene, "a").await, 10);
    scene.reservations_settle().await;
    // The second wave meets no reservations, and one replica that has not seen the objects.
    assert_eq!(wave(&scene, "b").await, 0);
    scene.reservations_settle().await;

    for proxy in [&late, &prompt] {
        assert!(proxy.count(&["GET", "reservations-exact-tenant"]) > 0);
    }
    assert_eq!(scene.tenant.list(&scene.resource).await.len(), 10);
    scene.tenant.comes_to_use("x.test/instances", "10").await;
    // Only the leader writes quotas, and no webhook does.
    assert!(prompt.count(&["PUT", "resourcequotas"]) > 0);
    assert_eq!(late.count(&["PUT", "resourcequotas"]), 0);
}

#[tokio::test]
async fn the_webhook_is_called_only_where_it_has_something_to_enforce() {
    let scene = Scene::new("scoped", FIVE).await;
    let home = &scene.home;
    let _operator = scene.replica(scene.plane.endpoint(), "").await;
    home.within("scoped-free")
        .await
        .limit("x.test/other: 1")
        .await;
    let reported = "{key: x.test/instances, resource: podtemplates}";
    home.declare("quotarules", "scoped-report", reported).await;
    let system = home.within("kube-system").await;
    system.limit("x.test/instances: 1").await;
    home.follow_quotas("scoped-system", "kube-system", "{}")
        .await;
    system.comes_to_use("x.test/instances", "0").await;
    scene
        .rule(
            "zones",
            "Warn",
            "distinct",
            "object.spec.?zones.orValue([])",
        )
        .await;
    scene.enforce_instances().await;

    let configuration = home
        .get("validatingwebhookconfigurations", "watchkeeper.scoped")
        .await;
    let [hook, of_rules] = items(&configuration["webhooks"]) else {
        panic!("not two webhooks: {configuration}")
    };
    assert_eq!(of_rules["rules"][0]["resources"], json!(["quotarules"]));
    let resources = items(&hook["rules"]).iter().map(|rule| &rule["resources"]);
    assert_eq!(
        json!(Vec::from_iter(resources)),
        json!([["databases"], ["databases/scale"]])
    );
    let namespaces = &hook["namespaceSelector"]["matchExpressions"][0]["values"];
    assert_eq!(*namespaces, json!(["scoped-tenant"]));
}

#[tokio::test]
async fn a_rule_that_warns_lets_the_object_in() {
    let (scene, _operator) =
        Scene::enforcing("warned", "x.test/instances: 5, x.test/zones: 1").await;
    scene
        .rule(
            "zones",
            "Warn",
            "distinct",
            "object.spec.?zones.orValue([])",
        )
        .await;
    let warning = "Warning: exceeded quota: q, requested: x.test/zones=2";
    let output = scene
        .comes_to_answer("{instances: 5, zones: [a, b]}", warning)
        .await;
    assert_contains(output, "created");
}

#[tokio::test]
async fn an_object_that_cannot_be_counted_is_denied() {
    let (scene, _operator) =
        Scene::enforcing("uncountable", "x.test/instances: 5, x.test/disk: 1").await;
    scene
        .rule("disk", "Deny", "sum", "object.spec.?disk.orValue(0)")
        .await;
    for (spec, cause) in [
        ("{}", "No such key: instances"),
        ("{instances: 0, disk: -1}", "-1 is negative"),
    ] {
        assert_contains(scene.create("bad", spec).await.unwrap_err(), cause);
    }
}

#[tokio::test]
async fn a_delete_frees_its_room_before_the_reservation_would_expire() {
    let (scene, operator) = Scene::enforcing("freed", FIVE).await;
    // Admission also works before the first list, but nobody would see the delete.
    let resource = format!("'{}'", scene.resource);
    scene.tenant.comes_to_use("x.test/instances", "0").await;
    operator
        .shows("watchkeeper_cache_synced", &[&resource], &[1.0])
        .await;
    // This dry run must not take any of the room.
    scene.comes_to_answer("{instances: 5}", "created").await;
    scene.create("brief", "{instances: 5}").await.unwrap();
    scene.tenant.delete(&scene.resource, "brief").await;
    within(seconds(20), "its room is free again", async || {
        scene.create("db", "{instances: 4}").await
    })
    .await;
}

#[tokio::test]
async fn scaling_up_is_charged_the_difference() {
    let (scene, _operator) = Scene::enforcing("scaled", FIVE).await;
    scene.create("db", "{instances: 4}").await.unwrap();
    let refusal = scene.change("db/scale", "spec: {replicas: 6}").await;
    assert_contains(refusal.unwrap_err(), "requested: x.test/instances=2");
    scene
        .change("db/scale", "spec: {replicas: 5}")
        .await
        .unwrap();
}

#[tokio::test]
async fn usage_in_a_status_is_counted_but_never_denied() {
    let (scene, _operator) =
        Scene::enforcing("by-status", "x.test/instances: 5, x.test/bytes: 1").await;
    let rule = json!({"key": "x.test/bytes", "resource": scene.resource, "sum": "object.status.bytes", "enforcement": "Deny"});
    let home = &scene.home;
    home.declare("quotarules", "by-status-bytes", rule).await;
    home.condition(RULES, "by-status-bytes", "Enforced", "ReadsStatus")
        .await;
    scene.create("db", "{instances: 1}").await.unwrap();
    scene
        .change("db/status", "status: {bytes: 99}")
        .await
        .unwrap();
    scene.tenant.comes_to_use("x.test/bytes", "99").await;
    scene.change("db", "spec: {note: unrelated}").await.unwrap();
}

#[tokio::test]
async fn a_limit_of_two_unfinished_pods_admits_two() {
    let scene = Scene::new("unfinished", "x.test/instances: 0").await;
    let tenant = &scene.tenant;
    let _operator = scene.replica(scene.plane.endpoint(), "").await;
    let unfinished = "!(object.status.phase in ['Succeeded', 'Failed'])";
    scene
        .declare_instances(&format!("resource: pods, sum: '1', where: {unfinished:?}"))
        .await;
    let status = scene.rule_has("Enforced", "Enforced").await;
    assert_contains(message_of(&status, "Enforced"), "where reads the status");
    let dry_run = words("run dry --image=i -n unfinished-tenant --dry-run=server");
    eventually("the API server calls the webhook", async || {
        let ran = run("kubectl", scene.plane.kubeconfig(), &dry_run).await;
        containing(ran.err, "exceeded quota")
    })
    .await;
    tenant.limit("x.test/instances: 2").await;
    eventually("there is room", async || {
        tenant.create("pods", "a", POD).await
    })
    .await;

    tenant.create("pods", "b", POD).await.unwrap();
    for name in ["c", "d", "e", "f"] {
        assert_contains(
            tenant.create("pods", name, POD).await.unwrap_err(),
            "exceeded quota",
        );
    }
    tenant
        .merge("pods", "a/status", "status: {phase: Succeeded}")
        .await;
    eventually("a finished pod makes room", async || {
        tenant.create("pods", "c", POD).await
    })
    .await;
}

#[tokio::test]
async fn a_rule_that_waits_for_a_status_is_not_called_enforced() {
    let (scene, _operator) = Scene::enforcing("waiting-rule", FIVE).await;
    let running = r#"spec: {where: "object.?status.?phase.orValue('') == 'Running'"}"#;
    scene.edit_rule(running).await.unwrap();
    scene.rule_has("Enforced", "ReadsStatus").await;
}

#[tokio::test]
async fn above_its_limit_an_object_is_denied_only_growth() {
    let (scene, _operator) = Scene::enforcing("lowered", FIVE).await;
    scene.create("db", "{instances: 5}").await.unwrap();
    scene.tenant.limit("x.test/instances: 1").await;
    scene
        .comes_to_answer("{instances: 1}", "limited: x.test/instances=1")
        .await;

    let unrelated = "{metadata: {finalizers: [x.test/hold]}, spec: {note: unrelated}}";
    scene.change("db", unrelated).await.unwrap();
    scene.change("db", "spec: {instances: 3}").await.unwrap();
    let refusal = scene.change("db", "spec: {instances: 4}").await;
    assert_contains(refusal.unwrap_err(), "exceeded quota");
}

#[tokio::test]
async fn a_guessed_path_is_not_found() {
    let (scene, _operator) = Scene::enforcing("guessed", FIVE).await;
    let request = http::Request::post("/validate/guess");
    let (code, _) = fetch(&scene.stranger().await, request, "{}").await.unwrap();
    assert_eq!(code, StatusCode::NOT_FOUND);
}

#[tokio::test]
async fn the_path_of_the_webhook_is_never_logged() {
    let scene = Scene::new("traced", FIVE).await;
    let operator = scene
        .replica(scene.plane.endpoint(), "--log-level=trace")
        .await;
    scene.enforce_instances().await;
    scene.create("db", "{instances: 1}").await.unwrap();
    let request = http::Request::post("/validate/guess");
    fetch(&scene.stranger().await, request, "{}").await.unwrap();
    for token in scene.path_tokens().await {
        assert_lacks(operator.process.log(), &token);
    }
}

#[tokio::test]
async fn an_outage_fails_closed() {
    let (scene, operator) = Scene::enforcing("outage", FIVE).await;
    drop(operator);
    scene.service.backends.lock().clear();
    let refusal = scene.create("during-outage", "{instances: 0}").await;
    assert_contains(refusal.unwrap_err(), "failed calling webhook");
}

#[tokio::test]
async fn an_outage_holds_up_no_delete() {
    let (scene, operator) = Scene::enforcing("unheld", FIVE).await;
    scene.create("db", "{instances: 1}").await.unwrap();
    scene
        .change("db", "metadata: {finalizers: [x.test/hold]}")
        .await
        .unwrap();
    drop(operator);
    scene.service.backends.lock().clear();
    scene.tenant.delete(&scene.resource, "db").await;
    scene
        .change("db", "metadata: {finalizers: null}")
        .await
        .unwrap();
    assert!(scene.tenant.list(&scene.resource).await.is_empty());
}

#[tokio::test]
async fn a_reservation_whose_object_never_comes_lasts_its_time_through_a_crash() {
    let (scene, first) = Scene::enforcing("crash", "x.test/instances: 2").await;
    scene.create("twin", "{instances: 1}").await.unwrap();
    let refusal = scene.create("twin", "{instances: 1}").await.unwrap_err();
    assert!(refusal.starts_with("409"), "{refusal}");
    let reserved = Instant::now();
    drop(first);
    scene.service.backends.lock().clear();

    let _second = scene.replica(scene.plane.endpoint(), "").await;
    scene
        .comes_to_answer("{instances: 1}", "used: x.test/instances=2")
        .await;
    eventually("it is released", async || {
        scene.create("other", "{instances: 1}").await
    })
    .await;
    let held = reserved.elapsed();
    eprintln!("measured: a reservation whose object never came was released after {held:?}");
    assert!(held > seconds(34));
}

#[tokio::test]
async fn with_a_client_ca_the_right_path_is_not_enough() {
    let scene = Scene::new("client-ca", "").await;
    let directory = scene.plane.directory();
    let flag = format!("--webhook-client-ca={}/tls.crt", directory.display());
    let _operator = scene.replica(scene.plane.endpoint(), &flag).await;
    let path = format!("/validate/{}", scene.path_tokens().await[1]);
    let refused = fetch(&scene.stranger().await, http::Request::post(&path), "{}").await;
    assert!(refused.is_err(), "{refused:?}");

    let key = std::fs::read(directory.join("tls.key")).unwrap();
    let known = loopback(scene.service.port)
        .client_certificate(certificate_of(scene.plane), key)
        .certificate_authority(api::secret_part(&scene.home, "ca.crt").await);
    let client = api::connect(known).await;
    let (code, body) = fetch(&client, http::Request::post(&path), "{}")
        .await
        .unwrap();
    assert_eq!(code, StatusCode::BAD_REQUEST);
    assert_eq!(body, b"not an AdmissionReview");
}
