//! A sharded controller that records who did what, and when. Start a few of it, and stop or kill some:
//!
//!     cargo run --example shards -- NAME
//!     kubectl create configmap job --from-literal=wanted=1
//!     kubectl label configmap job example.com/stamp=yes
//!
//! It answers `wanted` with `done`, and stamps that with its name and the times of the turn.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{api::core::v1::ConfigMap, jiff::Timestamp};
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;
use watchkeeper::{
    BoxError,
    cache::Scope,
    cluster::Cluster,
    controller::{Action, Controller, Election, Runtime},
};

struct Context {
    client: Client,
    replica: String,
}

async fn reconcile(map: Arc<ConfigMap>, context: Arc<Context>) -> Result<Action, kube::Error> {
    let began = Timestamp::now();
    let data = map.data.clone().unwrap_or_default();
    if data.get("done") == data.get("wanted") {
        return Ok(Action::await_change());
    }
    // This stands for a call of some other system.
    tokio::time::sleep(Duration::from_millis(100)).await;
    let stamp = json!({"data": {
        "done": data.get("wanted"),
        "by": context.replica,
        "began": began,
        "sent": Timestamp::now(),
    }});
    let namespace = map.namespace().unwrap_or_default();
    Api::<ConfigMap>::namespaced(context.client.clone(), &namespace)
        .patch(
            &map.name_any(),
            &PatchParams::default(),
            &Patch::Merge(stamp),
        )
        .await?;
    Ok(Action::await_change())
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let replica = std::env::args().nth(1).ok_or("give this replica a name")?;
    let cluster = Cluster::infer().await?;
    let maps = cluster
        .cache()
        .follow::<ConfigMap>(Scope::all().labels("example.com/stamp".parse()?));
    let group = Election::new("stamper").identity(&replica);
    let client = cluster.client();
    let controller = Controller::new("stamper", &maps)
        .reconcile(reconcile, Arc::new(Context { client, replica }));
    let runtime = Runtime::builder(&cluster)
        .controller(controller)
        .shards(group, 8)
        .start()
        .await?;
    runtime.run().await;
    Ok(())
}
