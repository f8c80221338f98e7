//! An operator that declares its children and its status. A Website runs a Deployment that serves a
//! ConfigMap, and is rolled out again when that ConfigMap changes.

use std::sync::Arc;

use clap::Parser;
use k8s_openapi::{
    api::{apps::v1::Deployment, core::v1::ConfigMap, policy::v1::PodDisruptionBudget},
    apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::{CustomResource, CustomResourceExt, ResourceExt, core::PartialObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use watchkeeper::{
    BoxError,
    cache::{Scope, View},
    cluster::{Cluster, Writer},
    controller::{Action, Controller, Election, Runtime, Terminal, Turn},
};

#[derive(Parser)]
struct Flags {
    /// Where to serve /metrics, /healthz and /readyz.
    #[arg(long, default_value = ":8080")]
    metrics_addr: String,
    /// Where to serve /debug/controllers, such as 127.0.0.1:8081.
    #[arg(long)]
    debug_addr: Option<String>,
    /// The same as --metrics-addr.
    #[arg(hide = true)]
    address: Option<String>,
}

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, schemars::JsonSchema)]
#[kube(
    group = "example.com",
    version = "v1",
    kind = "Website",
    namespaced,
    status = "WebsiteStatus"
)]
struct WebsiteSpec {
    /// The name of the ConfigMap that holds the pages.
    content: String,
    replicas: i32,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, schemars::JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct WebsiteStatus {
    observed_generation: i64,
    conditions: Vec<Condition>,
}

/// As metadata, so that no ConfigMap's data is fetched.
type Contents = View<PartialObjectMeta<ConfigMap>>;

async fn reconcile(
    site: Arc<Website>,
    turn: Turn,
    contents: Arc<Contents>,
) -> Result<Action, BoxError> {
    let WebsiteSpec { content, replicas } = &site.spec;
    if *replicas < 0 {
        return Err(Terminal::because("InvalidSpec", "replicas is negative").into());
    }
    let namespace = site.namespace().unwrap_or_default();
    let Some(pages) = contents.entry(&namespace, content)? else {
        return Err(
            Terminal::because("NoContent", format!("there is no ConfigMap {content}")).into(),
        );
    };
    turn.child(deployment(&site, pages.resource_version()));
    if *replicas > 1 {
        turn.child(disruption_budget(&site));
    }
    Ok(Action::await_change())
}

fn labels(site: &Website) -> Value {
    json!({"example.com/website": site.name_any()})
}

fn deployment(site: &Website, content_version: u64) -> Value {
    let version = json!({"example.com/content-version": content_version.to_string()});
    let mount = json!({"name": "pages", "mountPath": "/usr/share/nginx/html"});
    let pod = json!({
        "containers": [{"name": "web", "image": "nginx", "volumeMounts": [mount]}],
        "volumes": [{"name": "pages", "configMap": {"name": site.spec.content}}],
    });
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": site.name_any()},
        "spec": {
            "replicas": site.spec.replicas,
            "selector": {"matchLabels": labels(site)},
            "template": {"metadata": {"labels": labels(site), "annotations": version}, "spec": pod},
        },
    })
}

fn disruption_budget(site: &Website) -> Value {
    json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": site.name_any()},
        "spec": {"maxUnavailable": 1, "selector": {"matchLabels": labels(site)}},
    })
}

/// This is where to undo what garbage collection cannot, such as a DNS record.
async fn retire(site: Arc<Website>, writer: Writer) -> Result<(), BoxError> {
    // A namespace that is being deleted takes no more Events.
    if let Err(error) = writer.event(&*site, "Retired", "The site is offline").await {
        tracing::info!(site = site.name_any(), %error, "there is no Event of its end");
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let flags = Flags::parse();
    tracing_subscriber::fmt::init();
    let cluster = Cluster::infer().await?;
    let writer = cluster.writer("website");
    writer.apply(&Website::crd()).await?;

    let cache = cluster.cache();
    let contents: Contents = cache.follow(Scope::all());
    let controller = Controller::new("website", &cache.follow::<Website>(Scope::all()))
        .references(&contents, |site| [site.spec.content.clone()])
        .declaring()
        .children(&cache.follow::<Deployment>(Scope::all()))
        .children(&cache.follow::<PodDisruptionBudget>(Scope::all()))
        .finalizer("example.com/retire", move |site| {
            retire(site, writer.clone())
        });

    let mut runtime = Runtime::builder(&cluster)
        .election(Election::new("website"))
        .serve(flags.address.unwrap_or(flags.metrics_addr));
    if let Some(address) = flags.debug_addr {
        runtime = runtime.debug(address);
    }
    let runtime = runtime.start().await?;
    runtime.add(controller.reconcile(reconcile, Arc::new(contents)))?;
    runtime.run().await;
    Ok(())
}
