//! One controller over every kubeconfig context that is named on the command line. It reports each
//! ConfigMap with the number of pods that mount it, from one index that serves all clusters.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::core::PartialObjectMeta;
use watchkeeper::{
    BoxError,
    cache::{self, Entry, Index, Query, Scope, View},
    cluster::{Cluster, ClusterKey, Clusters, Contexts},
    controller::{Action, Controller, Key, Runnable, Runtime},
};

struct Context {
    cluster: Cluster,
    pods: View<Pod>,
    by_map: Index,
}

async fn reconcile(key: Key, context: Arc<Context>) -> Result<Action, cache::Error> {
    let query = Query::namespace(&*key.namespace).index(&context.by_map, &*key.name);
    let users = context.pods.entries(&query)?;
    println!(
        "{}: {key} is mounted by {} pods",
        context.cluster.name(),
        users.len()
    );
    Ok(Action::await_change())
}

fn mounted_maps(pod: &Pod) -> Vec<String> {
    let volumes = pod
        .spec
        .iter()
        .flat_map(|spec| spec.volumes.iter().flatten());
    volumes
        .filter_map(|volume| Some(volume.config_map.as_ref()?.name.clone()))
        .collect()
}

fn keys_of_mounted_maps(pod: &Entry<Pod>) -> Vec<Key> {
    let names = match pod.object() {
        Ok(pod) => mounted_maps(&pod),
        Err(error) => {
            eprintln!("skipping the pod {pod}: {error}");
            return Vec::new();
        }
    };
    let key = |name| Key::new(pod.namespace(), name);
    names.into_iter().map(key).collect()
}

/// The controller for one cluster.
fn controller(cluster: &Cluster, by_map: &Index) -> Runnable {
    let cache = cluster.cache();
    let maps = cache.follow::<PartialObjectMeta<ConfigMap>>(Scope::all());
    let pods = cache.follow::<Pod>(Scope::all());
    let context = Context {
        cluster: cluster.clone(),
        pods: pods.clone(),
        by_map: by_map.clone(),
    };
    Controller::new("mounts", &maps)
        .watches(&pods, keys_of_mounted_maps)
        .reconcile_keys(reconcile, Arc::new(context))
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let clusters = Clusters::builder().factory(Contexts::default()).build();
    let runtime = Runtime::builder(&Cluster::infer().await?).start().await?;
    let by_map = Index::new(|pod: Pod| mounted_maps(&pod));

    runtime.add_across("mounts", &clusters, move |cluster| {
        controller(cluster, &by_map)
    })?;
    for context in std::env::args().skip(1) {
        clusters.get(&ClusterKey::Context(context)).await?;
    }
    runtime.run().await;
    Ok(())
}
