//! Reads a cluster with no controller and no CRD: lists pods by node, then prints changes.

use std::time::Duration;

use futures::StreamExt;
use watchkeeper::{
    BoxError,
    cache::{Cache, Index, Query, Scope},
    connection::{Connection, Credentials},
    k8s_openapi::api::core::v1::Pod,
};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let cache = Cache::new(Connection::open(Credentials::infer()).await?);
    let pods = cache.follow::<Pod>(Scope::all());
    pods.synced(Duration::from_secs(60)).await?;

    let by_node =
        Index::new(|pod: Pod| [pod.spec.and_then(|spec| spec.node_name).unwrap_or_default()]);
    let unscheduled = pods.entries(&Query::all().index(&by_node, ""))?;
    println!("{} pods, {} on no node", pods.count(), unscheduled.len());

    let mut changes = pods.changes();
    while let Some(change) = changes.next().await {
        println!("{change:?}");
    }
    Ok(())
}
