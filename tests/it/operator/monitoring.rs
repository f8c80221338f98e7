//! A real Prometheus scrapes two replicas, and every shipped query gets the right answer there.

use std::{collections::BTreeMap, fs};

use tempfile::TempDir;
use watchkeeper::testing::find_binary;

use crate::support::*;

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
        .shows(
            "watchkeeper_workload_usage",
            &["Deployment", "'cpu'"],
            &[0.75],
        )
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

/// Two replicas, and a Prometheus that has scraped both.
async fn two_scraped(home: &Admin) -> ([Operator; 2], Prometheus) {
    let replicas: [_; 2] = tokio::join!(counting_replica(home), counting_replica(home)).into();
    let prometheus = Prometheus::scraping(&replicas).await;
    let pods = format!(
        "count(watchkeeper_pod_owner_info{{namespace='{}'}})",
        home.namespace
    );
    prometheus
        .comes_to_answer("each replica is scraped", &pods, "", |count| count == 6.0)
        .await;
    (replicas, prometheus)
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

    let home = with_a_workload("monitored").await;
    home.merge("replicasets", "web-1", "spec: {replicas: 4}")
        .await;
    home.merge("resourcequotas", "q/status", "status: {hard: {cpu: 1}}")
        .await;
    let shared = json!({"namespaces": {"include": ["monitored"]}, "hard": {"pods": 6}});
    home.declare("sharedquotas", "monitored", shared).await;
    let unserved = "spec: {hard: {count/absents.monitored.test: 1}}";
    home.put("resourcequotas", "unserved", unserved).await;
    let (replicas, prometheus) = two_scraped(&home).await;
    let ports = replicas.each_ref().map(|replica| replica.port.to_string());
    // By panel: text in the labels of exactly one series, and its value.
    let mut expected = BTreeMap::from([
        ("Clusters up", ("", Exactly(1.0))),
        ("Leaders", ("", Exactly(1.0))),
        ("Resources not synced", ("", Exactly(0.0))),
        ("Quota keys unknown", ("", Exactly(2.0))),
        ("Not readable", ("absents.monitored.test", Exactly(1.0))),
        ("Blocked workloads", ("\"cpu\"", Exactly(1.0))),
        ("Fullest SharedQuotas", ("monitored", Exactly(0.5))),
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
        (
            "Quota usage by workload",
            (r#""resource":"cpu""#, Exactly(0.75)),
        ),
        ("Pods by workload", ("\"web\"", Exactly(3.0))),
    ]);
    let dashboard = yaml(&read("charts/watchkeeper/dashboards/watchkeeper.json"));
    let first = items(&dashboard["panels"])[1..4]
        .iter()
        .map(|panel| panel["title"].clone());
    let came_for = [
        "Fullest quotas",
        "Blocked workloads",
        "Quota usage by workload",
    ];
    assert_eq!(Value::from_iter(first), json!(came_for));
    for panel in items(&dashboard["panels"]) {
        if panel["targets"].is_null() {
            continue;
        }
        let title = panel["title"].as_str().unwrap();
        let Some((part, value)) = expected.remove(title) else {
            panic!("nothing is expected of {title}");
        };
        prometheus
            .comes_to_answer(title, &query_of(panel), part, |found| value.admits(found))
            .await;
    }
    assert!(expected.is_empty(), "{expected:?}");
}

#[tokio::test]
async fn the_recording_rules_count_two_replicas_once() {
    let (_replicas, prometheus) = two_scraped(&with_a_workload("recorded").await).await;
    let mut recorded = Vec::new();
    for group in items(&rendered_spec("PrometheusRule").await["groups"]) {
        for rule in items(&group["rules"]) {
            if rule["record"] == "namespace_workload_pod:kube_pod_owner:relabel" {
                recorded.extend(
                    prometheus
                        .query(rule["expr"].as_str().unwrap())
                        .await
                        .unwrap(),
                );
            }
        }
    }
    assert_eq!(recorded.len(), 3, "{recorded:?}");
    for sample in recorded {
        assert_contains(sample.labels, r#""workload":"web""#);
    }
}
