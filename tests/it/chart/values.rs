//! What the chart renders from its values, and the files that have to agree with it.

use watchkeeper::{cache::Preset, connection::ResourceName};

use super::EVERYTHING;
use crate::support::*;

/// The rendered objects of one kind as JSON, of which there has to be one at least.
async fn json_of(kind: &str, flags: &str) -> String {
    let objects = rendered(kind, flags).await;
    assert!(!objects.is_empty(), "no {kind} under {flags:?}");
    json!(objects).to_string()
}

/// The flag that adds a FollowSet with this spec.
fn set_flag(spec: &str) -> String {
    format!("--set-json followSets.a={}", yaml(spec))
}

#[tokio::test]
async fn a_misspelt_value_is_refused() {
    for typo in [
        "replicas=3",
        "quota.mode=replenish",
        "followSets.a.preset={Workloads}",
        "webhook.enable=true",
    ] {
        let ran = helm_template(&format!("--set {typo}")).await;
        assert_ne!(ran.code, 0, "{typo}");
        assert_contains(ran.err, "schema");
    }
}

#[tokio::test]
async fn emptying_a_block_of_a_set_does_not_turn_it_off() {
    let admin = Admin::shared("emptied").await;
    for spec in [
        r#"{"quota":{"grace":"5s"},"owners":{"followSoleOwner":true}}"#,
        r#"{"quota":{},"owners":{}}"#,
    ] {
        let flags = format!("--set-json followSets.emptied={spec}");
        let set = rendered("FollowSet", &flags).await.remove(0);
        let stored = admin.put(SETS, "emptied", set).await;
        assert_eq!(stored["spec"]["quota"]["mode"], "Report");
        assert_eq!(stored["spec"]["owners"]["enabled"], true);
    }
}

#[tokio::test]
async fn a_tag_that_yaml_has_turned_into_a_number_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "image: {tag: 0123456}").unwrap();
    let ran = helm_template(&format!("-f {}", file.path().display())).await;
    assert_contains(ran.err, "image.tag was read as a number");
}

#[tokio::test]
async fn a_values_file_from_windows_means_the_same() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &file,
        "\u{feff}quota:\r\n  mode: Replenish  \r\nfollowSets:\r\n",
    )
    .unwrap();
    let from_file = helm_template(&format!("-f {}", file.path().display())).await;
    let from_flag = helm_template("--set quota.mode=Replenish").await;
    assert_eq!(from_file.ok(), from_flag.ok());
}

#[tokio::test]
async fn the_cluster_roles_have_no_wildcard() {
    assert_lacks(json_of("ClusterRole", EVERYTHING).await, "*");
}

#[tokio::test]
async fn the_cluster_roles_give_no_right_to_secrets() {
    assert_lacks(json_of("ClusterRole", EVERYTHING).await, "secrets");
}

#[tokio::test]
async fn only_several_replicas_get_a_disruption_budget() {
    let kind = "PodDisruptionBudget";
    assert_contains(json_of(kind, "").await, r#""maxUnavailable":1"#);
    assert!(rendered(kind, "--set replicaCount=1").await.is_empty());
}

#[tokio::test]
async fn replicas_have_a_readiness_probe() {
    assert_contains(json_of("Deployment", "").await, r#""path":"/readyz""#);
}

#[tokio::test]
async fn replicas_spread_over_zones() {
    assert_contains(
        json_of("Deployment", "").await,
        "topology.kubernetes.io/zone",
    );
}

#[tokio::test]
async fn other_roles_can_be_aggregated_into_ours() {
    assert_contains(
        json_of("ClusterRole", "").await,
        "watchkeeper.dev/aggregate-to-watchkeeper",
    );
}

#[tokio::test]
async fn the_default_role_covers_device_classes() {
    assert_contains(json_of("ClusterRole", "").await, "deviceclasses");
}

#[tokio::test]
async fn replenishing_on_a_newer_kubernetes_is_opted_in_to() {
    assert_lacks(json_of("FollowSet", "").await, "replenishOnNewerKubernetes");
    let opted = json_of("FollowSet", "--set quota.replenishOnNewerKubernetes=true").await;
    assert_contains(opted, r#""replenishOnNewerKubernetes":true"#);
}

#[tokio::test]
async fn the_job_that_upgrades_crds_can_be_turned_off() {
    assert_contains(json_of("Job", "").await, "crds");
    assert!(
        rendered("Job", "--set crds.upgradeJob.enabled=false")
            .await
            .is_empty()
    );
}

#[tokio::test]
async fn a_users_certificate_is_mounted() {
    let deployment = json_of("Deployment", "--set api.enabled=true,tls.secretName=mine").await;
    assert_contains(deployment, r#""secretName":"mine""#);
}

#[tokio::test]
async fn monitoring_objects_take_labels() {
    for (kind, value) in [
        ("ServiceMonitor", "serviceMonitor"),
        ("PrometheusRule", "prometheusRule"),
    ] {
        let flags = format!("--set {value}.enabled=true,{value}.labels.by=us");
        assert_contains(json_of(kind, &flags).await, r#""by":"us""#);
    }
}

#[tokio::test]
async fn extra_arguments_reach_the_container() {
    let deployment = json_of("Deployment", "--set extraArgs={--log-level=debug}").await;
    assert_contains(deployment, "--log-level=debug");
}

#[tokio::test]
async fn only_a_set_that_walks_owners_gets_the_right_to_their_kinds() {
    let quota = set_flag("quota: {}");
    assert_contains(json_of("ClusterRole", &quota).await, "rollouts");
    let plain = set_flag("presets: [Workloads]");
    assert_lacks(json_of("ClusterRole", &plain).await, "rollouts");
}

#[tokio::test]
async fn secrets_of_named_namespaces_get_only_a_role() {
    let flags = set_flag(
        "{namespaces: {include: [shop], selector: {matchLabels: {a: b}}},
          resources: [{resource: secrets}]}",
    );
    assert_lacks(json_of("ClusterRole", &flags).await, "secrets");
    assert_contains(json_of("Role", &flags).await, "secrets");
}

#[tokio::test]
async fn a_remote_cluster_gets_the_right_to_its_secret() {
    let flags = set_flag("cluster: {name: far, kubeconfigSecretRef: {name: far-config}}");
    assert_contains(
        json_of("Role", &flags).await,
        r#""resourceNames":["far-config"]"#,
    );
}

#[tokio::test]
async fn extra_rules_reach_the_cluster_role() {
    let rules = yaml("[{apiGroups: [x.test], resources: [extras], verbs: [get]}]");
    let flags = format!("--set-json rbac.extraRules={rules}");
    assert_contains(json_of("ClusterRole", &flags).await, "extras");
}

#[tokio::test]
async fn it_can_be_a_dependency_of_another_chart() {
    let parent = tempfile::tempdir().unwrap();
    let directory = parent.path().display();
    let chart = "{apiVersion: v2, name: platform, version: 1.0.0,
        dependencies: [{name: watchkeeper, version: '*', condition: watchkeeper.enabled}]}";
    std::fs::write(parent.path().join("Chart.yaml"), chart).unwrap();
    offline("helm", &format!("package {CHART} -d {directory}/charts")).await;
    for helm in ["helm", "helm3"] {
        let render = async |enabled: bool| {
            let flags = format!(
                "--kube-version 1.34.0 --set watchkeeper.enabled={enabled},global.region=eu"
            );
            offline(helm, &format!("template all {directory} {flags}")).await
        };
        assert_contains(render(true).await, "kind: Deployment");
        assert_lacks(render(false).await, "kind: Deployment");
    }
    assert_contains(
        helm_template("--set enabled=false").await.err,
        "condition: watchkeeper.enabled",
    );
}

#[tokio::test]
async fn every_object_and_pod_has_the_common_annotations() {
    let flags = format!(
        "{EVERYTHING} --set commonAnnotations.port=8080,podAnnotations.own=true,rbac.quotaReaders={{g}} \
         --set serviceMonitor.enabled=true,prometheusRule.enabled=true,shippedRules.ingress.enabled=true \
         --set sharedQuotas.s.hard.pods=1,sharedQuotas.s.namespaces.include={{a}}"
    );
    let objects: Vec<Value> =
        serde_saphyr::from_multiple(&helm_template(&flags).await.ok()).unwrap();
    assert!(objects.len() > 20);
    for object in objects {
        assert_eq!(
            object["metadata"]["annotations"]["port"], "8080",
            "{object}"
        );
        if let Some(pod) = object.pointer("/spec/template/metadata") {
            assert_eq!(pod["annotations"], json!({"port": "8080", "own": "true"}));
        }
    }
}

#[tokio::test]
async fn the_pods_can_use_the_nodes_network_and_further_volumes() {
    let flags = format!(
        "{EVERYTHING} --set hostNetwork=true,ports.webhook=10260,image.tag=20260101,tls.secretName=mine \
         --set extraVolumes[0].name=ca,extraVolumes[0].configMap.name=ca \
         --set extraVolumeMounts[0].name=ca,extraVolumeMounts[0].mountPath=/ca"
    );
    let mut deployment = rendered("Deployment", &flags).await.remove(0);
    deployment["metadata"]["namespace"] = "on-the-node".into();
    let stored = Admin::shared("on-the-node")
        .await
        .put("deployments", "watchkeeper", deployment)
        .await;
    let pod = &stored["spec"]["template"]["spec"];
    let container = &pod["containers"][0];
    assert_eq!(
        (&pod["hostNetwork"], &pod["dnsPolicy"]),
        (&json!(true), &json!("ClusterFirstWithHostNet"))
    );
    assert_eq!(container["image"], "watchkeeper:20260101");
    assert_eq!(container["ports"][2]["containerPort"], 10260);
    assert_contains(container["args"].to_string(), "--webhook-addr=:10260");
    assert_eq!(
        [
            items(&pod["volumes"]).len(),
            items(&container["volumeMounts"]).len()
        ],
        [2, 2]
    );
}

#[tokio::test]
async fn the_roles_are_bound_to_the_account_that_is_named() {
    let own = "--set serviceAccount.name=mine,serviceAccount.annotations.role=x --no-hooks";
    let account = &rendered("ServiceAccount", own).await[0]["metadata"];
    assert_eq!(
        (&account["name"], &account["annotations"]["role"]),
        (&json!("mine"), &json!("x"))
    );
    let existing = "--set serviceAccount.name=mine,serviceAccount.create=false --no-hooks";
    assert!(rendered("ServiceAccount", existing).await.is_empty());
    assert_contains(
        json_of("Deployment", existing).await,
        r#""serviceAccountName":"mine""#,
    );
    for kind in ["RoleBinding", "ClusterRoleBinding"] {
        for binding in rendered(kind, existing).await {
            assert_eq!(binding["subjects"][0]["name"], "mine");
        }
    }
    assert_contains(
        helm_template("--set serviceAccount.create=false").await.err,
        "serviceAccount.name",
    );
}

#[tokio::test]
async fn a_name_can_be_overridden_and_targets_relabelled() {
    let flags = "--set nameOverride=quota,serviceMonitor.enabled=true \
        --set serviceMonitor.relabelings[0].targetLabel=zone";
    let monitor = &rendered("ServiceMonitor", flags).await[0];
    assert_eq!(monitor["metadata"]["name"], "watchkeeper-quota");
    assert_eq!(
        monitor["spec"]["endpoints"][0]["relabelings"],
        json!([{"targetLabel": "zone"}])
    );
}

#[tokio::test]
async fn each_alert_can_be_changed_or_turned_off_alone() {
    let flags = |alerts: &str| {
        format!(
            "--set prometheusRule.enabled=true --set-json prometheusRule.alerts={}",
            yaml(alerts)
        )
    };
    let rules = async |alerts: &str| {
        let rule = &rendered("PrometheusRule", &flags(alerts)).await[0];
        items(&rule["spec"]["groups"][0]["rules"]).to_vec()
    };
    let mut expected = rules("{}").await;
    expected.remove(0);
    expected[0]["for"] = "1h".into();
    expected[0]["labels"]["team"] = "a".into();
    let changes = "{WatchkeeperClusterDown: {enabled: false}, WatchkeeperResourceNotSynced: {for: 1h, labels: {team: a}}}";
    assert_eq!(rules(changes).await, expected);
    assert_contains(
        helm_template(&flags("{Misspelt: {for: 1h}}")).await.err,
        "Misspelt is no alert",
    );
}

/// A value has a row of its own, or each of its fields has.
fn assert_documented(path: &str, value: &Value, manual: &str) {
    if manual.contains(&format!("| `{path}` |")) {
        return;
    }
    let Some(fields) = value.as_object().filter(|fields| !fields.is_empty()) else {
        panic!("docs/install.md lacks {path}");
    };
    for (name, value) in fields {
        assert_documented(
            format!("{path}.{name}").trim_start_matches('.'),
            value,
            manual,
        );
    }
}

#[test]
fn every_value_is_in_the_manual() {
    let values = yaml(&read(&format!("{CHART}/values.yaml")));
    assert_documented("", &values, &read("docs/install.md"));
}

/// The rest of the Dockerfile's first line that starts so.
///
/// `scripts/test-image` runs the final stage. The first can only be read, as it needs a registry.
fn dockerfile(start: &str) -> String {
    let text = read("Dockerfile");
    text.lines()
        .find_map(|line| line.strip_prefix(start))
        .unwrap()
        .into()
}

#[test]
fn the_image_is_built_with_the_crates_rust_version() {
    let version = format!("{}-", env!("CARGO_PKG_RUST_VERSION"));
    assert!(dockerfile("FROM rust:").starts_with(&version));
}

#[test]
fn both_stages_of_the_image_are_the_same_debian() {
    assert_contains(dockerfile("FROM rust:"), "-trixie ");
    assert!(dockerfile("FROM gcr.io/distroless/").starts_with("cc-debian13:"));
}

#[test]
fn the_image_does_not_run_as_root() {
    let user = dockerfile("USER ");
    let id: u32 = user.split(':').next().unwrap().parse().unwrap();
    assert_ne!(id, 0);
}

#[test]
fn the_image_starts_the_binary_that_it_installs() {
    let copy = dockerfile("COPY --from=build ");
    assert_eq!(yaml(&dockerfile("ENTRYPOINT ")), json!([words(&copy)[1]]));
}

#[test]
fn the_build_context_admits_every_input() {
    let admitted = read(".dockerignore");
    for input in words("Cargo.toml Cargo.lock LICENSE src examples crds") {
        assert!(
            admitted.lines().any(|line| line == format!("!{input}")),
            "{input}"
        );
    }
}

fn resource_table() -> Value {
    yaml(&read(&format!("{CHART}/files/resources.yaml")))
}

#[test]
fn the_chart_spells_resources_as_the_operator_does() {
    for row in items(&resource_table()["builtins"]) {
        let group = row["group"].as_str().unwrap();
        let name = ResourceName::new(group, row["plural"].as_str().unwrap());
        for alias in row["aliases"].as_array().unwrap() {
            let spelt = format!("{}.{group}", alias.as_str().unwrap());
            let parsed: ResourceName = spelt.trim_end_matches('.').parse().unwrap();
            assert_eq!(parsed, name);
        }
    }
}

#[test]
fn the_chart_knows_every_resource_of_the_standard_preset() {
    let table = resource_table();
    let listed = json!([table["workloads"], table["standard"]]).to_string();
    assert!(Preset::Standard.resources().count() > 0);
    for resource in Preset::Standard.resources() {
        assert_contains(&listed, &format!("\"{}", resource.plural()));
    }
}
