//! Who holds which shards, and what is told of that.

use std::{convert::Infallible, sync::Arc};

use watchkeeper::{
    cluster::Cluster,
    controller::{Action, Controller, Error, Key, Runtime},
};

use super::scene::*;
use crate::support::*;

async fn replica(group: &Group, identity: &str, log: &Log) -> Runtime {
    let cluster = new_cluster().await;
    let controller = log.job(Controller::new("maps", &group.maps(&cluster)));
    let builder = group.builder(&cluster, identity).controller(controller);
    builder
        .serve("127.0.0.1:0")
        .debug("127.0.0.1:0")
        .start()
        .await
        .unwrap()
}

async fn debug(runtime: &Runtime, path: &str) -> Value {
    yaml(&text(&plain(runtime.debug_address().unwrap().port()), path).await)
}

#[tokio::test]
async fn two_replicas_have_four_of_eight_each_and_the_last_one_has_all() {
    let group = Group::new("halved", 8).await;
    let logs = [Log::default(), Log::default()];
    let first = replica(&group, "first", &logs[0]).await;
    comes_to_note(&logs[0], "m7").await;
    let second = replica(&group, "second", &logs[1]).await;
    comes_to_hold(&first, &[0, 1, 2, 3]).await;
    comes_to_hold(&second, &[4, 5, 6, 7]).await;
    logs[1].settles().await;

    let before = logs.each_ref().map(|log| log.lines().len());
    logs[0]
        .wakes("m3", group.put(&group.tenants[3], "m3", "new"))
        .await;
    logs[1]
        .wakes("m4", group.put(&group.tenants[4], "m4", "new"))
        .await;
    assert_eq!(logs[0].lines()[before[0]..], ["m3"]);
    assert_eq!(logs[1].lines()[before[1]..], ["m4"]);
    assert_eq!(logs[1].count("m0"), 0);

    let metrics = text(&plain(second.address().unwrap().port()), "/metrics").await;
    assert_eq!(
        series(&metrics, "watchkeeper_shards_held", &["name='halved'"]),
        [4.0]
    );
    assert_eq!(
        series(&metrics, "watchkeeper_shards_configured", &[]),
        [8.0]
    );
    assert_eq!(series(&metrics, "watchkeeper_cache_objects", &[]), [4.0]);
    let shards = debug(&second, "/debug/shards").await;
    assert_eq!(shards["held"], json!([4, 5, 6, 7]));
    assert_eq!(
        shards["others"],
        json!([{"identity": "first", "count": 8, "shards": [0, 1, 2, 3]}])
    );
    let key = format!(
        "/debug/controllers/maps/keys/{}/m1",
        group.tenants[1].namespace
    );
    let key = debug(&second, &key).await["clusters"][0].take();
    assert_eq!(
        [&key["state"], &key["shard"]],
        [&json!("OtherShard"), &json!(1)]
    );

    first.shutdown().await;
    // A Lease that had to expire would take 15 s.
    within(seconds(12), "the shards move at once", async || {
        second.shards_held().len() == 8
    })
    .await;
    comes_to_note(&logs[1], "m0").await;
}

#[tokio::test]
async fn tasks_cluster_scoped_keys_and_a_leaders_controller_run_once() {
    let group = Group::new("once", 2).await;
    let labels = "metadata: {labels: {group: once}}";
    group.home.put("clusterroles", "once", labels).await;
    let log = Log::default();
    let start = async |identity: &'static str| {
        let cluster = new_cluster().await;
        let runtime = group.builder(&cluster, identity).start().await.unwrap();
        let note = move |key: Key, log: Arc<Log>| async move {
            log.note(format!("{identity} {}", key.name));
            Ok::<_, Infallible>(Action::await_change())
        };
        let roles = "clusterroles.rbac.authorization.k8s.io".parse().unwrap();
        let roles = cluster.cache().follow_resource(roles, group.scope());
        let maps = Controller::new("maps", &group.maps(&cluster)).on_leader();
        runtime
            .add(maps.reconcile_keys(note, Arc::new(log.clone())))
            .unwrap();
        runtime
            .add(Controller::new("roles", &roles).reconcile_keys(note, Arc::new(log.clone())))
            .unwrap();
        let log = Arc::new(log.clone());
        let task =
            move || futures::TryFutureExt::map_ok(note(Key::new("", "task"), log.clone()), drop);
        runtime.add_task("task", task).unwrap();
        runtime
    };
    let first = start("a").await;
    comes_to_hold(&first, &[0, 1]).await;
    let second = start("b").await;
    comes_to_hold(&second, &[1]).await;
    comes_to_note(&log, "a once").await;
    log.wakes("a m1", group.put(&group.tenants[1], "m1", "new"))
        .await;
    log.settles().await;
    assert_lacks(log.lines().join(","), "b ");
    assert_eq!(log.count("a task"), 1);

    first.shutdown().await;
    for line in ["b task", "b once", "b m0", "b m1"] {
        comes_to_note(&log, line).await;
    }
}

#[tokio::test]
async fn a_replica_with_another_number_says_so_and_waits_for_the_last_old_one() {
    let group = Group::new("renumbered", 2).await;
    let old = replica(&group, "old", &Log::default()).await;
    comes_to_hold(&old, &[0, 1]).await;
    let builder = Runtime::builder(&new_cluster().await).shards(group.election("new"), 3);
    let new = builder.debug("127.0.0.1:0").start().await.unwrap();
    eventually("it says why it waits", async || {
        let problem = debug(&new, "/debug/shards").await["problem"].to_string();
        containing(problem, "old has 2 shards and this replica 3")
    })
    .await;
    steadily(seconds(3), "they do not overlap", async || {
        new.shards_held().is_empty() && old.shards_held().len() == 2
    })
    .await;
    old.shutdown().await;
    comes_to_hold(&new, &[0, 1, 2]).await;
}

#[tokio::test]
async fn an_election_of_the_same_name_hands_over_to_the_shards_and_back() {
    let group = Group::new("migrated", 2).await;
    let elected = async |identity| {
        let builder = Runtime::builder(&new_cluster().await).election(group.election(identity));
        builder.start().await.unwrap()
    };
    let leads = async |runtime: &Runtime| {
        eventually("it leads", async || runtime.leadership().is_leader()).await
    };
    let leader = elected("leader").await;
    leads(&leader).await;
    let sharded = replica(&group, "sharded", &Log::default()).await;
    eventually("it says why it waits", async || {
        containing(
            debug(&sharded, "/debug/shards").await["problem"].to_string(),
            "leader leads by an election",
        )
    })
    .await;
    steadily(seconds(3), "it waits", async || {
        sharded.shards_held().is_empty()
    })
    .await;
    leader.shutdown().await;
    comes_to_hold(&sharded, &[0, 1]).await;

    let standby = elected("standby").await;
    steadily(seconds(3), "it stands by", async || {
        !standby.leadership().is_leader()
    })
    .await;
    sharded.shutdown().await;
    within(seconds(20), "the Lease was released", async || {
        standby.leadership().is_leader()
    })
    .await;
}

#[tokio::test]
async fn settings_that_cannot_work_are_refused_at_the_start() {
    let start = async |name: &str, count| {
        let builder = Runtime::builder(&Cluster::offline("none")).shards(name, count);
        builder.start().await.unwrap_err()
    };
    assert!(matches!(start("web", 0).await, Error::ShardCount(0)));
    assert!(matches!(start("web", 1025).await, Error::ShardCount(1025)));
    assert!(matches!(start("web,a=b", 8).await, Error::ShardName(_)));
}
