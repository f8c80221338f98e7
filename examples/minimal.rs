//! A whole operator for one CRD, with leader election, metrics and probes.

use std::sync::Arc;

use kube::{CustomResource, CustomResourceExt};
use serde::{Deserialize, Serialize};
use watchkeeper::{
    BoxError,
    cache::Scope,
    cluster::{Cluster, Writer},
    controller::{Action, Controller, Election, Runtime},
};

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, schemars::JsonSchema)]
#[kube(
    group = "example.com",
    version = "v1",
    kind = "Greeting",
    namespaced,
    status = "Said"
)]
struct GreetingSpec {
    to: String,
}

#[derive(Clone, Debug, Deserialize, Serialize, schemars::JsonSchema)]
struct Said {
    text: String,
}

async fn reconcile(greeting: Arc<Greeting>, writer: Arc<Writer>) -> Result<Action, kube::Error> {
    let text = format!("Hello, {}!", greeting.spec.to);
    writer.patch_status(&*greeting, Said { text }).await?;
    Ok(Action::await_change())
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let cluster = Cluster::infer().await?;
    let writer = cluster.writer("greeter");
    writer.apply(&Greeting::crd()).await?;

    let address = std::env::args().nth(1).unwrap_or(":8080".into());
    let runtime = Runtime::builder(&cluster)
        .election(Election::new("greeter"))
        .serve(address)
        .start()
        .await?;
    let greetings = cluster.cache().follow::<Greeting>(Scope::all());
    runtime.add(Controller::new("greeter", &greetings).reconcile(reconcile, Arc::new(writer)))?;
    runtime.run().await;
    Ok(())
}
