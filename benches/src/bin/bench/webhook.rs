//! What it costs to have a limit enforced: creates under Report and under Deny.

use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, stream};
use serde_json::json;
use tokio::time::{Instant, sleep};
use watchkeeper::{
    k8s_openapi::api::core::v1::ConfigMap,
    kube::{
        self, Api,
        api::{ObjectMeta, PostParams},
    },
    testing::free_port,
};

use crate::{
    Stage,
    data::{self, BUSY},
    figures::{Figures, quantile},
    operator::Operator,
};

const KEY: &str = "example.com/size";
const HARD: u64 = 1_000_000;
const ONE_BY_ONE: usize = 200;
/// These open the connections of the clients and of the API server, and are not measured.
const WARM_UP: usize = 200;
const IN_A_BURST: usize = 3000;
const CLIENTS: usize = 16;

/// What limits the key of the rule.
#[derive(Clone, Copy, PartialEq)]
pub enum Limit {
    /// One in the busy namespace.
    ResourceQuota,
    /// One over all namespaces, in which the creates are spread at random.
    SharedQuota,
}

/// The ConfigMaps of each namespace that is written to.
type Maps = [Api<ConfigMap>];

pub async fn trial(stage: &Stage, limit: Limit) -> Result<Figures> {
    let address = format!("127.0.0.1:{}", free_port()?);
    let flags = [
        format!("--webhook-addr={address}"),
        format!("--webhook-url=https://{address}"),
    ];
    let operator = Operator::start(stage, &flags).await?;
    let namespaces = match limit {
        Limit::SharedQuota => stage.data.namespaces.clone(),
        Limit::ResourceQuota => {
            let hard = json!({KEY: HARD.to_string()});
            let quota = data::quota(BUSY, "size", &hard, &json!({KEY: "0"}));
            stage.etcd.put(&quota).await?;
            vec![BUSY.into()]
        }
    };
    operator.follow().await?;

    let client = stage.client().await?;
    let maps_in = |namespace: &String| Api::namespaced(client.clone(), namespace);
    let maps = Vec::from_iter(namespaces.iter().map(maps_in));
    enforce(stage, &operator, &maps, limit, "Deny").await?;
    let with = measure(stage, &operator, &maps).await?;
    enforce(stage, &operator, &maps, limit, "Report").await?;
    let without = measure(stage, &operator, &maps).await?;
    operator.stop().await?;

    let mut figures = Figures::default();
    figures.add("a create without it, median, ms", without.median);
    figures.add("a create with it, median, ms", with.median);
    figures.add("added to the median, ms", with.median - without.median);
    figures.add("a create without it, p99, ms", without.p99);
    figures.add("a create with it, p99, ms", with.p99);
    figures.add("creates a second without it, 16 clients", without.rate);
    figures.add("creates a second with it, 16 clients", with.rate);
    figures.add(
        "ratio of the rate with it to that without",
        with.rate / without.rate,
    );
    figures.add(
        "the API server's CPU a create without it, ms",
        without.server_cpu,
    );
    figures.add("the API server's CPU a create with it, ms", with.server_cpu);
    figures.add(
        "the operator's CPU a create without it, ms",
        without.operator_cpu,
    );
    figures.add("the operator's CPU a create with it, ms", with.operator_cpu);
    figures.add(
        "the operator's requests for 100 creates without it",
        without.requests,
    );
    figures.add(
        "the operator's requests for 100 creates with it",
        with.requests,
    );
    figures.add("creates that failed with it", with.failed as f64);
    Ok(figures)
}

/// Applies the rule, and waits until a ConfigMap that is too large is treated accordingly.
async fn enforce(
    stage: &Stage,
    operator: &Operator,
    maps: &Maps,
    limit: Limit,
    enforcement: &str,
) -> Result<()> {
    let rule = json!({
        "apiVersion": "watchkeeper.dev/v1", "kind": "QuotaRule", "metadata": {"name": "size"},
        "spec": {
            "key": KEY, "resource": "configmaps", "enforcement": enforcement,
            "where": "has(object.data)", "sum": "object.data.size",
        },
    });
    stage.apply(&rule.to_string()).await?;
    if limit == Limit::SharedQuota {
        let shared = json!({
            "apiVersion": "watchkeeper.dev/v1", "kind": "SharedQuota", "metadata": {"name": "size"},
            "spec": {"namespaces": {"include": ["thin-*"]}, "hard": {KEY: HARD}, "enforcement": enforcement},
        });
        stage.apply(&shared.to_string()).await?;
    }
    let is_in_force = async || {
        Ok(match create(maps, 2 * HARD, true).await {
            Ok(()) => enforcement == "Report",
            Err(error) => enforcement == "Deny" && error.to_string().contains("exceeded quota"),
        })
    };
    operator
        .until(enforcement, Duration::from_millis(100), is_in_force)
        .await?;
    // The API server learns of a changed webhook configuration a moment later.
    sleep(Duration::from_secs(2)).await;
    operator.usage().idle().await
}

struct Creates {
    median: f64,
    p99: f64,
    rate: f64,
    failed: usize,
    /// In milliseconds for each create of the burst.
    server_cpu: f64,
    operator_cpu: f64,
    /// The operator's, for 100 of them.
    requests: f64,
}

async fn measure(stage: &Stage, operator: &Operator, maps: &Maps) -> Result<Creates> {
    let mut times = Vec::new();
    for _ in 0..ONE_BY_ONE {
        let started = Instant::now();
        create(maps, 1, false).await?;
        times.push(started.elapsed().as_secs_f64() * 1e3);
    }
    burst(maps, WARM_UP).await;

    let requests =
        async || anyhow::Ok(operator.requests("GET").await? + operator.requests("PUT").await?);
    let requests_before = requests().await?;
    let server_before = stage.server_cpu().await?;
    let operator_before = operator.usage().cpu()?;
    let started = Instant::now();
    let created = burst(maps, IN_A_BURST).await;
    let took = started.elapsed();
    let each = |total: f64| total / IN_A_BURST as f64;
    Ok(Creates {
        median: quantile(&times, 0.5),
        p99: quantile(&times, 0.99),
        rate: created as f64 / took.as_secs_f64(),
        failed: IN_A_BURST - created,
        operator_cpu: each(operator.usage().cpu()? - operator_before) * 1e3,
        server_cpu: each(stage.server_cpu().await? - server_before) * 1e3,
        requests: each(requests().await? - requests_before) * 100.0,
    })
}

/// Returns how many were created.
async fn burst(maps: &Maps, count: usize) -> usize {
    stream::iter(0..count)
        .map(|_| create(maps, 1, false))
        .buffer_unordered(CLIENTS)
        .filter(|created| std::future::ready(created.is_ok()))
        .count()
        .await
}

async fn create(maps: &Maps, size: u64, dry_run: bool) -> kube::Result<()> {
    let map = ConfigMap {
        metadata: ObjectMeta {
            generate_name: Some("sized-".into()),
            ..ObjectMeta::default()
        },
        data: Some([("size".into(), size.to_string())].into()),
        ..ConfigMap::default()
    };
    let params = PostParams {
        dry_run,
        field_manager: None,
    };
    maps[fastrand::usize(..maps.len())]
        .create(&params, &map)
        .await?;
    Ok(())
}
