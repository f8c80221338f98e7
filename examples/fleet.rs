//! One controller over every kubeconfig context that is named on the command line. It reports each
//! ConfigMap with the number of pods that mount it, from one index that serves all clusters.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::core::PartialObjectMeta;
use watchkeeper::{
    BoxError,
    cache::{self, Index, Query, Scope, View},
    cluster::{Cluster, ClusterKey, Clusters, Contexts},
    controller::{Action, Controller, Key, Runtime},
};

struct Context {
    cluster: Cluster,
    pods: View<Pod>,
    by_map: Index,
}

async fn reconcile(key: Key, context: Arc<Context>) -> Result<Action, cache::Error> {
    let users = context
        .pods
        .entries(&Query::namespace(&*key.namespace).index(&context.by_map, &*key.name))?;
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

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let clusters = Clusters::builder().factory(Contexts::default()).build();
    let runtime = Runtime::builder(&Cluster::infer().await?).start().await?;
    let by_map = Index::new(|pod: Pod| mounted_maps(&pod));

    runtime.add_across("mounts", &clusters, move |cluster| {
        let maps = cluster
            .cache()
            .follow::<PartialObjectMeta<ConfigMap>>(Scope::all());
        let pods = cluster.cache().follow::<Pod>(Scope::all());
        let controller = Controller::new("mounts", &maps).watches(&pods, |pod| {
            let names = pod
                .object()
                .map(|pod| mounted_maps(&pod))
                .unwrap_or_default();
            names
                .into_iter()
                .map(|name| Key::new(pod.namespace(), name))
                .collect::<Vec<_>>()
        });
        controller.reconcile_keys(
            reconcile,
            Arc::new(Context {
                cluster: cluster.clone(),
                pods,
                by_map: by_map.clone(),
            }),
        )
    })?;
    for context in std::env::args().skip(1) {
        clusters.get(&ClusterKey::Context(context)).await?;
    }
    runtime.run().await;
    Ok(())
}
