//! A replica of the first release beside one of today's, as in the middle of an upgrade.

use futures::future::join_all;
use watchkeeper::testing::free_port;

use super::scene::*;
use crate::support::*;

async fn old_replica(team: &Team<'_>) -> Operator {
    let binary = std::env::var("RELEASE_BINARY").expect("scripts/test-beside-release sets this");
    let (name, port) = (team.name(), free_port().unwrap());
    let line = format!(
        "run --namespace={name} --selector=test={name} --leader-elect \
         --webhook-addr=127.0.0.1:{port} --webhook-url=https://127.0.0.1:{}",
        team.service.port
    );
    let replica =
        Operator::of_binary(&binary, team.plane, team.plane.endpoint(), &words(&line)).await;
    // The API server keeps its connections, so only a sole backend is sure to be called.
    *team.service.backends.lock() = vec![port];
    replica
}

#[tokio::test]
#[ignore = "it needs the release's commit; scripts/test-beside-release builds that and runs it"]
async fn a_replica_of_the_release_admits_nothing_for_a_shared_quota_and_leaves_its_record_alone() {
    const LIMIT: usize = 10;
    let team = Team::new("beside").await;
    let members = join_all((0..2).map(|number| team.member(number))).await;
    let mut leader = team.replica("--leader-elect").await;
    let todays = team.service.backends.lock()[0];
    leader
        .shows("leader_election_master_status", &[], &[1.0])
        .await;
    let mut old = old_replica(&team).await;
    team.limit(&format!("hard: {{cpu: {LIMIT}}}")).await;
    comes_to_refuse(&members[0], "pods", &pod_of("1"), "failed calling webhook").await;
    assert_eq!(wave(&members, "refused", 2).await.len(), 4);

    team.service.backends.lock().push(todays);
    old.process.signal("STOP").unwrap();
    team.service.backends.lock().remove(0);
    let mut round = 0;
    within(3 * MINUTE, "the limit is filled", async || {
        round += 1;
        wave(&members, &format!("r{round}-"), 4).await;
        let count = count_pods(&members).await;
        assert!(count <= LIMIT, "{count} pods");
        equal(count, LIMIT)
    })
    .await;

    // As the leader, it tidies the records that it knows.
    old.process.signal("CONT").unwrap();
    assert_eq!(leader.terminate().await, 0);
    let record = async || {
        team.home
            .get("configmaps", "watchkeeper.shared.beside")
            .await
    };
    let before = record().await;
    assert!(before.is_object());
    old.shows("leader_election_master_status", &[], &[1.0])
        .await;
    steadily(seconds(10), "the record stays", async || {
        record().await == before
    })
    .await;
}
