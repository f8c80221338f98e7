//! The library's resolver, with and without the right to list a kind.

use watchkeeper::{
    BoxError,
    cache::{self, Namespaces},
    cluster::Cluster,
    owners::{ObjectId, ResolveOwner, Resolver, State},
};

use crate::support::*;

const POOLS: &str = "pools.fallback.test";
const FLEETS: &str = "fleets.fallback.test";
const GETS: [&str; 2] = ["get:pools.fallback.test", "get:fleets.fallback.test"];

/// A pod, under a ReplicaSet, under a Pool that can scale, under a cluster-scoped Fleet.
async fn with_a_chain(namespace: &str) -> Admin {
    let admin = Admin::shared(namespace).await;
    admin.crd(POOLS, "scale").await;
    admin.crd(FLEETS, "Cluster").await;
    let fleet = admin.put(FLEETS, namespace, "{}").await;
    let pool = admin
        .put(POOLS, "pool", child_of(&fleet, "spec: {instances: 1}"))
        .await;
    let set = admin
        .put("replicasets", "set", child_of(&pool, &workload("x")))
        .await;
    admin.put("pods", "p", child_of(&set, POD)).await;
    admin
}

/// A resolver of that chain, whose account may not list Pools or Fleets.
struct Limited {
    admin: Admin,
    proxy: Proxy,
    cluster: Cluster,
    resolver: Resolver,
    pod: ObjectId,
}

impl Limited {
    async fn new(namespace: &str) -> Self {
        let admin = with_a_chain(namespace).await;
        let proxy = Proxy::shared().await;
        let token = admin.token(shared().await, &[]).await;
        let cluster = Cluster::connect(proxy.endpoint().token(&token))
            .await
            .unwrap();
        Self {
            resolver: Resolver::new(cluster.cache(), Namespaces::named([namespace]).into()),
            pod: ObjectId::new("v1", "Pod", namespace, "p"),
            admin,
            proxy,
            cluster,
        }
    }

    /// Grants these rights beside those to pods and ReplicaSets, and waits for the answer.
    async fn assert_reaches(&self, rights: &[&str], state: State, owner: &str, workload: &str) {
        let base = ["get,list,watch:pods", "list,watch:replicasets.apps"];
        self.admin.grant(true, &[&base, rights].concat()).await;
        within(
            2 * MINUTE,
            "the chain goes as far as the rights",
            async || -> Result<(), BoxError> {
                let answer = self.resolver.resolve(&self.pod).await?;
                equal(answer.state, state)?;
                equal(&*answer.owner.kind, owner)?;
                equal(&*answer.workload.kind, workload)?;
                Ok(())
            },
        )
        .await;
    }
}

#[tokio::test]
async fn a_chain_grows_with_the_rights() {
    let scene = Limited::new("fallback").await;
    scene
        .assert_reaches(&[], State::Forbidden, "Pool", "ReplicaSet")
        .await;
    let scale = ["get:pools.fallback.test/scale"];
    scene
        .assert_reaches(&scale, State::Forbidden, "Pool", "Pool")
        .await;
    scene
        .assert_reaches(&GETS, State::Resolved, "Fleet", "Pool")
        .await;
}

#[tokio::test]
async fn the_answers_to_gets_are_remembered() {
    let scene = Limited::new("remembered").await;
    scene
        .assert_reaches(&GETS, State::Resolved, "Fleet", "Pool")
        .await;
    let gets = || scene.proxy.count(&["/pools/pool"]);
    let before = gets();
    assert!(before > 0);
    for _ in 0..50 {
        scene.resolver.resolve(&scene.pod).await.unwrap();
    }
    assert!(gets() <= before + 1, "{before} gets became {}", gets());
}

#[tokio::test]
async fn gets_end_when_their_kind_may_be_watched() {
    let scene = Limited::new("healed").await;
    let pods = scene
        .cluster
        .cache()
        .follow_resource("pods".parse().unwrap(), scene.admin.here());
    scene.resolver.keep_resolved(&pods);
    scene
        .assert_reaches(&GETS, State::Resolved, "Fleet", "Pool")
        .await;
    let rights = [&GETS[..], &["list,watch:pools.fallback.test"]].concat();
    scene
        .assert_reaches(&rights, State::Resolved, "Fleet", "Pool")
        .await;
    let mut views = scene.resolver.views().into_iter();
    let pools = views.find(|view| view.resource().to_string() == POOLS);
    reaches(&pools.unwrap(), cache::State::Synced).await;

    let gets = || scene.proxy.count(&["/pools/pool"]);
    // One may be on its way.
    tokio::time::sleep(seconds(1)).await;
    let before = gets();
    assert!(before > 0);
    steadily(seconds(32), "no get is repeated", async || gets() == before).await;
}

#[tokio::test]
async fn dependents_are_found_at_every_depth() {
    let admin = with_a_chain("dependents").await;
    let resolver = Resolver::new(admin.cache(), Namespaces::named(["dependents"]).into());
    resolver.keep_resolved(
        &admin
            .cache()
            .follow_resource("pods".parse().unwrap(), admin.here()),
    );
    let top = ObjectId::new("fallback.test/v9", "Fleet", "", "dependents");
    eventually(
        "all dependents are found",
        async || -> Result<(), BoxError> {
            let dependents = resolver.dependents(&top).await?;
            let kinds: Vec<_> = dependents.into_iter().map(|id| id.kind).collect();
            Ok(equal(kinds, ["Pool", "ReplicaSet", "Pod"])?)
        },
    )
    .await;
}
