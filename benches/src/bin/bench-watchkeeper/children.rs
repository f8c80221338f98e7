//! An operator that declares three children and a status for each Site.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use anyhow::Result;
use serde_json::{Value, json};
use watchkeeper::{
    cache::Scope,
    cluster::Cluster,
    controller::{Action, Controller, Runtime, Turn},
    k8s_openapi::api::{
        apps::v1::Deployment,
        core::v1::{ConfigMap, Service},
    },
    kube::{ResourceExt, core::DynamicObject},
};
use watchkeeper_benches::SITES;

/// Answers each line of its input with the number of reconciles that have started.
pub async fn run(cluster: &Cluster, namespace: &str) -> Result<()> {
    let cache = cluster.cache();
    let scope = || Scope::namespace(namespace);
    let controller = Controller::new("bench", &cache.follow_resource(SITES.parse()?, scope()))
        .declaring()
        .children(&cache.follow::<ConfigMap>(scope()))
        .children(&cache.follow::<Service>(scope()))
        .children(&cache.follow::<Deployment>(scope()));
    let reconciles = Arc::<AtomicUsize>::default();
    let runtime = Runtime::builder(cluster).start().await?;
    runtime.add(controller.reconcile(reconcile, reconciles.clone()))?;
    for _ in std::io::stdin().lines() {
        println!("{}", reconciles.load(Relaxed));
    }
    Ok(())
}

async fn reconcile(
    site: Arc<DynamicObject>,
    turn: Turn,
    reconciles: Arc<AtomicUsize>,
) -> Result<Action, Infallible> {
    reconciles.fetch_add(1, Relaxed);
    let name = site.name_any();
    let labels = json!({"app": name});
    let child = |api_version: &str, kind: &str, field: &str, content: Value| {
        turn.child(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, field: content}));
    };
    child("v1", "ConfigMap", "data", json!({"index.html": name}));
    let service = json!({"clusterIP": "None", "selector": labels, "ports": [{"port": 80}]});
    child("v1", "Service", "spec", service);
    let deployment = json!({
        "replicas": site.data["spec"]["replicas"],
        "selector": {"matchLabels": labels},
        "template": {
            "metadata": {"labels": labels},
            "spec": {"containers": [{"name": "web", "image": "nginx"}]},
        },
    });
    child("apps/v1", "Deployment", "spec", deployment);
    Ok(Action::await_change())
}
