//! The map of clusters, and the factories that it builds them with.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use futures::{FutureExt, future::BoxFuture};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use watchkeeper::{
    BoxError,
    cache::{Policy, Scope, State},
    cluster::{Cluster, ClusterChange, ClusterKey, Clusters, Contexts, Error, Factory, Fixed},
    connection::{Credentials, Endpoint},
};

use crate::support::*;

/// Builds the clusters named `own-*`, but never finishes with `own-hung`.
struct Counting {
    endpoint: Endpoint,
    builds: Arc<AtomicUsize>,
}

impl Factory for Counting {
    fn supports(&self, key: &ClusterKey) -> bool {
        matches!(key, ClusterKey::Named(name) if name.starts_with("own-"))
    }

    fn credentials<'a>(
        &'a self,
        key: &'a ClusterKey,
    ) -> BoxFuture<'a, Result<Credentials, BoxError>> {
        Box::pin(async move {
            if *key == named("own-hung") {
                std::future::pending::<()>().await;
            }
            self.builds.fetch_add(1, Ordering::Relaxed);
            tokio::task::yield_now().await;
            Ok(self.endpoint.clone().into())
        })
    }
}

fn named(name: &str) -> ClusterKey {
    ClusterKey::Named(name.into())
}

fn policy(key: &ClusterKey) -> Policy {
    if *key == named("fixed") {
        Policy::default().uncached("secrets".parse().unwrap())
    } else {
        Policy::default()
    }
}

/// Three factories, all of which lead to the shared control plane.
struct Scene {
    local: Cluster,
    clusters: Clusters,
    builds: Arc<AtomicUsize>,
}

impl Scene {
    async fn new() -> Self {
        let plane = shared().await;
        let local = plane.cluster().await.unwrap();
        let builds = Arc::new(AtomicUsize::new(0));
        let clusters = Clusters::builder()
            .local(&local)
            .policy(policy)
            .recheck_every(10 * MINUTE)
            .factory(Fixed::new("fixed", plane.endpoint()))
            .factory(Contexts::of(plane.kubeconfig()))
            .factory(Counting {
                endpoint: plane.endpoint(),
                builds: builds.clone(),
            })
            .build();
        Self {
            local,
            clusters,
            builds,
        }
    }

    async fn get(&self, key: &ClusterKey) -> Cluster {
        let cluster = tokio::time::timeout(MINUTE, self.clusters.get(key)).await;
        cluster.expect("it was never built").unwrap()
    }
}

#[tokio::test]
async fn two_callers_of_one_key_share_one_build() {
    let scene = Scene::new().await;
    let key = named("own-a");
    let (one, other) = tokio::join!(scene.get(&key), scene.get(&key));
    assert_eq!(one, other);
    assert_eq!(scene.builds.load(Ordering::Relaxed), 1);
}

#[tokio::test]
async fn a_hung_build_holds_up_no_other_key() {
    let scene = Scene::new().await;
    let hung = named("own-hung");
    let mut waiting = Box::pin(scene.clusters.get(&hung));
    assert!((&mut waiting).now_or_never().is_none());
    scene.get(&named("own-a")).await;
}

#[tokio::test]
async fn the_local_key_is_the_local_cluster() {
    let scene = Scene::new().await;
    assert_eq!(scene.get(&ClusterKey::Local).await, scene.local);
}

#[tokio::test]
async fn a_key_of_no_factory_is_unsupported() {
    let scene = Scene::new().await;
    let error = scene.clusters.get(&named("other")).await.unwrap_err();
    assert_eq!(error, Error::Unsupported(named("other")));
}

#[tokio::test]
async fn each_key_gets_its_own_policy() {
    let scene = Scene::new().await;
    for (key, state) in [
        (named("fixed"), State::Uncached),
        (ClusterKey::Context("default".into()), State::Synced),
    ] {
        let cluster = scene.get(&key).await;
        let secrets = cluster
            .cache()
            .follow::<Secret>(Scope::namespace("default"));
        reaches(&secrets, state).await;
    }
}

#[tokio::test]
async fn an_invalidated_cluster_is_rebuilt_under_its_views() {
    let scene = Scene::new().await;
    let key = named("own-a");
    let cluster = scene.get(&key).await;
    let mut changes = cluster.changes();
    let maps = cluster.cache().follow::<ConfigMap>(Scope::all());
    scene.clusters.invalidate(&key).await.unwrap();
    assert_eq!(soon(&mut changes).await, ClusterChange::Rebuilt);
    eventually("it holds something", async || maps.count() > 0).await;
}

#[tokio::test]
async fn a_removed_cluster_lets_go_of_everything() {
    let scene = Scene::new().await;
    let key = named("own-a");
    let cluster = scene.get(&key).await;
    let mut changes = cluster.changes();
    let maps = cluster.cache().follow::<ConfigMap>(Scope::all());
    eventually("it holds something", async || maps.count() > 0).await;

    scene.clusters.remove(&key).await;
    assert_eq!(soon(&mut changes).await, ClusterChange::Removed);
    let stats = &cluster.cache().stats()[maps.resource()];
    assert_eq!(stats.objects, 0);
    assert_eq!(stats.watches, 0);
    assert_eq!(&*maps.status().message, "the cluster was removed");
}
