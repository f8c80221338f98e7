//! Namespaces that join a SharedQuota, leave it, or cannot be counted.

use super::scene::*;
use crate::support::*;

#[tokio::test]
async fn a_new_namespace_is_covered_from_its_first_pod_while_the_cache_lags() {
    let team = Team::new("newcomer").await;
    let first = team.member("first").await;
    let late = Proxy::shared().await;
    let _operator = team.replica_through(late.endpoint(), "").await;
    team.limit("hard: {cpu: 3}").await;
    comes_to_limit_cpu(&first).await;
    late.delay("namespaces", seconds(20));

    first.put("pods", "p", pod_of("1")).await;
    let new = team.member("new").await;
    let refusal = new.create("pods", "p", pod_of("3")).await.unwrap_err();
    assert_contains(refusal, "requested: cpu=3, used: cpu=1,");
    new.put("pods", "p", pod_of("1")).await;
    new.put("pods", "q", pod_of("1")).await;
    // By now the first of these is settled, and only the count has it.
    let refusal = first.create("pods", "q", pod_of("1")).await.unwrap_err();
    assert_contains(refusal, "used: cpu=3,");
}

#[tokio::test]
async fn a_namespace_that_has_been_counted_once_stays_counted_while_the_cache_lags() {
    let team = Team::new("recounted").await;
    let first = team.member("first").await;
    let large = team.home.within("recounted-large").await;
    large.put("pods", "p", pod_of("8")).await;
    let late = Proxy::shared().await;
    let _operator = team.replica_through(late.endpoint(), "").await;
    team.limit("hard: {cpu: 10}").await;
    comes_to_limit_cpu(&first).await;
    late.delay("namespaces", seconds(20));

    team.member("large").await;
    comes_to_refuse(&large, "pods", &pod_of("3"), "used: cpu=8,").await;
    large.put("pods", "q", pod_of("1")).await;
    assert_contains(
        first.create("pods", "p", pod_of("9")).await.unwrap_err(),
        "used: cpu=9,",
    );
}

#[tokio::test]
async fn a_namespace_that_joins_over_the_limit_blocks_growth_until_it_leaves() {
    let team = Team::new("joining").await;
    let member = team.member("a").await;
    let large = team.home.within("joining-large").await;
    let _operator = team.replica("").await;
    team.limit("hard: {cpu: 2}").await;
    comes_to_limit_cpu(&member).await;
    large.put("pods", "p", pod_of("5")).await;

    team.member("large").await;
    for namespace in [&member, &large] {
        comes_to_refuse(
            namespace,
            "pods",
            &pod_of("1"),
            "used: cpu=5, limited: cpu=2",
        )
        .await;
    }
    team.comes_to_use("cpu", "5").await;
    assert_eq!(large.list("pods").await.len(), 1);

    let unlabelled = "metadata: {labels: {team: null}}";
    team.home
        .merge("namespaces", "joining-large", unlabelled)
        .await;
    team.comes_to_use("cpu", "0").await;
    member.put("pods", "p", pod_of("2")).await;
    large.put("pods", "q", pod_of("5")).await;
}

#[tokio::test]
async fn globs_cover_a_new_namespace_with_no_change_of_the_configuration() {
    let team = Team::new("globbed").await;
    let operator = team.replica("").await;
    let namespaces = "{include: ['globbed-?-*'], exclude: ['*-free']}";
    team.limit(&format!("namespaces: {namespaces}, hard: {{pods: 0}}"))
        .await;
    let first = team.home.within("globbed-1-a").await;
    comes_to_refuse(&first, "pods", POD, "exceeded quota").await;

    let second = team.home.within("globbed-2-b").await;
    assert_contains(
        second.create("pods", "p", POD).await.unwrap_err(),
        "exceeded quota",
    );
    // With no replica to answer, a call would fail.
    drop(operator);
    for name in ["globbed-3-free", "globbed-33-c"] {
        team.home.within(name).await.put("pods", "p", POD).await;
    }
}

#[tokio::test]
async fn a_namespace_that_no_follow_set_covers_makes_the_total_unknown() {
    let team = Team::new("uncovered").await;
    let member = team.member("a").await;
    let operator = team.replica("").await;
    team.limit("hard: {pods: 9}").await;
    let stray = team.labelled("stray-of-uncovered");
    operator
        .loses("watchkeeper_shared_quota_used", &[], stray)
        .await;

    let cause = "no FollowSet with quota covers pods in the namespace stray-of-uncovered";
    let status = team.has("Ready", "UsageUnknown").await;
    assert_contains(message_of(&status, "Ready"), cause);
    assert_eq!(status["used"], json!({}));
    assert_eq!(status["namespaces"][0]["namespace"], "stray-of-uncovered");
    comes_to_refuse(&member, "pods", POD, cause).await;

    team.home
        .follow_quotas("uncovered-stray", "stray-of-uncovered", "{}")
        .await;
    team.has("Ready", "Synced").await;
    member.put("pods", "p", POD).await;
}

#[tokio::test]
async fn a_key_that_cannot_be_read_refuses_only_its_own_increases() {
    let team = Team::new("unreadable").await;
    let member = team.member("a").await;
    let rights = [
        "*:*.watchkeeper.dev",
        "*:*.admissionregistration.k8s.io",
        "*:secrets",
        "*:configmaps",
        "get,list,watch:namespaces",
        "get,list,watch:resourcequotas",
        "get,list,watch:pods",
    ];
    team.home.grant(true, &rights).await;
    let token = team.home.token(team.plane, &[]).await;
    let _operator = team
        .replica_through(team.plane.endpoint().token(&token), "")
        .await;
    team.limit("hard: {pods: 9, services: 9}").await;

    let status = team.has("Ready", "UsageUnknown").await;
    assert_contains(
        message_of(&status, "Ready"),
        "in the namespace unreadable-a",
    );
    let service = "spec: {ports: [port: 80]}";
    comes_to_refuse(
        &member,
        "services",
        service,
        "cannot check quota unreadable",
    )
    .await;
    member.put("pods", "p", POD).await;
    team.home
        .comes_to_have(SHARED, "unreadable", "/status/used", json!({"pods": "1"}))
        .await;
}

#[tokio::test]
async fn the_operators_namespace_and_kube_system_count_and_are_never_blocked() {
    let plane = own(None).await;
    let team = Team::on(&plane, "spared").await;
    let _operator = team.replica("").await;
    team.home.follow_quotas("system", "kube-system", "{}").await;
    team.limit("hard: {pods: 0}").await;
    comes_to_refuse(&team.member("a").await, "pods", POD, "exceeded quota").await;
    for name in ["spared", "kube-system"] {
        team.labelled(name).await.put("pods", "p", POD).await;
    }
    team.comes_to_use("pods", "2").await;
}
