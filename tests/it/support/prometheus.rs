//! A real Prometheus, which scrapes replicas as the chart's ServiceMonitor would have it.

use std::fs;

use tempfile::TempDir;
use watchkeeper::{
    BoxError,
    testing::{Process, find_binary, free_port},
};

use super::*;

pub struct Prometheus {
    client: kube::Client,
    _process: Process,
    _scratch: TempDir,
}

/// One series of a query's result.
#[derive(Debug)]
pub struct Sample {
    /// As JSON.
    pub labels: String,
    pub value: f64,
}

/// The spec of the chart's PrometheusRule or ServiceMonitor.
pub async fn rendered_spec(kind: &str) -> Value {
    let flags = "--set prometheusRule.enabled=true,prometheusRule.recordPodOwners=true \
        --set serviceMonitor.enabled=true";
    rendered(kind, flags).await[0]["spec"].clone()
}

fn scrape_target(replica: &Operator) -> Value {
    json!({
        "targets": [format!("127.0.0.1:{}", replica.port)],
        "labels": {
            "namespace": "watchkeeper",
            "pod": format!("watchkeeper-{}", replica.port),
            "service": "watchkeeper",
            "container": "watchkeeper",
            "endpoint": "metrics",
        },
    })
}

impl Prometheus {
    pub async fn scraping(replicas: &[Operator]) -> Self {
        let monitor = rendered_spec("ServiceMonitor").await;
        let config = json!({
            "global": {"scrape_interval": "2s"},
            "scrape_configs": [{
                "job_name": "watchkeeper",
                "honor_labels": monitor["endpoints"][0]["honorLabels"],
                "static_configs": Value::from_iter(replicas.iter().map(scrape_target)),
            }],
        });
        let scratch = tempfile::tempdir().unwrap();
        let directory = scratch.path();
        fs::write(directory.join("prometheus.yaml"), config.to_string()).unwrap();
        let port = free_port().unwrap();
        let flags = [
            format!("--config.file={}/prometheus.yaml", directory.display()),
            format!("--storage.tsdb.path={}/data", directory.display()),
            format!("--web.listen-address=127.0.0.1:{port}"),
        ];
        let binary = find_binary("prometheus").unwrap();
        Self {
            client: plain(port),
            _process: Process::spawn(&binary, flags, &directory.join("log")).unwrap(),
            _scratch: scratch,
        }
    }

    pub async fn query(&self, expression: &str) -> Result<Vec<Sample>, BoxError> {
        let encoded: String = form_urlencoded::byte_serialize(expression.as_bytes()).collect();
        let reply = try_text(&self.client, &format!("/api/v1/query?query={encoded}")).await?;
        let reply: Value = serde_json::from_str(&reply)?;
        let sample = |result: &Value| Sample {
            labels: result["metric"].to_string(),
            value: result["value"][1].as_str().unwrap().parse().unwrap(),
        };
        let results = reply["data"]["result"].as_array().unwrap();
        Ok(results.iter().map(sample).collect())
    }

    /// Waits until exactly one series has `part` in its labels, and its value is right.
    pub async fn comes_to_answer(
        &self,
        what: &str,
        expression: &str,
        part: &str,
        is_right: impl Fn(f64) -> bool,
    ) {
        eventually(what, async || -> Result<(), BoxError> {
            let all = self.query(expression).await?;
            let found: Vec<_> = all
                .iter()
                .filter(|sample| sample.labels.contains(part))
                .collect();
            match found[..] {
                [only] if is_right(only.value) => Ok(()),
                _ => Err(format!("{all:?}").into()),
            }
        })
        .await;
    }
}
