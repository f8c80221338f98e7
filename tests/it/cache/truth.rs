//! Views stay true, or say that they are not.

use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use tokio::time::Instant;
use watchkeeper::{
    cache::{Cache, Error, Policy, Query, Scope, State},
    connection::Connection,
};

use crate::support::*;

/// Returns how many pages were asked for.
async fn missed_changes_arrive_once_after_a_410(plane: &ControlPlane) -> usize {
    let (admin, proxy) = (Admin::new(plane, "gone").await, Proxy::start(plane).await);
    futures::stream::iter(0..520)
        .for_each_concurrent(8, async |n| {
            drop(admin.put("configmaps", &format!("m{n}"), "{}").await)
        })
        .await;
    let cluster = proxy.cluster().await;
    let maps = cluster
        .cache()
        .follow::<ConfigMap>(Scope::namespace("gone"));
    maps.synced(MINUTE).await.unwrap();
    let (mut changes, pages) = (maps.changes(), proxy.count(&["limit="]));
    assert_eq!(
        (maps.count(), next(&mut changes, 520).await.len()),
        (520, 520)
    );

    proxy.fail("configmaps", Fault::Status(503), usize::MAX);
    proxy.strike(Blow::Expire);
    reaches(&maps, State::Stale).await;
    admin.delete("configmaps", "m1").await;
    admin.delete("configmaps", "m2").await;
    admin.put("configmaps", "m2", "{}").await;
    admin.put("configmaps", "m3", "data: {k: v}").await;
    proxy.heal();
    proxy.fail("configmaps", Fault::Truncate, 2);
    proxy.fail("continue=", Fault::Status(410), 1);
    assert_eq!(
        next(&mut changes, 4).await,
        ["Deleted m2", "Added m2", "Updated m3", "Deleted m1"]
    );
    maps.synced(MINUTE).await.unwrap();
    assert!(changes.next().now_or_never().is_none());
    assert_eq!(cluster.cache().stats()[maps.resource()].relists, 1);
    pages
}

#[tokio::test]
async fn lists_are_streamed_where_the_server_can_unless_the_policy_says_otherwise() {
    let plane = ControlPlane::builder()
        .etcd("etcd-3.5")
        .api_server_flag("--feature-gates=WatchList=true")
        .start()
        .await
        .unwrap();
    assert_eq!(missed_changes_arrive_once_after_a_410(&plane).await, 0);

    let proxy = Proxy::start(&plane).await;
    let cache = proxy.cluster().await.cache().clone();
    cache.set_policy(Policy::default().paged_lists());
    cache
        .follow::<ConfigMap>(Scope::namespace("gone"))
        .synced(MINUTE)
        .await
        .unwrap();
    assert_eq!(
        [
            proxy.count(&["limit="]),
            proxy.count(&["sendInitialEvents"])
        ],
        [2, 0]
    );
}

#[tokio::test]
async fn lists_are_paged_where_it_cannot() {
    let plane = ControlPlane::builder()
        .etcd("etcd-3.4")
        .start()
        .await
        .unwrap();
    assert_eq!(missed_changes_arrive_once_after_a_410(&plane).await, 2);
}

#[tokio::test]
async fn a_silent_cluster_makes_views_stale_and_they_recover() {
    let (admin, proxy) = (
        Admin::new(shared().await, "silent").await,
        Proxy::start(shared().await).await,
    );
    admin.put("configmaps", "old", "{}").await;
    let maps = proxy
        .cluster()
        .await
        .cache()
        .follow::<ConfigMap>(Scope::namespace("silent"));
    assert!(matches!(
        maps.entry("silent", "old"),
        Err(Error::NotSynced { .. })
    ));
    maps.synced(MINUTE).await.unwrap();

    proxy.fail("", Fault::Silence, usize::MAX);
    proxy.strike(Blow::Freeze);
    within(seconds(15), "the view is stale", async || {
        maps.status().state == State::Stale
    })
    .await;
    admin.delete("configmaps", "old").await;
    assert!(matches!(
        maps.list(&Query::all()).await,
        Err(Error::Stale { .. })
    ));
    assert_eq!(names(&maps.accept_stale()), ["silent/old"]);
    proxy.heal();
    maps.synced(MINUTE).await.unwrap();
    assert!(names(&maps).is_empty());
}

#[tokio::test]
async fn a_hung_list_and_a_frozen_watch_are_given_up_and_a_failing_list_backs_off() {
    let (admin, proxy) = (
        Admin::new(shared().await, "hung").await,
        Proxy::start(shared().await).await,
    );
    let cache = Cache::with_patience(
        Connection::open(proxy.endpoint().into()).await.unwrap(),
        seconds(2),
    );
    proxy.fail("configmaps", Fault::Silence, 2);
    proxy.fail("services", Fault::Status(500), usize::MAX);
    let (maps, began) = (
        cache.follow::<ConfigMap>(Scope::namespace("hung")),
        Instant::now(),
    );
    let failing = cache.follow_resource("services".parse().unwrap(), Scope::all());
    maps.synced(MINUTE).await.unwrap();
    proxy.strike(Blow::Freeze);
    admin.put("configmaps", "late", "{}").await;
    eventually("the map has arrived", async || {
        equal(names(&maps), ["hung/late"])
    })
    .await;

    assert_eq!(failing.status().to_string(), "Syncing (injected 500)");
    let allowed = 9 + began.elapsed().as_secs() as usize / 7;
    assert!(
        (2..=allowed).contains(&proxy.count(&["services"])),
        "{} requests",
        proxy.count(&["services"])
    );
}

#[tokio::test]
async fn a_cache_stops_on_a_signal_and_starts_again() {
    let admin = Admin::new(shared().await, "stopping").await;
    admin.crd("things.stopping.test", "").await;
    let (cache, (stop, stopped)) = (admin.cluster.cache(), tokio::sync::oneshot::channel());
    let things = cache.follow_resource("things.stopping.test".parse().unwrap(), Scope::all());
    let mut changes = things.changes();
    things.synced(MINUTE).await.unwrap();
    cache.stop().await;
    assert_eq!(things.status().to_string(), "Stale (the cache is stopped)");
    eventually("the watch is closed", async || {
        equal(admin.watches("things.stopping.test").await, 0.0)
    })
    .await;

    admin.put("things.stopping.test", "meanwhile", "{}").await;
    cache.start();
    assert_eq!(next(&mut changes, 1).await, ["Added meanwhile"]);
    things.synced(MINUTE).await.unwrap();
    cache.stop_on(stopped.map(drop));
    stop.send(()).unwrap();
    reaches(&things, State::Stale).await;
}

#[tokio::test]
async fn a_crd_may_come_go_and_change_its_version_beside_a_dead_aggregated_api() {
    let (plane, name) = (own(None).await, "gadgets.life.test");
    let admin = Admin::new(&plane, "life").await;
    let service = "{namespace: life, name: absent}";
    admin.put("apiservices", "v1.dead.test", format!("spec: {{group: dead.test, version: v1, service: {service}, groupPriorityMinimum: 1, versionPriority: 1}}")).await;
    let cache = plane.cluster().await.unwrap().cache().clone();
    let [gadgets, dead, misspelt] = [name, "things.dead.test", "deploymnets"]
        .map(|name| cache.follow_resource(name.parse().unwrap(), Scope::all()));
    let mut changes = gadgets.changes();
    reaches(&gadgets, State::NotFound).await;
    eventually("the dead API is named", async || {
        dead.status().message.contains("dead.test is not answering")
    })
    .await;
    assert!(
        misspelt
            .status()
            .message
            .ends_with("did you mean deployments.apps?"),
        "{misspelt:?}"
    );

    for round in ["first", "again"] {
        admin.crd(name, "").await;
        eventually("an object is created", async || {
            admin.create(name, round, "{}").await
        })
        .await;
        assert_eq!(next(&mut changes, 1).await, [format!("Added {round}")]);
        if round == "first" {
            admin.delete("crds", name).await;
            assert_eq!(next(&mut changes, 1).await, ["Deleted first"]);
            reaches(&gadgets, State::NotFound).await;
        }
    }
    admin.crd(name, "v2").await;
    eventually("v2 is read", async || {
        equal(
            gadgets
                .entry("life", "again")
                .ok()
                .flatten()
                .map(|entry| entry.served().version.clone()),
            Some("v2".into()),
        )
    })
    .await;
    assert!(changes.next().now_or_never().is_none());
}

#[tokio::test]
async fn discovery_is_cached_and_misses_are_rate_limited() {
    let proxy = Proxy::start(shared().await).await;
    let (cluster, began) = (proxy.cluster().await, Instant::now());
    for attempt in 0..200 {
        assert!(
            cluster
                .connection()
                .discovery()
                .search("deploy")
                .await
                .is_ok()
        );
        assert!(
            cluster
                .connection()
                .discovery()
                .kind("nowhere.test", &format!("K{attempt}"))
                .await
                .is_err()
        );
    }
    assert!(proxy.count(&["/apis"]) <= 1 + began.elapsed().as_secs() as usize);
}
