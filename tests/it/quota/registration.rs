//! What stays in the webhook's configuration, and which replicas may answer under it.

use super::webhook::{FIVE, Scene};
use crate::support::*;

fn namespaces(webhook: &Value) -> &Value {
    &webhook["namespaceSelector"]["matchExpressions"][0]["values"]
}

/// Has the leader write the configuration anew, and returns the webhook as it is then.
async fn rewritten(scene: &Scene<'_>) -> Value {
    scene.edit_rule("spec: {where: 'true'}").await.unwrap();
    scene.rule_has("Enforced", "Enforced").await;
    scene.webhook().await
}

#[tokio::test]
async fn a_namespace_whose_quotas_are_forbidden_stays_covered_through_a_restart() {
    let scene = Scene::new("forbidden", FIVE).await;
    // With exact names, each namespace can have a watch of its own.
    let set = "{namespaces: {include: [forbidden-tenant, forbidden-other]}, quota: {}}";
    scene.home.declare("followsets", "forbidden", set).await;
    scene.home.within("forbidden-other").await.limit(FIVE).await;
    let first = scene.enforcing_with("").await;
    scene.stop(first);

    let proxy = Proxy::shared().await;
    for path in ["/v1/resourcequotas", "forbidden-tenant/resourcequotas"] {
        proxy.fail(path, Fault::Status(403), usize::MAX);
    }
    let _second = scene.replica(proxy.endpoint(), "").await;
    scene.home.set_is("forbidden", "Forbidden").await;
    let expected = json!(["forbidden-other", "forbidden-tenant"]);
    assert_eq!(*namespaces(&rewritten(&scene).await), expected);
    scene
        .comes_to_answer("{instances: 6}", "cannot check quota")
        .await;

    // Knowledge still takes it out.
    scene.tenant.delete("resourcequotas", "q").await;
    proxy.heal();
    eventually("it is out", async || {
        equal(
            namespaces(&scene.webhook().await),
            &json!(["forbidden-other"]),
        )
    })
    .await;
}

/// The scene once the quotas of a running operator meet a fault, and its set has this reason.
async fn with_lost_quotas(
    name: &str,
    code: u16,
    reason: &str,
) -> (Scene<'static>, Proxy, Operator) {
    let scene = Scene::new(name, FIVE).await;
    let proxy = Proxy::shared().await;
    let operator = scene.replica(proxy.endpoint(), "").await;
    scene.enforce_instances().await;
    proxy.fail("resourcequotas", Fault::Status(code), usize::MAX);
    proxy.strike_only("resourcequotas", Blow::Cut);
    scene.home.set_is(name, reason).await;
    (scene, proxy, operator)
}

/// Has the configuration written again from nothing, and waits until that covers the tenant.
async fn assert_covered_anew(scene: &Scene<'_>) {
    scene.let_everything_through().await;
    scene.edit_rule("spec: {where: 'true'}").await.unwrap();
    scene
        .comes_to_answer("{instances: 6}", "cannot check quota")
        .await;
}

#[tokio::test]
async fn a_namespace_whose_quotas_become_forbidden_stays_covered() {
    let (scene, _proxy, _operator) = with_lost_quotas("revoked", 403, "Forbidden").await;
    assert_covered_anew(&scene).await;
}

#[tokio::test]
async fn a_namespace_whose_quotas_become_stale_stays_covered() {
    let (scene, _proxy, _operator) = with_lost_quotas("stale", 500, "Stale").await;
    assert_covered_anew(&scene).await;
}

#[tokio::test]
async fn a_write_waits_for_a_new_replica_to_list_the_namespaces() {
    let (scene, _leader) = Scene::enforcing("newcomer", FIVE).await;
    let slow = Proxy::shared().await;
    slow.fail("GET /api/v1/namespaces?", Fault::Held, usize::MAX);
    let _newcomer = scene.replica(slow.endpoint(), "").await;
    scene.service.backends.lock().remove(0);
    // The API server may still have a connection to the leader, and opens more for these.
    let create = async |number| scene.create(&format!("db{number}"), "{instances: 1}").await;
    let list = async {
        tokio::time::sleep(seconds(1)).await;
        slow.heal();
    };
    let (outcomes, ()) = tokio::join!(futures::future::join_all((0..5).map(create)), list);
    assert!(outcomes.iter().all(Result::is_ok), "{outcomes:?}");
}

#[tokio::test]
async fn a_replica_that_has_not_seen_an_edit_admits_nothing_once_that_is_enforced() {
    let scene = Scene::new("lagging", FIVE).await;
    let leader = scene
        .replica(scene.plane.endpoint(), "--leader-elect")
        .await;
    leader
        .shows("leader_election_master_status", &[], &[1.0])
        .await;
    // Only the standby is called.
    scene.service.backends.lock().clear();
    let late = Proxy::shared().await;
    let _standby = scene.replica(late.endpoint(), "--leader-elect").await;
    scene.enforce_instances().await;

    late.delay("quotarules", MINUTE);
    let doubled = "spec: {sum: object.spec.instances * 2}";
    scene.edit_rule(doubled).await.unwrap();
    scene.rule_has("Enforced", "Enforced").await;
    scene
        .comes_to_answer("{instances: 3}", "the latest QuotaRules")
        .await;
}

/// The path of the webhook's URL, without its token.
async fn route(scene: &Scene<'_>) -> String {
    let webhook = scene.webhook().await;
    let url: http::Uri = webhook["clientConfig"]["url"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    url.path().rsplit_once('/').unwrap().0.into()
}

/// Writes the status that a leader of the first release gives to a rule's first generation.
async fn mark_enforced_as_the_first_release(scene: &Scene<'_>) {
    let enforced = "{type: Enforced, status: 'True', reason: Enforced, message: '', \
        lastTransitionTime: '2026-01-01T00:00:00Z'}";
    let patch = format!("status: {{observedGeneration: 1, conditions: [{enforced}]}}");
    let status = format!("{}/status", scene.rule_name());
    scene.home.merge(RULES, &status, patch).await;
}

#[tokio::test]
async fn a_replica_gives_no_answer_while_only_its_leader_can_compile_a_rule() {
    let scene = Scene::new("outvoted", "x.test/instances: 5, x.test/zones: 1").await;
    scene.declare_instances("sum: object.spec.").await;
    let proxy = Proxy::shared().await;
    // It stands for a standby, which writes no status.
    proxy.fail("outvoted-instances/status", Fault::Status(500), usize::MAX);
    let _operator = scene.replica(proxy.endpoint(), "").await;
    scene
        .rule("zones", "Deny", "sum", "object.spec.zones")
        .await;
    mark_enforced_as_the_first_release(&scene).await;
    scene
        .comes_to_answer("{zones: 1}", "does not compile here")
        .await;
    proxy.heal();
    scene.comes_to_answer("{zones: 1}", "created").await;
}

#[tokio::test]
async fn the_first_releases_route_is_registered_only_for_rules_that_it_enforced() {
    let scene = Scene::new("inherited", FIVE).await;
    scene.declare_instances("").await;
    mark_enforced_as_the_first_release(&scene).await;

    let _operator = scene.replica(scene.plane.endpoint(), "").await;
    scene.comes_to_refuse("{instances: 6}").await;
    assert_eq!(route(&scene).await, "/validate");
    rewritten(&scene).await;
    let route = route(&scene).await;
    assert!(route.starts_with("/rules/"), "{route}");
}

/// Makes a write fail, and returns the path that the API server then shows to the writer.
async fn quoted_path(scene: &Scene<'_>) -> String {
    let refusal = scene.create("db", "{instances: 1}").await.unwrap_err();
    let (_, rest) = refusal
        .split_once(&format!(":{}", scene.service.port))
        .unwrap();
    rest.split_once('?').unwrap().0.into()
}

async fn comes_to_be_retired(scene: &Scene<'_>, path: &str) {
    let began = tokio::time::Instant::now();
    scene.comes_to_refuse("{instances: 6}").await;
    let stranger = scene.stranger().await;
    let answer = async || {
        let answer = fetch(&stranger, http::Request::post(path), "{}").await;
        answer.map(|(code, _)| code)
    };
    eventually("the path is not found", async || {
        // No honest write fails meanwhile.
        let refusal = scene.create("large", "{instances: 6}").await;
        assert_contains(refusal.unwrap_err(), "exceeded quota");
        equal(answer().await.unwrap(), 404)
    })
    .await;
    eprintln!(
        "measured: a quoted token was retired after {:?}",
        began.elapsed()
    );
}

#[tokio::test]
async fn a_token_that_was_quoted_during_an_outage_is_retired() {
    let (scene, first) = Scene::enforcing("quoted", FIVE).await;
    scene.stop(first);
    let path = quoted_path(&scene).await;
    let _second = scene.replica(scene.plane.endpoint(), "").await;
    comes_to_be_retired(&scene, &path).await;
}

#[tokio::test]
async fn a_token_that_was_quoted_after_a_timeout_is_retired() {
    let (scene, mut operator) = Scene::enforcing("timed-out", FIVE).await;
    // A start retires tokens too, which must not be what this test sees.
    let at_start = scene.path_tokens().await.remove(1);
    eventually("the token of the start is retired", async || {
        !scene.path_tokens().await.contains(&at_start)
    })
    .await;
    operator.process.signal("STOP").unwrap();
    let path = quoted_path(&scene).await;
    operator.process.signal("CONT").unwrap();
    comes_to_be_retired(&scene, &path).await;
}
