//! What is in force after an edit of a QuotaRule, and what its optional fields do.

use super::webhook::{FIVE, Scene};
use crate::support::*;

const BROKEN: &str = "spec: {sum: object.spec.n.tims(2)}";

#[tokio::test]
async fn a_rule_that_does_not_compile_is_refused_when_it_is_applied() {
    let (scene, _operator) = Scene::enforcing("unapplied", FIVE).await;
    for (sum, cause) in [
        ("object.spec.", "line 1"),
        ("object.spec.n.tims(2)", "tims"),
        ("size(object.spec.n, 2)", "size"),
    ] {
        let edit = format!("spec: {{sum: '{sum}'}}");
        let refusal = scene.edit_rule(&edit).await.unwrap_err();
        assert_contains(&refusal, "the rule does not compile: sum: ");
        assert_contains(&refusal, cause);
    }
}

#[tokio::test]
async fn a_broken_edit_leaves_the_limit_in_force() {
    let (scene, _operator) = Scene::enforcing("misedited", FIVE).await;
    eventually("the edit passes unchecked", async || {
        scene.let_everything_through().await;
        scene.edit_rule(BROKEN).await
    })
    .await;
    scene.rule_has("Ready", "Invalid").await;
    scene.rule_has("Enforced", "Enforced").await;
    scene.comes_to_refuse("{instances: 6}").await;
}

#[tokio::test]
async fn the_last_good_spec_outlasts_a_restart() {
    let (scene, first) = Scene::enforcing("restarted", FIVE).await;
    scene.stop(first);
    scene.edit_rule(BROKEN).await.unwrap();

    let second = scene.replica(scene.plane.endpoint(), "").await;
    let status = scene.rule_has("Enforced", "Enforced").await;
    assert_eq!(status["active"]["sum"], "object.spec.instances");
    assert_contains(message_of(&status, "Ready"), "stays in force");
    assert_contains(message_of(&status, "Enforced"), "status.active");
    scene.comes_to_refuse("{instances: 6}").await;
    second
        .shows("watchkeeper_quota_rule_valid", &[], &[0.0])
        .await;
    second
        .shows("watchkeeper_quota_rule_active", &[], &[1.0])
        .await;
}

#[tokio::test]
async fn a_field_that_an_edit_removes_leaves_the_recorded_spec_too() {
    let (scene, _operator) = Scene::enforcing("trimmed", FIVE).await;
    scene.edit_rule("spec: {sum: null}").await.unwrap();
    let status = scene.rule_has("Ready", "Synced").await;
    let expected =
        json!({"key": "x.test/instances", "resource": scene.resource, "enforcement": "Deny"});
    assert_eq!(status["active"], expected);
}

#[tokio::test]
async fn a_recorded_spec_that_is_not_valid_is_not_put_in_force() {
    let scene = Scene::new("misrecorded", FIVE).await;
    scene.declare_instances("sum: object.spec.").await;
    let status = format!("{}/status", scene.rule_name());
    let record = async |fields: &str| {
        let patch = format!("status: {{active: {{key: x.test/instances, {fields}}}}}");
        scene.home.patch(RULES, &status, patch).await
    };
    assert_contains(record("resource: secrets").await.unwrap_err(), "Secrets");
    record("resource: pods, enforcement: Deny, sum: other.size")
        .await
        .unwrap();

    let operator = scene.replica(scene.plane.endpoint(), "").await;
    scene.rule_has("Enforced", "Invalid").await;
    operator
        .shows("watchkeeper_quota_rule_active", &[], &[0.0])
        .await;
}

#[tokio::test]
async fn a_rule_that_never_compiled_enforces_nothing() {
    let scene = Scene::new("stillborn", FIVE).await;
    scene.declare_instances("sum: object.spec.").await;
    let operator = scene.replica(scene.plane.endpoint(), "").await;
    let status = scene.rule_has("Enforced", "Invalid").await;
    assert!(status["active"].is_null());
    let labels = ["rule='stillborn-instances'"];
    operator
        .shows("watchkeeper_quota_rule_active", &labels, &[0.0])
        .await;
    // Another rule shows that the webhook is called.
    scene
        .tenant
        .limit("x.test/instances: 5, x.test/zones: 1")
        .await;
    scene
        .rule("zones", "Deny", "sum", "object.spec.zones")
        .await;
    scene.comes_to_refuse("{zones: 2}").await;
    scene
        .create("db", "{instances: 6, zones: 1}")
        .await
        .unwrap();
}

#[tokio::test]
async fn a_rule_that_can_hold_no_limit_is_not_called_enforced() {
    let (scene, _operator) = Scene::enforcing("toothless", FIVE).await;
    for (resource, reason) in [("nodes", "Invalid"), ("typos.toothless.test", "NotFound")] {
        let edit = format!("spec: {{resource: {resource}}}");
        scene.edit_rule(&edit).await.unwrap();
        scene.rule_has("Enforced", reason).await;
    }
    scene.home.delete(SETS, "toothless").await;
    scene.rule_has("Enforced", "NoQuotaFollowed").await;
}

#[tokio::test]
async fn deny_can_fail_open() {
    let scene = Scene::new("open", FIVE).await;
    let operator = scene.enforcing_with("failurePolicy: Ignore").await;
    scene.stop(operator);
    scene.create("db", "{instances: 6}").await.unwrap();
}

#[tokio::test]
async fn warn_can_fail_closed() {
    let scene = Scene::new("closed", FIVE).await;
    let operator = scene
        .enforcing_with("enforcement: Warn, failurePolicy: Fail")
        .await;
    scene.stop(operator);
    let refusal = scene.create("db", "{instances: 1}").await;
    assert_contains(refusal.unwrap_err(), "failed calling webhook");
}

/// The scene as the ServiceAccount of the tenant's namespace meets it.
async fn as_account(scene: &Scene<'_>) -> Admin {
    let right = format!("create,get:{}", scene.resource);
    scene.tenant.grant(false, &[&right]).await;
    let token = scene.tenant.token(scene.plane, &[]).await;
    let cluster = watchkeeper::cluster::Cluster::connect(scene.plane.endpoint().token(&token));
    let account = Admin {
        cluster: cluster.await.unwrap(),
        namespace: scene.tenant.namespace.clone(),
    };
    eventually("it has its rights", async || {
        let name = &account.namespace;
        let action = format!("create {} -n {name}", scene.resource);
        account_may(scene.plane, &format!("{name}:{name}"), &action).await
    })
    .await;
    account
}

#[tokio::test]
async fn an_exempt_user_passes_the_limit_and_is_counted() {
    let scene = Scene::new("exempt", FIVE).await;
    let account = as_account(&scene).await;
    let _operator = scene
        .enforcing_with("exempt: {users: ['system:serviceaccount:exempt-tenant:exempt-tenant']}")
        .await;
    let large = account.create(&scene.resource, "large", "spec: {instances: 7}");
    large.await.unwrap();
    let refusal = scene.create("small", "{instances: 1}").await;
    assert_contains(refusal.unwrap_err(), "used: x.test/instances=7");
}

#[tokio::test]
async fn an_outage_stops_all_but_the_exempt() {
    let scene = Scene::new("spared", FIVE).await;
    let account = as_account(&scene).await;
    let operator = scene
        .enforcing_with(r#"exempt: {users: ['o"d\d'], groups: ['system:serviceaccounts']}"#)
        .await;
    scene.stop(operator);
    let spared = account.create(&scene.resource, "spared", "spec: {instances: 7}");
    spared.await.unwrap();
    let refusal = scene.create("other", "{instances: 1}").await;
    assert_contains(refusal.unwrap_err(), "failed calling webhook");
}
