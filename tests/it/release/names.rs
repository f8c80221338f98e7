//! No CRD field, flag, route, metric or chart value of a release goes missing.

use std::collections::BTreeSet;

use watchkeeper::testing::free_port;

use crate::support::{releases::assert_kept, *};

/// Adds a line for each field of a JSON schema, with its type, default and allowed values. An
/// object's required fields are one line, so that a further one counts as a change.
fn describe_schema(root: &Value, schema: &Value, path: &str, lines: &mut BTreeSet<String>) {
    if let Some(reference) = schema["$ref"].as_str() {
        return describe_schema(root, root.pointer(&reference[1..]).unwrap(), path, lines);
    }
    lines.insert(format!("{path} exists"));
    let types = schema["type"]
        .as_array()
        .map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
    for name in types.iter().filter_map(Value::as_str) {
        lines.insert(format!("{path} takes the type {name}"));
    }
    for value in schema["enum"].as_array().into_iter().flatten() {
        lines.insert(format!("{path} takes the value {value}"));
    }
    if let Some(default) = schema.get("default") {
        lines.insert(format!("{path} defaults to {default}"));
    }
    if let Some(fields) = schema["properties"].as_object() {
        lines.insert(format!(
            "{path} requires {}",
            schema.get("required").unwrap_or(&json!([]))
        ));
        for (name, field) in fields {
            describe_schema(root, field, &format!("{path}.{name}"), lines);
        }
    }
    for (keyword, step) in [("items", "[]"), ("additionalProperties", ".*")] {
        if schema[keyword].is_object() {
            describe_schema(root, &schema[keyword], &format!("{path}{step}"), lines);
        }
    }
}

#[test]
fn every_released_crd_field_is_kept() {
    let mut lines = BTreeSet::new();
    for definition in watchkeeper::operator::definitions() {
        let definition = json!(definition);
        let name = definition["metadata"]["name"].as_str().unwrap();
        let spec = &definition["spec"];
        lines.insert(format!(
            "{name} has the kind {} and the scope {}",
            spec["names"]["kind"], spec["scope"]
        ));
        for version in spec["versions"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|version| version["served"] == true)
        {
            let schema = &version["schema"]["openAPIV3Schema"];
            let path = format!("{name}/{}", version["name"].as_str().unwrap());
            describe_schema(schema, schema, &path, &mut lines);
        }
    }
    assert_kept("crds.txt", &lines);
}

#[test]
fn every_released_chart_value_is_kept() {
    let schema = yaml(&read(&format!("{CHART}/values.schema.json")));
    let mut lines = BTreeSet::new();
    describe_schema(&schema, &schema, "values", &mut lines);
    assert_kept("values.txt", &lines);
}

/// The lines of one section of `--help`, such as `Options:`.
fn section<'a>(help: &'a str, title: &str) -> impl Iterator<Item = &'a str> {
    let from_title = help.lines().skip_while(move |line| *line != title);
    from_title
        .skip(1)
        .take_while(|line| !line.is_empty())
        .map(str::trim)
}

/// Adds a line for each spelling of each flag, and for its variable, default and possible values.
fn describe_flags(command: &str, help: &str, lines: &mut BTreeSet<String>) {
    let mut flag = String::new();
    for line in section(help, "Options:") {
        if line.starts_with('-') {
            let spellings = line
                .split_whitespace()
                .take_while(|word| word.starts_with('-'));
            let spellings: Vec<&str> = spellings.map(|word| word.trim_end_matches(',')).collect();
            flag = format!("{command} {}", spellings.last().unwrap());
            lines.extend(
                spellings
                    .iter()
                    .map(|spelling| format!("{flag} is spelt {spelling}")),
            );
        }
        for note in line.split('[').filter_map(|rest| rest.split_once(']')) {
            match note.0.split_once(": ") {
                Some(("env", variable)) => {
                    lines.insert(format!(
                        "{flag} reads {}",
                        variable.split('=').next().unwrap()
                    ));
                }
                // A default of several words is an explanation, which may be reworded.
                Some(("default", value)) if !value.contains(' ') => {
                    lines.insert(format!("{flag} defaults to {value}"));
                }
                Some(("possible values", values)) => {
                    lines.extend(
                        values
                            .split(", ")
                            .map(|value| format!("{flag} takes {value}")),
                    );
                }
                _ => {}
            }
        }
    }
}

#[tokio::test]
async fn every_released_flag_is_kept() {
    let mut lines = BTreeSet::new();
    let overview = run(BINARY, "/dev/null", &["--help"]).await.ok();
    describe_flags("watchkeeper", &overview, &mut lines);
    for command in section(&overview, "Commands:").map(|line| words(line)[0]) {
        if command != "help" {
            let help = run(BINARY, "/dev/null", &[command, "--help"]).await.ok();
            describe_flags(&format!("watchkeeper {command}"), &help, &mut lines);
        }
    }
    assert_kept("flags.txt", &lines);
}

/// An operator with every listener on, and something to show in every metric.
struct Showcase {
    home: Admin,
    operator: Operator,
    api_port: u16,
    webhook_port: u16,
}

impl Showcase {
    async fn start(name: &str) -> Self {
        let plane = shared().await;
        let home = Admin::new(plane, name).await;
        home.put("pods", "p", SIZED_POD).await;
        home.put("resourcequotas", "q", "spec: {hard: {cpu: 1}}")
            .await;
        let set = json!({
            "namespaces": {"include": [name]}, "presets": ["Workloads"], "owners": {}, "quota": {"mode": "Replenish"},
        });
        home.declare("followsets", name, set).await;
        let api_port = free_port().unwrap();
        let webhook_port = free_port().unwrap();
        let flags = format!(
            "--leader-elect --cluster-name=near --api-addr=127.0.0.1:{api_port} \
             --webhook-addr=127.0.0.1:{webhook_port} --webhook-url=https://127.0.0.1:{webhook_port}"
        );
        let operator = Operator::start(plane, &home, &flags).await;
        home.set_is(name, "Synced").await;
        operator
            .shows("watchkeeper_quota_recorded", &[], &[0.25])
            .await;
        operator
            .shows("watchkeeper_pod_owner_info", &[], &[1.0])
            .await;
        Self {
            home,
            operator,
            api_port,
            webhook_port,
        }
    }
}

#[tokio::test]
async fn every_released_metric_is_kept_with_its_type_and_labels() {
    let metrics = Showcase::start("released-metrics")
        .await
        .operator
        .get("/metrics")
        .await;
    let mut lines = BTreeSet::new();
    for line in metrics.lines() {
        if let Some((family, kind)) = line
            .strip_prefix("# TYPE ")
            .and_then(|rest| rest.split_once(' '))
        {
            lines.insert(format!("{family} is a {kind}"));
        } else if let Some((name, labels)) = line.split_once('{') {
            for (label, _) in labels.split("\",").filter_map(|pair| pair.split_once('=')) {
                lines.insert(format!("{name} has the label {label}"));
            }
        }
    }
    assert_kept("metrics.txt", &lines);
}

#[tokio::test]
async fn every_released_route_is_kept() {
    let Showcase {
        home,
        operator,
        api_port,
        webhook_port,
    } = &Showcase::start("released-routes").await;
    let mut lines = BTreeSet::new();
    for path in ["/metrics", "/healthz", "/readyz"] {
        let (code, _) = fetch(&plain(operator.port), http::Request::get(path), "")
            .await
            .unwrap();
        lines.insert(format!("metrics GET {path} answers {code}"));
    }

    let token = shared().await.token();
    let reader = api::client(home, *api_port, token).await;
    let pods = "/api/v1/namespaces/released-routes/pods";
    let paths = format!(
        "/version /api /api/v1 /apis /apis/apps /apis/apps/v1 /apis/apps/v1/namespaces/released-routes/deployments \
         {pods} {pods}?labelSelector=a%3Db {pods}?fieldSelector=spec.nodeName%3Dn {pods}/p {pods}/p/owner {pods}/p/dependents"
    );
    for prefix in ["", "/clusters/near"] {
        for path in words(&paths) {
            let (code, _) = api::get(&reader, &format!("{prefix}{path}")).await;
            lines.insert(format!("api GET {prefix}{path} answers {code}"));
        }
    }

    let path_tokens = api::secret_part(home, "tokens").await;
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
        "uid": "u", "operation": "CREATE", "namespace": home.namespace, "name": "a", "userInfo": {},
        "kind": {"group": "", "version": "v1", "kind": "ConfigMap"},
        "resource": {"group": "", "version": "v1", "resource": "configmaps"},
        "object": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "uid": "a"}},
    }});
    let webhook = api::client(home, *webhook_port, token).await;
    let request = http::Request::post(format!("/validate/{}", words(&path_tokens)[1]));
    let (code, _) = fetch(&webhook, request, &review.to_string()).await.unwrap();
    lines.insert(format!("webhook POST /validate/TOKEN answers {code}"));
    assert_kept("routes.txt", &lines);
}
