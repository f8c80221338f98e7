//! A key has one holder at a time.

use std::{convert::Infallible, sync::Arc};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, ResourceExt, api::PostParams};
use tokio::sync::Semaphore;
use watchkeeper::{
    BoxError,
    cache::Query,
    controller::{Action, Controller, Key, Runtime},
};

use super::scene::*;
use crate::support::*;

fn secret(group: &str) -> Secret {
    serde_json::from_value(json!({"metadata": {"name": "made", "labels": {"group": group}}}))
        .unwrap()
}

#[tokio::test]
async fn a_shard_moves_after_its_last_turn_to_a_view_that_shows_that_turns_write() {
    let group = Group::new("handed", 2).await;
    let log = Log::default();
    let go_on = Arc::new(Semaphore::new(0));

    let cluster = new_cluster().await;
    let (client, permits) = (cluster.client(), go_on.clone());
    let slow = move |key: Key, log: Arc<Log>| {
        let (client, permits) = (client.clone(), permits.clone());
        async move {
            log.note(format!("old begins {}", key.name));
            if key.name == "m1" {
                drop(permits.acquire().await?);
                Api::namespaced(client, &key.namespace)
                    .create(&PostParams::default(), &secret("handed"))
                    .await?;
                log.note("old has written");
            }
            Ok::<_, BoxError>(Action::await_change())
        }
    };
    let controller =
        Controller::new("old", &group.maps(&cluster)).reconcile_keys(slow, Arc::new(log.clone()));
    let builder = group.builder(&cluster, "old").shutdown_deadline(2 * MINUTE);
    let old = builder.controller(controller).start().await.unwrap();
    comes_to_note(&log, "old begins m1").await;

    // This view is whole, so nothing lists it anew, and its watch is late.
    let late = Proxy::shared().await;
    let cluster = late.cluster().await;
    let secrets = synced(cluster.cache().follow::<Secret>(group.scope())).await;
    let controller = Controller::new("new", &group.maps(&cluster)).reads(&secrets);
    let look = move |key: Key, log: Arc<Log>| {
        let seen = secrets
            .entries(&Query::namespace(key.namespace))
            .map(|all| all.len());
        log.note(format!("new sees {seen:?} in {}", key.name));
        std::future::ready(Ok::<_, Infallible>(Action::await_change()))
    };
    let new = group
        .start(
            &cluster,
            "new",
            controller.reconcile_keys(look, Arc::new(log.clone())),
        )
        .await;
    steadily(seconds(5), "the turn keeps its shard", async || {
        new.shards_held().is_empty() && old.shards_held() == [0, 1]
    })
    .await;
    log.wakes(
        "old begins m0",
        group.put(&group.tenants[0], "m0", "the other shard goes on"),
    )
    .await;

    late.delay("secrets", seconds(6));
    go_on.add_permits(1);
    comes_to_note(&log, "new sees").await;
    let lines = log.lines();
    assert_eq!(
        lines[lines.len() - 2..],
        ["old has written", "new sees Ok(1) in m1"]
    );
}

#[tokio::test]
async fn a_turn_that_outlasts_the_deadline_is_cancelled_for_the_handover() {
    let group = Group::new("endless", 2).await;
    let cluster = new_cluster().await;
    let log = Log::default();
    let endless = async |key: Key, log: Arc<Log>| {
        log.note(key.name);
        std::future::pending::<Result<Action, Infallible>>().await
    };
    let controller = Controller::new("old", &group.maps(&cluster))
        .reconcile_keys(endless, Arc::new(log.clone()));
    let builder = group.builder(&cluster, "old").shutdown_deadline(seconds(1));
    let _old = builder.controller(controller).start().await.unwrap();
    comes_to_note(&log, "m1").await;
    let new = group
        .builder(&new_cluster().await, "new")
        .start()
        .await
        .unwrap();
    comes_to_hold(&new, &[1]).await;
}

/// The reconciler blocks its thread, so nothing can drop it before it goes on to its write.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_turn_that_wakes_past_the_renew_deadline_sends_no_write() {
    let group = Group::new("overslept", 1).await;
    let proxy = Proxy::shared().await;
    let cluster = proxy.cluster().await;
    let election = group
        .election("sleeper")
        .lease_duration(seconds(5))
        .renew_deadline(seconds(4));
    let runtime = Runtime::builder(&cluster)
        .shards(election, 1)
        .start()
        .await
        .unwrap();
    let log = Log::default();
    let (client, leadership) = (cluster.client(), runtime.leadership());
    let oversleep = move |map: Arc<ConfigMap>, log: Arc<Log>| {
        let (client, leadership) = (client.clone(), leadership.clone());
        async move {
            log.note("asleep");
            let secrets = Api::namespaced(client, &map.namespace().unwrap());
            tokio::task::block_in_place(|| {
                while leadership.is_leader() {
                    std::thread::sleep(seconds(1) / 10);
                }
                let (params, secret) = (PostParams::default(), secret("overslept"));
                let outcome =
                    tokio::runtime::Handle::current().block_on(secrets.create(&params, &secret));
                log.note(format!("{:?}", outcome.map_err(|error| error.to_string())));
            });
            Ok::<_, Infallible>(Action::await_change())
        }
    };
    runtime
        .add(
            Controller::new("sleeper", &group.maps(&cluster))
                .reconcile(oversleep, Arc::new(log.clone())),
        )
        .unwrap();
    comes_to_note(&log, "asleep").await;

    proxy.fail("leases", Fault::Status(503), usize::MAX);
    comes_to_note(&log, "so the write was not sent").await;
    assert_eq!(proxy.count(&["POST", "secrets"]), 0);
    group.put(&group.tenants[0], "m0", "changed").await;
    steadily(seconds(2), "no turn starts", async || {
        log.count("asleep") == 1
    })
    .await;
}
