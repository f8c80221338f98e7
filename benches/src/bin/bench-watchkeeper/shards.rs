//! One replica of a sharded controller whose reconciler waits, as for a call of another system.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Result;
use watchkeeper::{
    cache::Scope,
    cluster::Cluster,
    controller::{Action, Controller, Election, Runtime},
    k8s_openapi::api::core::v1::ConfigMap,
    kube::ResourceExt,
};
use watchkeeper_benches::{JOB_OF, Replica, SHARDS};

const CALL: Duration = Duration::from_millis(50);

struct Jobs {
    group: String,
    done: AtomicUsize,
}

/// Answers each line of its input with a [`Replica`].
pub async fn run(cluster: &Cluster, group: &str) -> Result<()> {
    let maps = cluster.cache().follow::<ConfigMap>(Scope::all());
    let jobs = Arc::new(Jobs {
        group: group.into(),
        done: AtomicUsize::new(0),
    });
    let runtime = Runtime::builder(cluster)
        .controller(Controller::new("bench", &maps).reconcile(reconcile, jobs.clone()))
        .shards(Election::new(group).namespace("default"), SHARDS)
        .start()
        .await?;
    for _ in std::io::stdin().lines() {
        let replica = Replica {
            shards: runtime.shards_held().len(),
            jobs_done: jobs.done.load(Relaxed),
            cache_bytes: cluster.cache().stats()[maps.resource()].bytes,
        };
        println!("{}", serde_json::to_string(&replica)?);
    }
    Ok(())
}

async fn reconcile(map: Arc<ConfigMap>, jobs: Arc<Jobs>) -> Result<Action, Infallible> {
    if map.annotations().get(JOB_OF) == Some(&jobs.group) {
        tokio::time::sleep(CALL).await;
        jobs.done.fetch_add(1, Relaxed);
    }
    Ok(Action::await_change())
}
