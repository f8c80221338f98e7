//! A real Prometheus scrapes two replicas, and every shipped query gets the right answer there.

use std::{collections::BTreeMap, fs};

use watchkeeper::testing::{Process, find_binary, free_port};

use crate::{
    chart::values as chart, operator::owners::TEMPLATE, quota::replenish::SIZED_POD, support::*,
};

#[tokio::test]
async fn dashboards_and_rules_count_two_replicas_once() {
    let (plane, home, scratch) = (
        shared().await,
        Admin::new(shared().await, "monitored").await,
        tempfile::tempdir().unwrap(),
    );
    let at = |name: &str| scratch.path().join(name).display().to_string();
    let rendered = chart::render(
        "--set prometheusRule.enabled=true,prometheusRule.recordPodOwners=true,serviceMonitor.enabled=true",
    )
    .await;
    let spec = |kind: &str| {
        rendered
            .iter()
            .find(|object| object["kind"] == kind)
            .unwrap()["spec"]
            .clone()
    };
    fs::write(at("rules.yaml"), spec("PrometheusRule").to_string()).unwrap();
    run(
        "promtool",
        "/dev/null",
        &["check", "rules", &at("rules.yaml")],
    )
    .await
    .ok();
    for test in ["alerts_test.yaml", "pod_owners_test.yaml"] {
        fs::copy(format!("{ROOT}/charts/watchkeeper/tests/{test}"), at(test)).unwrap();
        run("promtool", "/dev/null", &["test", "rules", &at(test)])
            .await
            .ok();
    }

    let deployment = home
        .put("deployments", "web", TEMPLATE.replace("NAME", "web"))
        .await;
    let set = home
        .put(
            "replicasets",
            "web-1",
            under(reference(&deployment), &TEMPLATE.replace("NAME", "web")),
        )
        .await;
    for name in ["a", "b", "c"] {
        home.put("pods", name, under(reference(&set), SIZED_POD))
            .await;
    }
    home.put(
        "resourcequotas",
        "q",
        "spec: {hard: {cpu: 1, x.test/unknown: 1}}",
    )
    .await;
    home.patch("resourcequotas", "q/status", "status: {used: {cpu: 1}}")
        .await
        .unwrap();
    home.declare(
        "followsets",
        "monitored",
        "{namespaces: {include: [monitored]}, owners: {}, quota: {}}",
    )
    .await;
    let replicas = <[_; 2]>::from(tokio::join!(
        Operator::start(plane, &home, "--leader-elect"),
        Operator::start(plane, &home, "--leader-elect")
    ));
    replicas[0]
        .shows("watchkeeper_workload_usage", &["Deployment"], &[0.75])
        .await;
    let metrics = replicas[0].get("/metrics").await;
    fs::write(at("metrics"), &metrics).unwrap();
    run(
        "sh",
        "/dev/null",
        &[
            "-c",
            r#""$0" check metrics <"$1""#,
            find_binary("promtool").unwrap().to_str().unwrap(),
            &at("metrics"),
        ],
    )
    .await
    .ok();
    let manual = read("docs/metrics.md");
    for family in metrics
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next())
        .filter(|name| !name.starts_with("process_"))
    {
        assert!(
            manual.contains(&format!("`{family}`")),
            "docs/metrics.md lacks {family}"
        );
    }

    let target = |replica: &Operator| {
        let labels = json!({"namespace": "watchkeeper", "pod": format!("watchkeeper-{}", replica.port), "service": "watchkeeper", "container": "watchkeeper", "endpoint": "metrics"});
        json!({"targets": [format!("127.0.0.1:{}", replica.port)], "labels": labels})
    };
    let job = json!({"job_name": "watchkeeper", "honor_labels": spec("ServiceMonitor")["endpoints"][0]["honorLabels"], "static_configs": replicas.each_ref().map(target)});
    let config = json!({"global": {"scrape_interval": "2s"}, "scrape_configs": [job]});
    fs::write(at("prometheus.yaml"), config.to_string()).unwrap();
    let port = free_port().unwrap();
    let flags = [
        format!("--config.file={}", at("prometheus.yaml")),
        format!("--storage.tsdb.path={}", at("data")),
        format!("--web.listen-address=127.0.0.1:{port}"),
    ];
    let _prometheus = Process::spawn(
        &find_binary("prometheus").unwrap(),
        flags,
        at("log").as_ref(),
    )
    .unwrap();
    let query = async |expression: &str| -> Vec<(String, f64)> {
        let reply = text(
            &plain(port),
            &format!(
                "/api/v1/query?query={}",
                form_urlencoded::byte_serialize(expression.as_bytes()).collect::<String>()
            ),
        )
        .await;
        let results = serde_json::from_str::<Value>(&reply).unwrap_or_default()["data"]["result"]
            .as_array()
            .cloned()
            .unwrap_or_default();
        results
            .iter()
            .map(|result| {
                (
                    result["metric"].to_string(),
                    result["value"][1].as_str().unwrap().parse().unwrap(),
                )
            })
            .collect()
    };

    // By panel: text in the labels of exactly one series, and its value if that is known.
    let mut expected = BTreeMap::from([
        ("Clusters up", ("", Some(1.0))),
        ("Leaders", ("", Some(1.0))),
        ("Resources not synced", ("", Some(0.0))),
        ("Quota keys unknown", ("", Some(1.0))),
        ("Cached objects", ("\"pods\"", Some(3.0))),
        ("Cache size", ("\"pods\"", None)),
        ("Watches", ("\"pods\"", Some(1.0))),
        ("Relists", ("\"deployments.apps\"", Some(0.0))),
        ("Watch errors", ("\"deployments.apps\"", Some(0.0))),
        ("Pods by owner state", ("resolved", Some(3.0))),
        (
            "Reconciles",
            ("\"followset\",\"result\":\"error\"", Some(0.0)),
        ),
        ("Reconcile time, 99th percentile", ("followset", None)),
        ("Queue depth", ("quotarule", Some(0.0))),
        ("API requests", ("\"200\",\"method\":\"PUT\"", None)),
        ("Memory", (&*format!("{}", replicas[0].port).leak(), None)),
        ("CPU", (&*format!("{}", replicas[1].port).leak(), None)),
        ("Fullest quotas", ("monitored", Some(0.75))),
        ("Quota drift", ("monitored", Some(0.25))),
        ("Replenishments", ("cpu", Some(0.0))),
        ("Quota usage by workload", ("\"web\"", Some(0.75))),
        ("Pods by workload", ("\"web\"", Some(3.0))),
    ]);
    let dashboard = yaml(&read("charts/watchkeeper/dashboards/watchkeeper.json"));
    for panel in dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|panel| panel["targets"].is_array())
    {
        let (title, expression) = (
            panel["title"].as_str().unwrap(),
            panel["targets"][0]["expr"].as_str().unwrap(),
        );
        let expression = words("$job $cluster $namespace $key").into_iter().fold(
            expression.replace("$__rate_interval", "30s"),
            |text, name| text.replace(name, ".*"),
        );
        let (part, value) = expected
            .remove(title)
            .unwrap_or_else(|| panic!("nothing is expected of {title}"));
        eventually(title, async || {
            let all = query(&expression).await;
            let found: Vec<f64> =
                all.iter().filter(|(labels, _)| labels.contains(part)).map(|(_, value)| *value).collect();
            // CPU time is counted in whole seconds, and an idle operator may use none.
if matches!(found[..], [only] if value.map_or(only > 0.0 || (title == "CPU" && only == 0.0), |value| only == value)) {
                Ok(())
            } else {
                Err(all)
            }
        })
        .await;
    }
    assert!(expected.is_empty(), "{expected:?}");
    assert_eq!(
        query("count(watchkeeper_pod_owner_info{namespace='monitored'})").await[0].1,
        6.0
    );
    let rules = spec("PrometheusRule")["groups"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|group| group["rules"].as_array().unwrap().clone())
        .collect::<Vec<_>>();
    let mut recorded = Vec::new();
    for rule in rules
        .iter()
        .filter(|rule| rule["record"] == "namespace_workload_pod:kube_pod_owner:relabel")
    {
        recorded.extend(query(rule["expr"].as_str().unwrap()).await);
    }
    assert!(
        recorded.len() == 3
            && recorded
                .iter()
                .all(|(labels, _)| labels.contains(r#""workload":"web""#)),
        "{recorded:?}"
    );
}
