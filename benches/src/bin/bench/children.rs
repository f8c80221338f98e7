//! Owners with three children each: an operator brings them about, and is then restarted.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};
use watchkeeper::{
    cache::{Query, Scope},
    cluster::Cluster,
};
use watchkeeper_benches::{Request, SITES};

use crate::{Stage, contender::Running, figures::Figures, operator::samples};

const DEFINITION: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: sites.bench.watchkeeper.dev}
spec:
  group: bench.watchkeeper.dev
  scope: Namespaced
  names: {plural: sites, kind: Site}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
";
const CHILDREN: [&str; 3] = ["configmaps", "services", "deployments.apps"];
const WAIT_LIMIT: Duration = Duration::from_secs(600);

/// A name, a library, and how it writes.
const OPERATORS: [(&str, &str, Option<&str>); 3] = [
    ("watchkeeper", "watchkeeper", None),
    (
        "controller-runtime, CreateOrUpdate",
        "controller-runtime",
        None,
    ),
    (
        "controller-runtime, server-side apply",
        "controller-runtime",
        Some("--apply"),
    ),
];

/// Each round starts with another operator, and each trial has a namespace of its own.
pub async fn compare(
    stage: &Stage,
    owners: usize,
    rounds: u8,
) -> Result<Vec<(&'static str, Figures)>> {
    stage.apply(DEFINITION).await?;
    let mut results = Vec::from(OPERATORS.map(|(name, ..)| (name, Figures::default())));
    for round in 0..usize::from(rounds) {
        for turn in 0..OPERATORS.len() {
            let number = (round + turn) % OPERATORS.len();
            let (name, library, flag) = OPERATORS[number];
            let namespace = format!("sites-{round}-{number}");
            let mut flags = vec![format!("--sites-in={namespace}")];
            flags.extend(flag.map(String::from));
            let start = || Running::start(library, &stage.plane.kubeconfig(), &flags);
            let figures = trial(stage, &namespace, owners, start)
                .await
                .context(name)?;
            eprintln!("round {}, {name}{figures}", round + 1);
            results[number].1.append(figures);
        }
    }
    Ok(results)
}

async fn trial(
    stage: &Stage,
    namespace: &str,
    owners: usize,
    start: impl Fn() -> Result<Running>,
) -> Result<Figures> {
    let cluster = stage
        .plane
        .cluster()
        .await
        .map_err(|error| anyhow!(error))?;
    create_sites(stage, &cluster, namespace, owners).await?;
    stage.collect_server_garbage().await?;
    let mut figures = Figures::default();

    let before = writes(stage).await?;
    let server_cpu = stage.server_cpu().await?;
    let started = Instant::now();
    let running = start()?;
    timeout(WAIT_LIMIT, all_observed(&cluster, namespace)).await??;
    figures.add("time to converge, s", started.elapsed().as_secs_f64());
    running.usage.idle().await?;
    figures.add("writes", writes(stage).await? - before);
    figures.add("CPU, s", running.usage.cpu()?);
    figures.add(
        "the API server's CPU, s",
        stage.server_cpu().await? - server_cpu,
    );
    figures.add("peak RSS, MiB", running.usage.peak_rss()?);
    running.stop().await?;
    for resource in CHILDREN {
        let view = cluster
            .cache()
            .live_resource(resource.parse()?, Scope::namespace(namespace));
        let count = view.read(&Query::all()).await?.len();
        ensure!(count == owners, "there are {count} {resource}");
    }

    let before = writes(stage).await?;
    let started = Instant::now();
    let mut running = start()?;
    running
        .until(&Request::Reconciles, |count: usize| count >= owners)
        .await?;
    figures.add(
        "after a restart: time to reconcile all, s",
        started.elapsed().as_secs_f64(),
    );
    running.usage.idle().await?;
    figures.add("after a restart: writes", writes(stage).await? - before);
    running.stop().await?;
    Ok(figures)
}

async fn create_sites(
    stage: &Stage,
    cluster: &Cluster,
    namespace: &str,
    count: usize,
) -> Result<()> {
    let manifest =
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}});
    stage.apply(&manifest.to_string()).await?;
    let api = cluster
        .cache()
        .api(&SITES.parse()?, Some(namespace))
        .await?;
    let create = async |number| {
        let site = serde_json::from_value(json!({
            "apiVersion": "bench.watchkeeper.dev/v1",
            "kind": "Site",
            "metadata": {"name": format!("site-{number}")},
            "spec": {"replicas": 2},
        }))?;
        api.create(&Default::default(), &site).await?;
        anyhow::Ok(())
    };
    stream::iter(0..count)
        .map(Ok)
        .try_for_each_concurrent(8, create)
        .await
}

/// Each operator writes a Site's status after its children.
async fn all_observed(cluster: &Cluster, namespace: &str) -> Result<()> {
    let sites = cluster
        .cache()
        .follow_resource(SITES.parse()?, Scope::namespace(namespace));
    sites.synced(WAIT_LIMIT).await?;
    for site in sites.entries(&Query::all())? {
        loop {
            let site = sites.accept_stale().entry(namespace, site.name())?;
            let site: Value = site.context("a Site is gone")?.decode()?;
            if site["status"]["observedGeneration"] == 1 {
                break;
            }
            sleep(Duration::from_millis(50)).await;
        }
    }
    Ok(())
}

/// The requests so far that could change a Site or a child, by the API server's own count.
async fn writes(stage: &Stage) -> Result<f64> {
    let request = http::Request::get("/metrics").body(Vec::new())?;
    let metrics = stage.client().await?.request_text(request).await?;
    let is_read = |line: &&str| {
        ["GET", "LIST", "WATCH"]
            .iter()
            .any(|verb| line.contains(&format!("verb=\"{verb}\"")))
    };
    let metrics = Vec::from_iter(metrics.lines().filter(|line| !is_read(line))).join("\n");
    let of = |resource| {
        let label = format!(",resource=\"{resource}\"");
        samples(&metrics, "apiserver_request_total", &label).sum::<f64>()
    };
    Ok(["sites", "configmaps", "services", "deployments"]
        .map(of)
        .iter()
        .sum())
}
