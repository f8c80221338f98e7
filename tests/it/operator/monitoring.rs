//! A real Prometheus scrapes two replicas, and every shipped query gets the right answer there.

use std::{collections::BTreeMap, fs};

use tempfile::TempDir;
use watchkeeper::{
    BoxError,
    testing::{Process, find_binary, free_port},
};

use crate::support::*;

async fn rendered_spec(kind: &str) -> Value {
    let flags = "--set prometheusRule.enabled=true,prometheusRule.recordPodOwners=true \
        --set serviceMonitor.enabled=true";
    rendered(kind, flags).await[0]["spec"].clone()
}

/// A directory that holds the chart's rules as `rules.yaml`.
async fn with_rules() -> TempDir {
    let scratch = tempfile::tempdir().unwrap();
    let rules = rendered_spec("PrometheusRule").await.to_string();
    fs::write(scratch.path().join("rules.yaml"), rules).unwrap();
    scratch
}

#[tokio::test]
async fn promtool_accepts_the_rules() {
    let scratch = with_rules().await;
    let line = format!("check rules {}/rules.yaml", scratch.path().display());
    offline("promtool", &line).await;
}

#[tokio::test]
async fn the_rules_pass_their_unit_tests() {
    let scratch = with_rules().await;
    for test in ["alerts_test.yaml", "pod_owners_test.yaml"] {
        let copy = scratch.path().join(test);
        fs::copy(format!("{ROOT}/{CHART}/tests/{test}"), &copy).unwrap();
        offline("promtool", &format!("test rules {}", copy.display())).await;
    }
}

/// A Deployment with three pods, under a quota that has drifted and has an unknown key.
async fn with_a_workload(namespace: &str) -> Admin {
    let home = Admin::shared(namespace).await;
    let set = home.replica_set().await;
    for name in ["a", "b", "c"] {
        home.put("pods", name, child_of(&set, SIZED_POD)).await;
    }
    home.limit("cpu: 1, x.test/unknown: 1").await;
    home.record("cpu: 1").await;
    home.declare_here("owners: {}, quota: {}").await;
    home
}

async fn counting_replica(home: &Admin) -> Operator {
    let replica = Operator::start(shared().await, home, "--leader-elect").await;
    replica
        .shows("watchkeeper_workload_usage", &["Deployment"], &[0.75])
        .await;
    replica
}

async fn one_scrape(namespace: &str) -> String {
    let home = with_a_workload(namespace).await;
    counting_replica(&home).await.get("/metrics").await
}

#[tokio::test]
async fn promtool_accepts_the_metrics() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, one_scrape("linted").await).unwrap();
    let promtool = find_binary("promtool").unwrap();
    let arguments = [
        "-c",
        r#""$0" check metrics <"$1""#,
        promtool.to_str().unwrap(),
        file.path().to_str().unwrap(),
    ];
    run("sh", "/dev/null", &arguments).await.ok();
}

#[tokio::test]
async fn every_metric_is_in_the_manual() {
    let metrics = one_scrape("documented").await;
    assert_contains(&metrics, "# TYPE watchkeeper_workload_usage ");
    let manual = read("docs/metrics.md");
    for line in metrics.lines() {
        if let ["#", "TYPE", family, _] = words(line)[..] {
            let is_documented = manual.contains(&format!("`{family}`"));
            assert!(
                is_documented || family.starts_with("process_"),
                "docs/metrics.md lacks {family}"
            );
        }
    }
}

/// One series of a query's result.
#[derive(Debug)]
struct Sample {
    /// As JSON.
    labels: String,
    value: f64,
}

/// A Prometheus that scrapes two replicas, as the chart's ServiceMonitor would have it.
struct Scene {
    replicas: [Operator; 2],
    client: kube::Client,
    _prometheus: Process,
    _scratch: TempDir,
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

impl Scene {
    async fn new(namespace: &str) -> Self {
        let home = with_a_workload(namespace).await;
        let replicas: [_; 2] =
            tokio::join!(counting_replica(&home), counting_replica(&home)).into();
        let monitor = rendered_spec("ServiceMonitor").await;
        let config = json!({
            "global": {"scrape_interval": "2s"},
            "scrape_configs": [{
                "job_name": "watchkeeper",
                "honor_labels": monitor["endpoints"][0]["honorLabels"],
                "static_configs": replicas.each_ref().map(scrape_target),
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
        let prometheus = Process::spawn(&binary, flags, &directory.join("log")).unwrap();
        let scene = Self {
            replicas,
            client: plain(port),
            _prometheus: prometheus,
            _scratch: scratch,
        };
        let pods = format!("count(watchkeeper_pod_owner_info{{namespace='{namespace}'}})");
        scene
            .comes_to_answer("each replica is scraped", &pods, "", |count| count == 6.0)
            .await;
        scene
    }

    async fn query(&self, expression: &str) -> Result<Vec<Sample>, BoxError> {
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
    async fn comes_to_answer(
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

#[derive(Debug, Clone, Copy)]
enum Expected {
    Exactly(f64),
    Positive,
    NotNegative,
}

impl Expected {
    fn admits(self, value: f64) -> bool {
        match self {
            Self::Exactly(expected) => value == expected,
            Self::Positive => value > 0.0,
            Self::NotNegative => value >= 0.0,
        }
    }
}

/// A panel's query as Grafana would send it, with everything selected.
fn query_of(panel: &Value) -> String {
    let expression = panel["targets"][0]["expr"].as_str().unwrap();
    let mut expression = expression.replace("$__rate_interval", "30s");
    for variable in ["$job", "$cluster", "$namespace", "$key"] {
        expression = expression.replace(variable, ".*");
    }
    expression
}

#[tokio::test]
async fn the_dashboard_counts_two_replicas_once() {
    use Expected::*;

    let scene = Scene::new("monitored").await;
    let ports = scene
        .replicas
        .each_ref()
        .map(|replica| replica.port.to_string());
    // By panel: text in the labels of exactly one series, and its value.
    let mut expected = BTreeMap::from([
        ("Clusters up", ("", Exactly(1.0))),
        ("Leaders", ("", Exactly(1.0))),
        ("Resources not synced", ("", Exactly(0.0))),
        ("Quota keys unknown", ("", Exactly(1.0))),
        ("Cached objects", ("\"pods\"", Exactly(3.0))),
        ("Cache size", ("\"pods\"", Positive)),
        ("Watches", ("\"pods\"", Exactly(1.0))),
        ("Relists", ("\"deployments.apps\"", Exactly(0.0))),
        ("Watch errors", ("\"deployments.apps\"", Exactly(0.0))),
        ("Pods by owner state", ("resolved", Exactly(3.0))),
        (
            "Reconciles",
            (r#""followset","result":"error""#, Exactly(0.0)),
        ),
        ("Reconcile time, 99th percentile", ("followset", Positive)),
        ("Queue depth", ("quotarule", Exactly(0.0))),
        ("API requests", (r#""200","method":"PUT""#, Positive)),
        ("Memory", (&ports[0], Positive)),
        // CPU time is counted in whole seconds, and an idle operator may use none.
        ("CPU", (&ports[1], NotNegative)),
        ("Fullest quotas", ("monitored", Exactly(0.75))),
        ("Quota drift", ("monitored", Exactly(0.25))),
        ("Replenishments", ("cpu", Exactly(0.0))),
        ("Quota usage by workload", ("\"web\"", Exactly(0.75))),
        ("Pods by workload", ("\"web\"", Exactly(3.0))),
    ]);
    let dashboard = yaml(&read("charts/watchkeeper/dashboards/watchkeeper.json"));
    for panel in items(&dashboard["panels"]) {
        if panel["targets"].is_null() {
            continue;
        }
        let title = panel["title"].as_str().unwrap();
        let Some((part, value)) = expected.remove(title) else {
            panic!("nothing is expected of {title}");
        };
        scene
            .comes_to_answer(title, &query_of(panel), part, |found| value.admits(found))
            .await;
    }
    assert!(expected.is_empty(), "{expected:?}");
}

#[tokio::test]
async fn the_recording_rules_count_two_replicas_once() {
    let scene = Scene::new("recorded").await;
    let mut recorded = Vec::new();
    for group in items(&rendered_spec("PrometheusRule").await["groups"]) {
        for rule in items(&group["rules"]) {
            if rule["record"] == "namespace_workload_pod:kube_pod_owner:relabel" {
                recorded.extend(scene.query(rule["expr"].as_str().unwrap()).await.unwrap());
            }
        }
    }
    assert_eq!(recorded.len(), 3, "{recorded:?}");
    for sample in recorded {
        assert_contains(sample.labels, r#""workload":"web""#);
    }
}
