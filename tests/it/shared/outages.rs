//! SharedQuotas while a replica dies, all are down, or the CRD or the right to it is missing.

use futures::future::join_all;

use super::scene::*;
use crate::support::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_kill_amid_racing_creates_passes_no_limit_and_what_it_leaves_expires() {
    const LIMIT: usize = 40;
    let team = Team::new("killed").await;
    let members = join_all((0..4).map(|number| team.member(number))).await;
    let mut doomed = team.replica("--leader-elect").await;
    let _survivor = team.replica("--leader-elect").await;
    team.limit(&format!("hard: {{cpu: {LIMIT}}}")).await;
    comes_to_limit_cpu(&members[0]).await;

    let flow = async {
        for round in 0..6 {
            for refusal in wave(&members, &format!("r{round}-"), 4).await {
                assert!(!refusal.starts_with("409"), "{refusal}");
            }
        }
    };
    let kill = async {
        eventually("some are in", async || count_pods(&members).await >= 8).await;
        doomed.process.signal("KILL").unwrap();
        team.service.backends.lock().remove(0);
    };
    tokio::join!(flow, kill);

    let mut round = 0;
    within(3 * MINUTE, "the limit is filled", async || {
        round += 1;
        wave(&members, &format!("late{round}-"), 1).await;
        let count = count_pods(&members).await;
        assert!(count <= LIMIT, "{count} pods");
        equal(count, LIMIT)
    })
    .await;
}

#[tokio::test]
async fn the_reservation_of_a_write_that_never_lands_expires() {
    let team = Team::new("lost").await;
    let member = team.member("a").await;
    let _operator = team.replica("").await;
    team.limit("hard: {cpu: 2}").await;
    comes_to_limit_cpu(&member).await;
    member.put("pods", "p", pod_of("1")).await;
    let taken = member.create("pods", "p", pod_of("1")).await;
    assert_contains(taken.unwrap_err(), "already exists");

    let refusal = member.create("pods", "q", pod_of("1")).await;
    assert_contains(refusal.unwrap_err(), "used: cpu=2,");
    team.reservations_settle().await;
    member.put("pods", "q", pod_of("1")).await;
}

#[tokio::test]
async fn while_the_operator_is_down_the_failure_policy_decides_on_increases_alone() {
    let team = Team::new("down").await;
    let [closed, open] = [team.member("closed").await, team.member("open").await];
    let mut operator = team.replica("").await;
    let claim = "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1}}}";
    closed.put("persistentvolumeclaims", "c", claim).await;
    closed.put("pods", "p", pod_of("1")).await;
    closed.grant(false, &["create:pods"]).await;
    let token = closed.token(team.plane, &[]).await;
    let exempt = Admin {
        cluster: cluster_in(
            team.plane,
            team.plane.endpoint().token(&token),
            "down-closed",
        )
        .await,
        ..closed.clone()
    };
    let hard = "hard: {cpu: 9, requests.storage: 9}";
    let ignoring = format!("namespaces: {{include: [down-open]}}, failurePolicy: Ignore, {hard}");
    team.declare("down-open", &ignoring).await;
    let groups = "exempt: {groups: ['system:serviceaccounts:down-closed']}";
    team.limit(&format!(
        "namespaces: {{include: [down-closed]}}, {groups}, {hard}"
    ))
    .await;
    for member in [&closed, &open] {
        comes_to_limit_cpu(member).await;
    }
    operator.terminate().await;

    let refusal = closed.create("pods", "q", pod_of("1")).await.unwrap_err();
    assert_contains(
        refusal,
        "failed calling webhook \"pods.down.shared.watchkeeper.dev\"",
    );
    open.put("pods", "q", pod_of("1")).await;
    exempt.create("pods", "r", pod_of("1")).await.unwrap();
    closed
        .merge("persistentvolumeclaims", "c", "spec: {volumeName: v}")
        .await;
    closed
        .merge("pods", "p", "metadata: {labels: {a: b}}")
        .await;
    closed.delete("pods", "p").await;
}

#[tokio::test]
async fn an_operator_works_before_the_crd_is_there_and_takes_it_up() {
    let plane = own(None).await;
    let team = Team::on(&plane, "early").await;
    let member = team.member("a").await;
    team.home.delete("crds", SHARED).await;
    eventually("the CRD is gone", async || {
        team.home.get("crds", SHARED).await.is_null()
    })
    .await;

    let operator = team.replica("").await;
    let rule = "{key: x.test/pods, resource: pods, enforcement: Deny}";
    team.home.declare("quotarules", "early", rule).await;
    member.limit("x.test/pods: 0").await;
    comes_to_refuse(&member, "pods", POD, "exceeded quota: q").await;
    let absent = format!("resource='{SHARED}'");
    let install = plane.install_crd::<watchkeeper::operator::SharedQuota>();
    operator
        .loses("watchkeeper_optional_resource_absent", &[&absent], install)
        .await;
    team.limit("hard: {configmaps: 0}").await;
    comes_to_refuse(&member, "configmaps", "{}", "SharedQuota early").await;
}

#[tokio::test]
async fn a_leader_that_cannot_read_shared_quotas_lifts_none() {
    let team = Team::new("blind").await;
    let member = team.member("a").await;
    let mut operator = team.replica("").await;
    team.limit("hard: {pods: 0}").await;
    comes_to_refuse(&member, "pods", POD, "exceeded quota").await;
    operator.terminate().await;
    team.service.backends.lock().clear();

    let proxy = Proxy::shared().await;
    proxy.fail("sharedquotas", Fault::Status(403), usize::MAX);
    let _operator = team.replica_through(proxy.endpoint(), "").await;
    eventually("it has registered its own", async || {
        let name = "watchkeeper.blind";
        let stored = team.home.get("validatingwebhookconfigurations", name).await;
        containing(stored["webhooks"].to_string(), "/shared/blind/unknown/")
    })
    .await;
    let refusal = member.create("pods", "p", POD).await.unwrap_err();
    assert_contains(refusal, "failed calling webhook");
}
