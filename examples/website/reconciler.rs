//! What a Website should have.

use std::sync::Arc;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::{core::v1::ConfigMap, policy::v1::PodDisruptionBudget};
use kube::ResourceExt;
use kube::core::PartialObjectMeta;
use serde_json::{Value, json};
use watchkeeper::{
    BoxError,
    cache::{Scope, View},
    cluster::{Cluster, Writer},
    controller::{Action, Controller, Runnable, Terminal, Turn},
};

use crate::api::Website;

/// As metadata, so that no ConfigMap's data is fetched.
type Contents = View<PartialObjectMeta<ConfigMap>>;

pub fn controller(cluster: &Cluster) -> Runnable {
    let cache = cluster.cache();
    let contents: Contents = cache.follow(Scope::all());
    let writer = cluster.writer("website");
    Controller::new("website", &cache.follow::<Website>(Scope::all()))
        .references(&contents, |site| [site.spec.content.clone()])
        .declaring()
        .children(&cache.follow::<Deployment>(Scope::all()))
        .children(&cache.follow::<PodDisruptionBudget>(Scope::all()))
        .finalizer("example.com/retire", move |site| {
            retire(site, writer.clone())
        })
        .reconcile(reconcile, Arc::new(contents))
}

async fn reconcile(
    site: Arc<Website>,
    turn: Turn,
    contents: Arc<Contents>,
) -> Result<Action, BoxError> {
    if site.spec.replicas < 0 {
        return Err(Terminal::because("InvalidSpec", "replicas is negative").into());
    }
    let namespace = site.namespace().unwrap_or_default();
    let Some(pages) = contents.entry(&namespace, &site.spec.content)? else {
        let cause = format!("there is no ConfigMap {}", site.spec.content);
        return Err(Terminal::because("NoContent", cause).into());
    };
    turn.child(deployment(&site, pages.resource_version()));
    if site.spec.replicas > 1 {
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
