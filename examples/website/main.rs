//! An operator for Websites. Each runs a Deployment that serves a ConfigMap.

mod api;
mod reconciler;
#[cfg(test)]
mod tests;
mod v1alpha1;
mod webhooks;

use clap::Parser;
use kube::CustomResourceExt;
use watchkeeper::{
    BoxError,
    cluster::{Cluster, Right},
    controller::{Election, Runtime, RuntimeBuilder},
};

#[derive(Parser)]
struct Flags {
    /// Where to serve /metrics, /healthz and /readyz.
    #[arg(long, default_value = ":8080")]
    metrics_addr: String,
    /// The same as --metrics-addr.
    address: Option<String>,
    /// Where to serve /debug/controllers, such as 127.0.0.1:8081.
    #[arg(long)]
    debug_addr: Option<String>,
    /// Where to serve the webhooks, such as :9443.
    #[arg(long)]
    webhook_addr: Option<String>,
    /// Where the API server reaches them, if not through their Service.
    #[arg(long)]
    webhook_url: Option<String>,
    /// Print the YAML that installs the operator in this namespace, and exit.
    #[arg(long, value_name = "NAMESPACE")]
    manifests: Option<String>,
    /// Share the namespaces among the replicas in so many shards, in place of electing a leader.
    #[arg(long)]
    shards: Option<u32>,
}

fn operator(cluster: &Cluster) -> RuntimeBuilder {
    Runtime::builder(cluster)
        .crd(api::Website::crd())
        .install_crds()
        .controller(reconciler::controller(cluster))
        .needs(Right::events())
        .webhooks(webhooks::all())
        .election(Election::new("website"))
}

fn with_flags(mut builder: RuntimeBuilder, flags: &Flags) -> RuntimeBuilder {
    if let Some(address) = &flags.debug_addr {
        builder = builder.debug(address);
    }
    builder = builder.webhooks(match (&flags.webhook_addr, &flags.webhook_url) {
        (None, None) => None,
        (Some(address), None) => Some(webhooks::all().listen(address)),
        (None, Some(url)) => Some(webhooks::all().url(url)),
        (Some(address), Some(url)) => Some(webhooks::all().listen(address).url(url)),
    });
    if let Some(count) = flags.shards {
        builder = builder.shards("website", count);
    }
    builder.serve(flags.address.as_ref().unwrap_or(&flags.metrics_addr))
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let flags = Flags::parse();
    if let Some(namespace) = &flags.manifests {
        let builder = with_flags(operator(&Cluster::offline(namespace)), &flags);
        print!("{}", builder.manifests("website")?);
        return Ok(());
    }
    tracing_subscriber::fmt::init();
    let cluster = Cluster::infer().await?;
    let runtime = with_flags(operator(&cluster), &flags).start().await?;
    runtime.run().await;
    Ok(())
}
