//! An operator with a child, a status, a finalizer and an index. A Website runs a Deployment that
//! serves a ConfigMap, and is rolled out again when that ConfigMap changes.

use std::sync::Arc;

use k8s_openapi::{
    api::{apps::v1::Deployment, core::v1::ConfigMap},
    apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::{Api, CustomResource, CustomResourceExt, ResourceExt, core::PartialObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::json;
use watchkeeper::{
    BoxError,
    cache::{self, Entry, Index, Query, Scope, View},
    cluster::{Cluster, Writer, condition},
    controller::{
        Action, Controller, Election, Key, Runtime, Terminal,
        finalizer::{Event, finalizer},
        predicate,
    },
};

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

#[derive(Clone, Debug, Deserialize, Serialize, schemars::JsonSchema)]
struct WebsiteStatus {
    #[serde(default)]
    conditions: Vec<Condition>,
}

struct Context {
    cluster: Cluster,
    writer: Writer,
    contents: View<PartialObjectMeta<ConfigMap>>,
    deployments: View<Deployment>,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Kube(#[from] kube::Error),
    #[error(transparent)]
    Cache(#[from] cache::Error),
    #[error("the spec is unusable: {0}")]
    Spec(#[from] Terminal),
}

async fn reconcile(site: Arc<Website>, context: Arc<Context>) -> Result<Action, BoxError> {
    let namespace = site.namespace().unwrap_or_default();
    let api = Api::namespaced(context.cluster.client(), &namespace);
    let step = |event| async {
        match event {
            Event::Apply(site) => apply(&site, &context).await,
            Event::Cleanup(site) => retire(&site, &context).await,
        }
    };
    Ok(finalizer(&api, "example.com/retire", site, step).await?)
}

async fn apply(site: &Website, context: &Context) -> Result<Action, Error> {
    let writer = &context.writer;
    let namespace = site.namespace().unwrap_or_default();
    if site.spec.replicas < 0 {
        return Err(Terminal::new("replicas is negative").into());
    }
    let Some(content) = context.contents.entry(&namespace, &site.spec.content)? else {
        let not_ready = condition(site, "Ready", false, "NoContent", "");
        writer.set_condition(site, not_ready).await?;
        return Ok(Action::await_change());
    };
    writer
        .apply_owned(site, deployment(site, &content)?)
        .await?;

    let running = context
        .deployments
        .get(&namespace, &site.name_any())
        .await?;
    let ready_replicas = running
        .and_then(|running| running.status.as_ref()?.ready_replicas)
        .unwrap_or(0);
    let message = format!(
        "{ready_replicas} of {} replicas are ready",
        site.spec.replicas
    );
    let is_ready = ready_replicas >= site.spec.replicas;
    let ready = condition(site, "Ready", is_ready, "Deployed", &message);
    writer.set_condition(site, ready).await?;
    Ok(Action::await_change())
}

async fn retire(site: &Website, context: &Context) -> Result<Action, Error> {
    // This is where to undo what garbage collection cannot, such as a DNS record.
    let writer = &context.writer;
    if let Err(error) = writer.event(site, "Retired", "The site is offline").await {
        eprintln!("no Event for {}: {error}", site.name_any());
    }
    Ok(Action::await_change())
}

fn deployment<K>(site: &Website, content: &Entry<K>) -> Result<Deployment, Terminal> {
    let labels = json!({"example.com/website": site.name_any()});
    let version = json!({"example.com/content-version": content.resource_version().to_string()});
    let mount = json!({"name": "pages", "mountPath": "/usr/share/nginx/html"});
    let pod = json!({
        "containers": [{"name": "web", "image": "nginx", "volumeMounts": [mount]}],
        "volumes": [{"name": "pages", "configMap": {"name": content.name()}}],
    });
    let template = json!({"metadata": {"labels": labels, "annotations": version}, "spec": pod});
    let spec = json!({
        "replicas": site.spec.replicas,
        "selector": {"matchLabels": labels},
        "template": template,
    });
    serde_json::from_value(json!({"metadata": {"name": site.name_any()}, "spec": spec}))
        .map_err(Terminal::new)
}

/// The Websites that serve a ConfigMap.
fn users_of<K>(content: &Entry<K>, sites: &View<Website>, by_content: &Index) -> Vec<Key> {
    let query = Query::namespace(content.namespace()).index(by_content, content.name());
    match sites.entries(&query) {
        Ok(users) => users.iter().map(Key::from).collect(),
        // The Websites have not synced yet. Each of them is reconciled once they have.
        Err(_) => Vec::new(),
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let cluster = Cluster::infer().await?;
    let writer = cluster.writer("website");
    writer.apply(&Website::crd()).await?;

    let cache = cluster.cache();
    let sites = cache.follow::<Website>(Scope::all());
    let contents = cache.follow(Scope::all());
    let deployments = cache.follow(Scope::all());

    let by_content = Index::new(|site: Website| [site.spec.content]);
    let all_sites = sites.accept_stale();
    let changed_specs = predicate::when(&sites, predicate::generation_changed);
    let controller = Controller::new("website", changed_specs)
        .owns(&deployments)
        .watches(&contents, move |content| {
            users_of(content, &all_sites, &by_content)
        });

    let address = std::env::args().nth(1).unwrap_or(":8080".into());
    let runtime = Runtime::builder(&cluster)
        .election(Election::new("website"))
        .serve(address)
        .start()
        .await?;
    let context = Context {
        cluster,
        writer,
        contents,
        deployments,
    };
    runtime.add(controller.reconcile(reconcile, Arc::new(context)))?;
    runtime.run().await;
    Ok(())
}
