//! The Helm chart against a real API server, with the real binary in place of its pods.

use watchkeeper::{cache::Preset, connection::ResourceName};

use crate::support::*;

const EVERYTHING: &str = "--set webhook.enabled=true,api.enabled=true,networkPolicy.enabled=true,dashboard.enabled=true,quota.mode=Replenish";

async fn template(flags: &str) -> Ran {
    run(
        "helm",
        "/dev/null",
        &words(&format!(
            "template watchkeeper {CHART} -n watchkeeper --kube-version 1.34.0 {flags}"
        )),
    )
    .await
}

pub async fn render(flags: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(&template(flags).await.ok()).unwrap()
}

async fn may(plane: &ControlPlane, action: &str) -> bool {
    run(
        "kubectl",
        plane.kubeconfig(),
        &words(&format!(
            "auth can-i --as system:serviceaccount:watchkeeper:watchkeeper {action}"
        )),
    )
    .await
    .code
        == 0
}

async fn lifecycle(tool: &str) {
    let plane = ControlPlane::start().await.unwrap();
    let (home, scratch) = (
        kubelet::restricted_namespace(&plane).await,
        plane.directory().display(),
    );
    let helm = async |line: &str| {
        run(
            tool,
            plane.kubeconfig(),
            &words(&format!("{line} -n watchkeeper")),
        )
        .await
        .ok()
    };
    helm(&format!("package {CHART} -d {scratch}")).await;
    let package = format!("{scratch}/watchkeeper-{}.tgz", env!("CARGO_PKG_VERSION"));
    let install = async {
        helm(&format!(
            "install watchkeeper {package} --wait {EVERYTHING} --set openshift.imageStreamRules.enabled=false"
        ))
        .await;
        home.get("followsets.watchkeeper.dev", "default").await["status"]["conditions"][0]["status"]
            .clone()
    };
    let started = async {
        let generation = eventually("there is a Deployment", async || {
            home.get("deployments", "watchkeeper").await["metadata"]["generation"].as_i64()
        })
        .await;
        let available = json!([{"type": "Available", "status": "True"}, {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"}]);
        let status = json!({"observedGeneration": generation, "replicas": 2, "updatedReplicas": 2, "readyReplicas": 2, "availableReplicas": 2, "conditions": available});
        home.patch(
            "deployments",
            "watchkeeper/status",
            json!({"status": status}),
        )
        .await
        .unwrap();
        kubelet::run_deployment(&plane, &home, "watchkeeper").await
    };
    // Helm 3 judges a Deployment by its ReplicaSet, which nobody makes here, and ignores custom resources.
    let mut operator = if tool == "helm" {
        let (ready, operator) = tokio::join!(install, started);
        assert_eq!(ready, "True", "--wait ended before the FollowSet was ready");
        operator
    } else {
        helm(&format!("install watchkeeper {package} {EVERYTHING}")).await;
        started.await
    };
    home.set_is("default", "Synced").await;
    assert!(
        !may(&plane, "list secrets -A").await
            && !may(&plane, "patch crds").await
            && !may(&plane, "create validatingwebhookconfigurations").await
    );

    // The installed CRD stands for an older release's, which lacks a field that the new values use.
    let lacking = r#"[{"op":"remove","path":"/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/excludeResources"}]"#;
    run(
        "kubectl",
        plane.kubeconfig(),
        &words(&format!(
            "patch crd followsets.watchkeeper.dev --type json -p {lacking}"
        )),
    )
    .await
    .ok();
    let values = r#"--set-json followSets={"new":{"presets":["Workloads"],"excludeResources":["cronjobs"],"quota":{}}} --set-json quotaRules={"maps":{"key":"x.test/maps","resource":"cm","enforcement":"Deny"}}"#;
    let job = kubelet::run_job(&plane, &home, "watchkeeper-crds");
    tokio::join!(
        async {
            helm(&format!(
                "upgrade watchkeeper {CHART} {EVERYTHING} {values}"
            ))
            .await
        },
        job
    );
    assert!(
        !home.set_is("new", "Synced").await["resources"]
            .to_string()
            .contains("cronjobs")
    );
    assert!(
        home.get("followsets.watchkeeper.dev", "default")
            .await
            .is_null()
    );
    home.within("tenant")
        .await
        .put("resourcequotas", "q", "spec: {hard: {x.test/maps: 1}}")
        .await;
    let configuration = async || {
        home.get("validatingwebhookconfigurations", "watchkeeper.watchkeeper")
            .await
    };
    eventually("the chart's webhook is filled in", async || {
        equal(
            configuration().await["webhooks"][0]["clientConfig"]["service"]["name"].clone(),
            "watchkeeper",
        )
    })
    .await;

    for action in [
        "create tokenreviews",
        "create subjectaccessreviews",
        "update configmaps -n watchkeeper",
    ] {
        assert!(may(&plane, action).await, "{action}");
    }

    home.put("followsets.watchkeeper.dev", "users-own", "spec: {}")
        .await;
    helm("uninstall watchkeeper").await;
    steadily(seconds(2), "the webhook stays away", async || {
        configuration().await.is_null()
    })
    .await;
    assert_eq!(operator.terminate().await, 0);
    home.within("tenant")
        .await
        .put("configmaps", "unhindered", "{}")
        .await;
    let left = home.list("followsets.watchkeeper.dev").await;
    assert_eq!(
        (
            left.len(),
            &left[0]["metadata"]["name"],
            &left[0]["metadata"]["finalizers"]
        ),
        (1, &json!("users-own"), &Value::Null)
    );
}

#[tokio::test]
async fn helm_4_installs_waits_upgrades_and_uninstalls() {
    lifecycle("helm").await;
}

#[tokio::test]
async fn helm_3_installs_upgrades_and_uninstalls() {
    lifecycle("helm3").await;
}

#[tokio::test]
async fn rendered_and_applied_releases_split_a_fleet_with_roles_only_and_are_pruned() {
    let plane = ControlPlane::start().await.unwrap();
    let (home, file) = (
        kubelet::restricted_namespace(&plane).await,
        plane.directory().join("rendered.yaml"),
    );
    let kubectl = async |line: &str| run("kubectl", plane.kubeconfig(), &words(line)).await.ok();
    kubectl("apply --server-side -f crds").await;
    kubectl("wait --for=condition=Established -f crds").await;
    let deploy = async |release: &str, set: &str| {
        let sets = json!({set: {"namespaces": {"include": [release]}, "presets": ["Workloads"], "owners": {}, "quota": {"mode": "Replenish"}}});
        let line = format!(
            "template {release} {CHART} -n watchkeeper --no-hooks --kube-version 1.34.0 --set rbac.namespaced=true,api.enabled=true,fullnameOverride={release},selector.shard={release} --set-json followSets={sets}"
        );
        let [first, second] = [
            run("helm", "/dev/null", &words(&line)).await.ok(),
            run("helm", "/dev/null", &words(&line)).await.ok(),
        ];
        assert_eq!(first, second);
        std::fs::write(&file, first).unwrap();
        kubectl(&format!("apply -f {} --prune -l app.kubernetes.io/instance={release} --prune-allowlist=watchkeeper.dev/v1/FollowSet", file.display())).await;
    };
    let mut operators = Vec::new();
    for release in ["watchkeeper", "second"] {
        let tenant = home.within(release).await;
        deploy(release, "old").await;
        deploy(release, "new").await;
        let operator = kubelet::run_deployment(&plane, &home, release).await;
        home.set_is(&format!("new.{release}.watchkeeper"), "Synced")
            .await;
        tenant
            .put("resourcequotas", "q", "spec: {hard: {services: 9}}")
            .await;
        operator.shows("watchkeeper_quota_hard", &[], &[9.0]).await;
        eventually("it replenishes", async || {
            tenant.used("services").await.is_string()
        })
        .await;
        assert!(
            home.get("leases", release).await.is_object()
                && home
                    .get("secrets", &format!("{release}-tls"))
                    .await
                    .is_object()
        );
        operators.push(operator);
    }
    assert_eq!(home.list("followsets.watchkeeper.dev").await.len(), 2);
    assert!(
        may(&plane, "list pods -n watchkeeper").await && !may(&plane, "list pods -n second").await
    );
}

#[tokio::test]
async fn values_are_checked_and_the_default_rules_have_no_wildcard() {
    for typo in [
        "replicas=3",
        "quota.mode=replenish",
        "followSets.a.preset={Workloads}",
        "webhook.enable=true",
    ] {
        let ran = template(&format!("--set {typo}")).await;
        assert!(
            ran.code != 0 && ran.err.contains("schema"),
            "{typo}: {}",
            ran.err
        );
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &file,
        "\u{feff}quota:\r\n  mode: Replenish  \r\nfollowSets:\r\n",
    )
    .unwrap();
    assert_eq!(
        render(&format!("-f {}", file.path().display())).await,
        render("--set quota.mode=Replenish").await
    );
    let roles: Vec<Value> = render(EVERYTHING)
        .await
        .into_iter()
        .filter(|object| object["kind"] == "ClusterRole")
        .collect();
    assert!(
        !roles.is_empty()
            && !json!(roles).to_string().contains(['*'])
            && !json!(roles).to_string().contains("secrets")
    );
}

#[tokio::test]
async fn values_reach_the_objects_that_they_are_for() {
    let named_secrets = r#"--set-json followSets.a={"namespaces":{"include":["shop"],"selector":{"matchLabels":{"a":"b"}}},"resources":[{"resource":"secrets"}]}"#;
    let remote = r#"--set-json followSets.a={"cluster":{"name":"far","kubeconfigSecretRef":{"name":"far-config"}}}"#;
    let extra = r#"--set-json rbac.extraRules=[{"apiGroups":["x.test"],"resources":["extras"],"verbs":["get"]}]"#;
    for (flags, kind, text, expected) in [
        ("", "PodDisruptionBudget", r#""maxUnavailable":1"#, true),
        ("--set replicaCount=1", "PodDisruptionBudget", "", false),
        ("", "Deployment", r#""path":"/readyz""#, true),
        ("", "Deployment", "topology.kubernetes.io/zone", true),
        (
            "",
            "ClusterRole",
            "watchkeeper.dev/aggregate-to-watchkeeper",
            true,
        ),
        ("", "ClusterRole", "deviceclasses", true),
        ("", "FollowSet", "replenishOnNewerKubernetes", false),
        (
            "--set quota.replenishOnNewerKubernetes=true",
            "FollowSet",
            r#""replenishOnNewerKubernetes":true"#,
            true,
        ),
        ("", "Job", "crds", true),
        ("--set crds.upgradeJob.enabled=false", "Job", "", false),
        (
            "--set api.enabled=true,tls.secretName=mine",
            "Deployment",
            r#""secretName":"mine""#,
            true,
        ),
        (
            "--set serviceMonitor.enabled=true,serviceMonitor.labels.by=us",
            "ServiceMonitor",
            r#""by":"us""#,
            true,
        ),
        (
            "--set prometheusRule.enabled=true,prometheusRule.labels.by=us",
            "PrometheusRule",
            r#""by":"us""#,
            true,
        ),
        (
            "--set extraArgs={--log-level=debug}",
            "Deployment",
            "--log-level=debug",
            true,
        ),
        (
            r#"--set-json followSets.a={"quota":{}}"#,
            "ClusterRole",
            "rollouts",
            true,
        ),
        (
            r#"--set-json followSets.a={"presets":["Workloads"]}"#,
            "ClusterRole",
            "rollouts",
            false,
        ),
        (named_secrets, "ClusterRole", "secrets", false),
        (named_secrets, "Role", "secrets", true),
        (remote, "Role", r#""resourceNames":["far-config"]"#, true),
        (extra, "ClusterRole", "extras", true),
    ] {
        let objects = render(flags).await;
        let found = objects
            .iter()
            .any(|object| object["kind"] == kind && object.to_string().contains(text));
        assert_eq!(found, expected, "{kind} with {text} under {flags:?}");
    }
}

#[test]
fn every_value_is_in_the_manual() {
    fn check(path: &str, value: &Value, manual: &str) {
        if !manual.contains(&format!("| `{path}` |")) {
            let fields = value.as_object().filter(|fields| !fields.is_empty());
            for (name, value) in fields.unwrap_or_else(|| panic!("docs/install.md lacks {path}")) {
                check(
                    format!("{path}.{name}").trim_start_matches('.'),
                    value,
                    manual,
                );
            }
        }
    }
    check(
        "",
        &yaml(&read(&format!("{CHART}/values.yaml"))),
        &read("docs/install.md"),
    );
}

/// `scripts/test-image` runs the final stage. This is all that can be said of the first without a registry.
#[test]
fn the_dockerfile_fits_the_crate_and_the_chart() {
    let (dockerfile, admitted) = (read("Dockerfile"), read(".dockerignore"));
    let after = |start: &str| {
        dockerfile
            .lines()
            .find_map(|line| line.strip_prefix(start))
            .unwrap()
    };
    assert!(after("FROM rust:").starts_with(&format!("{}-", env!("CARGO_PKG_RUST_VERSION"))));
    assert!(
        after("FROM rust:").contains("-trixie ")
            && after("FROM gcr.io/distroless/").starts_with("cc-debian13:")
    );
    assert_ne!(
        after("USER ")
            .split(':')
            .next()
            .unwrap()
            .parse::<u32>()
            .unwrap(),
        0
    );
    let installed = words(after("COPY --from=build "))[1];
    assert_eq!(yaml(after("ENTRYPOINT ")), json!([installed]));
    for input in [
        "Cargo.toml",
        "Cargo.lock",
        "LICENSE",
        "src",
        "examples",
        "crds",
    ] {
        assert!(
            admitted.lines().any(|line| line == format!("!{input}")),
            "{input}"
        );
    }
}

#[test]
fn the_chart_spells_resources_as_the_operator_does() {
    let table = yaml(&read(&format!("{CHART}/files/resources.yaml")));
    for row in table["builtins"].as_array().unwrap() {
        let name = ResourceName::new(
            row["group"].as_str().unwrap(),
            row["plural"].as_str().unwrap(),
        );
        for alias in row["aliases"].as_array().unwrap() {
            let spelt = format!("{}.{}", alias.as_str().unwrap(), name.group());
            assert_eq!(
                spelt.trim_end_matches('.').parse::<ResourceName>().unwrap(),
                name
            );
        }
    }
    let listed = json!([table["workloads"], table["standard"]]).to_string();
    assert!(
        Preset::Standard
            .resources()
            .all(|resource| listed.contains(&format!("\"{}", resource.plural()))),
        "{listed}"
    );
}
