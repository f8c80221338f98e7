//! What a sharded controller's views hold.

use std::sync::Arc;

use futures::future::join_all;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret, Service};
use watchkeeper::{
    BoxError,
    cache::{Error, Namespaces, Query, Scope, State, shard_of},
    controller::{Action, Controller, Turn},
};

use super::scene::*;
use crate::support::*;

#[tokio::test]
async fn a_read_beyond_the_shards_is_an_error_of_its_own_and_a_live_one_works() {
    let group = Group::new("beyond", 2).await;
    let cluster = new_cluster().await;
    let [own, other] = [0, 1].map(|shard| &group.tenants[shard].namespace);
    let named = Scope::namespaces(Namespaces::named([own, other]));
    let views = [group.maps(&cluster), cluster.cache().follow(named)];
    let runtime = group.builder(&cluster, "a").start().await.unwrap();
    let log = Log::default();
    for (view, name) in views.iter().zip(["everywhere", "named"]) {
        runtime.add(log.job(Controller::new(name, view))).unwrap();
    }
    eventually("both have run", async || log.count("m1") == 2).await;
    let _other = group
        .builder(&new_cluster().await, "b")
        .start()
        .await
        .unwrap();
    comes_to_hold(&runtime, &[0]).await;

    for view in &views {
        eventually("the shard is dropped", async || view.count() == 1).await;
        assert!(view.get(own, "m0").await.unwrap().is_some());
        assert!(view.get(own, "absent").await.unwrap().is_none());
        for name in ["m1", "absent"] {
            assert!(matches!(
                view.get(other, name).await,
                Err(Error::OtherShard { .. })
            ));
        }
        assert!(matches!(
            view.entries(&Query::all()),
            Err(Error::OtherShard { .. })
        ));
        assert!(view.live().get(other, "m1").await.unwrap().is_some());
        assert_eq!(view.live().read(&Query::all()).await.unwrap().len(), 2);
    }
    assert!(matches!(
        views[1].get("default", "m").await,
        Err(Error::NotFollowed { .. })
    ));
    let stats = &cluster.cache().stats()[views[0].resource()];
    assert_eq!((stats.objects, stats.watches), (2, 2));
    // Losing an object is no change of it.
    assert_eq!(log.count("m1"), 2);
}

#[tokio::test]
async fn views_that_may_cross_namespaces_stay_whole_unless_their_scope_says_otherwise() {
    let group = Group::new("crossing", 2).await;
    for tenant in &group.tenants {
        let labels = "metadata: {labels: {group: crossing}}";
        tenant.put("secrets", "s", labels).await;
        tenant.put("serviceaccounts", "s", labels).await;
        tenant
            .put(
                "services",
                "s",
                format!("{{{labels}, spec: {{ports: [port: 80]}}}}"),
            )
            .await;
    }
    let first = group
        .builder(&new_cluster().await, "a")
        .start()
        .await
        .unwrap();
    comes_to_hold(&first, &[0, 1]).await;

    let cluster = new_cluster().await;
    let cache = cluster.cache();
    let maps = group.maps(&cluster);
    let owned = cache.follow::<Secret>(group.scope());
    let mapped = cache.follow::<Service>(group.scope());
    let local = cache.follow::<Service>(group.scope().sharded(true));
    let kept = cache.follow::<ConfigMap>(group.scope().sharded(false));
    let accounts = cache.follow_resource("serviceaccounts".parse().unwrap(), group.scope());
    let log = Log::default();
    let of_maps = Controller::new("maps", &maps)
        .owns(&owned)
        .owns(&kept)
        .watches(&mapped, |_| None)
        .reads(&local);
    let of_namespaces =
        Controller::new("namespaces", &cache.follow::<Namespace>(group.scope())).owns(&accounts);
    let builder = group
        .builder(&cluster, "b")
        .controller(log.job(of_maps))
        .controller(log.job(of_namespaces));
    let _second = builder.start().await.unwrap();
    comes_to_note(&log, "m1").await;

    let counts = || {
        [
            maps.count(),
            owned.count(),
            local.count(),
            mapped.count(),
            kept.count(),
            accounts.count(),
        ]
    };
    eventually("each has its part", async || {
        equal(counts(), [1, 1, 1, 2, 2, 2])
    })
    .await;
    // A store is filtered only when every view of it is.
    let stats = cache.stats();
    assert_eq!(
        [
            stats[owned.resource()].objects,
            stats[maps.resource()].objects
        ],
        [1, 2]
    );
}

#[tokio::test]
async fn a_gained_shard_is_listed_while_the_others_go_on_and_no_other_comes_in() {
    let group = Group::new("gaining", 3).await;
    // So many that their lists would make a store without shards take in every namespace.
    let names = Vec::from_iter((100..166).map(|number| format!("gaining-{number}")));
    join_all(
        names
            .iter()
            .map(async |name| group.put(&group.home.within(name).await, "more", "").await),
    )
    .await;
    let maps_in = |shards: &[u32]| {
        shards.len()
            + names
                .iter()
                .filter(|name| shards.contains(&shard_of(name, 3)))
                .count()
    };

    let proxy = Proxy::shared().await;
    let cluster = proxy.cluster().await;
    let maps = group.maps(&cluster);
    let log = Log::default();
    let first = group
        .start(&cluster, "a", log.job(Controller::new("maps", &maps)))
        .await;
    comes_to_hold(&first, &[0, 1, 2]).await;
    let held = || cluster.cache().stats()[maps.resource()].clone();
    let stuck = &group.tenants[1].namespace;
    let join = async |identity: &str, shard: u32| {
        let builder = group.builder(&new_cluster().await, identity);
        let runtime = builder.start().await.unwrap();
        comes_to_hold(&runtime, &[shard]).await;
        runtime
    };
    // The Leases' random names decide which of two replicas is due a third one's shard.
    let _second = loop {
        let second = join("b", 2).await;
        let third = join("c", 1).await;
        eventually("it has one shard", async || {
            equal(held().objects, maps_in(&[0]))
        })
        .await;
        let lists = format!("namespaces/{stuck}/configmaps");
        proxy.fail(&lists, Fault::Status(500), usize::MAX);
        third.shutdown().await;
        eventually("it is taken", async || {
            first.shards_held().len() + second.shards_held().len() == 3
        })
        .await;
        if first.shards_held() == [0, 1] {
            break second;
        }
        proxy.heal();
        second.shutdown().await;
        comes_to_hold(&first, &[0, 1, 2]).await;
    };
    eventually("it is being listed", async || {
        maps.status_in(stuck).is_some()
    })
    .await;
    assert_eq!(maps.status_in(stuck).unwrap().state, State::Syncing);
    assert_eq!(
        maps.status_in(&group.tenants[0].namespace).unwrap().state,
        State::Synced
    );
    log.wakes("m0", group.put(&group.tenants[0], "m0", "new"))
        .await;

    log.wakes("m1", async { proxy.heal() }).await;
    eventually("it has its shards", async || {
        equal(held().objects, maps_in(&first.shards_held()))
    })
    .await;
}

#[tokio::test]
async fn a_child_in_another_namespace_needs_a_whole_view() {
    let group = Group::new("abroad", 1).await;
    let cluster = new_cluster().await;
    let log = Log::default();
    let runtime = group.builder(&cluster, "a").start().await.unwrap();
    for (name, scope) in [
        ("sharded", group.scope()),
        ("whole", group.scope().sharded(false)),
    ] {
        let reconcile = move |_: Arc<ConfigMap>, turn: Turn, _| async move {
            let metadata =
                json!({"name": name, "namespace": "abroad", "labels": {"group": "abroad"}});
            turn.child(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata}));
            Ok::<_, BoxError>(Action::await_change())
        };
        let log = log.clone();
        let controller = Controller::new(name, &group.maps(&cluster)).on_error(move |_, error| {
            log.note(error.to_string());
            None
        });
        // The first view is sharded in either case.
        let views = [group.scope(), scope].map(|scope| cluster.cache().follow::<Secret>(scope));
        let declaring = controller.declaring().without_status();
        let declaring = declaring.children(&views[0]).children(&views[1]);
        runtime
            .add(declaring.reconcile(reconcile, Arc::new(())))
            .unwrap();
    }
    comes_to_note(
        &log,
        "Secret abroad/sharded is not in its owner's namespace",
    )
    .await;
    group
        .home
        .comes_to_have("secrets", "whole", "/metadata/name", "whole")
        .await;
}
