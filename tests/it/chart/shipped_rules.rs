//! The chart's ready-made QuotaRules, as it renders them.

use crate::support::*;

const PROJECTS: &str = "cloudNativePG strimzi kubeVirt certManager ingress volumeSnapshots";

fn turn_on(project: &str) -> String {
    format!(" --set shippedRules.{project}.enabled=true,shippedRules.{project}.enforcement=Deny")
}

/// The flags that turn on every rule.
fn all_on() -> String {
    words(PROJECTS).into_iter().map(turn_on).collect()
}

/// Checks what `rule test` makes of each object by itself under one key. A case is the object's
/// fields and its total.
async fn assert_counts(project: &str, kind: &str, key: &str, cases: &[(&str, &str)]) {
    let (api_version, kind) = kind.split_once(' ').unwrap();
    let mut objects = Vec::new();
    for (number, (fields, _)) in cases.iter().enumerate() {
        let mut object = yaml(&format!("{{{fields}}}"));
        object["apiVersion"] = api_version.into();
        object["kind"] = kind.into();
        object["metadata"]["namespace"] = format!("case-{number:02}").into();
        objects.push(object);
    }
    let flags = turn_on(project) + " --set webhook.enabled=true";
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().display();
    std::fs::write(format!("{path}/chart"), helm_template(&flags).await.ok()).unwrap();
    std::fs::write(format!("{path}/objects"), json!(objects).to_string()).unwrap();

    let line = format!("rule test -o json -f {path}/chart {path}/objects");
    let report = yaml(&offline(BINARY, &line).await);
    for rule in items(&report["rules"]) {
        assert_eq!(rule["warning"], Value::Null, "{}", rule["name"]);
    }
    let mut totals = items(&report["totals"]).to_vec();
    totals.retain(|total| total["key"] == format!("watchkeeper.dev/{key}"));
    assert_eq!(totals.len(), cases.len());
    for (total, (fields, expected)) in totals.iter().zip(cases) {
        assert_eq!(total["total"], *expected, "{fields}");
    }
}

#[tokio::test]
async fn postgres_storage_is_every_volume_of_every_instance() {
    let cases = [
        ("spec: {storage: {size: 1Gi}}", "1Gi"),
        ("spec: {instances: 3, storage: {size: 1.5Gi}}", "4608Mi"),
        ("spec: {instances: 2, storage: {size: 8Gi}, walStorage: {size: 2Gi}}", "20Gi"),
        ("spec: {storage: {size: 1Gi}, walStorage: null, tablespaces: []}", "1Gi"),
        ("spec: {storage: {size: '', pvcTemplate: {resources: {requests: {storage: 5Gi}}}}}", "5Gi"),
        ("spec: {storage: {size: 2Gi, pvcTemplate: {resources: {requests: {storage: 5Gi}}}}}", "2Gi"),
        ("spec: {storage: {size: 2Gi, pvcTemplate: {storageClassName: fast}}}", "2Gi"),
        ("spec: {storage: {pvcTemplate: {resources: {requests: {storage: 1000000}}}}}", "1M"),
        ("spec: {storage: {size: 9Gi}, walStorage: {size: -8Gi}}", "9Gi"),
        (
            "spec: {instances: 2, storage: {size: 1Gi}, tablespaces: [
               {name: a, storage: {size: 2Gi}},
               {name: b, temporary: true, storage: {pvcTemplate: {resources: {requests: {storage: 4Gi}}}}}]}",
            "14Gi",
        ),
    ];
    let kind = "postgresql.cnpg.io/v1 Cluster";
    assert_counts("cloudNativePG", kind, "cnpg-storage", &cases).await;
}

#[tokio::test]
async fn a_node_pool_counts_if_its_nodes_are_brokers() {
    let cases = [
        ("spec: {replicas: 3, roles: [broker]}", "3"),
        ("spec: {replicas: 5, roles: [controller, broker]}", "5"),
        ("spec: {replicas: 3, roles: [controller]}", "0"),
        ("spec: {replicas: 0, roles: [broker]}", "0"),
        ("", "0"),
    ];
    let kind = "kafka.strimzi.io/v1 KafkaNodePool";
    assert_counts("strimzi", kind, "kafka-brokers", &cases).await;
}

#[tokio::test]
async fn a_kafka_counts_its_own_brokers_unless_it_has_pools() {
    let annotated = |value: &str| {
        format!(
            "metadata: {{annotations: {{strimzi.io/node-pools: {value}}}}}, spec: {{kafka: {{replicas: 3}}}}"
        )
    };
    let cases = [
        (
            "spec: {kafka: {replicas: 3}, zookeeper: {replicas: 5}}",
            "3",
        ),
        (
            "metadata: {annotations: {a: b}}, spec: {kafka: {replicas: 3}}",
            "3",
        ),
        (&annotated("disabled"), "3"),
        (&annotated("enabled"), "0"),
        (&annotated("Enabled"), "0"),
        ("spec: {kafka: {listeners: []}}", "0"),
        ("", "0"),
    ];
    let kind = "kafka.strimzi.io/v1beta2 Kafka";
    assert_counts("strimzi", kind, "kafka-brokers", &cases).await;
}

const INSTANCE: &str = "kubevirt.io/v1 VirtualMachineInstance";

#[tokio::test]
async fn a_guest_has_the_cpus_of_its_topology() {
    let domain = |fields: &str| format!("spec: {{domain: {{memory: {{guest: 1Gi}}, {fields}}}}}");
    let cases = [
        (
            &*domain("cpu: {sockets: 2, cores: 3, threads: 2, maxSockets: 8}"),
            "12",
        ),
        (
            &domain("cpu: {cores: 4, sockets: 0}, resources: {limits: {cpu: 9}}"),
            "4",
        ),
        (&domain("cpu: {model: host-model}"), "1"),
        (&domain(""), "1"),
        (&(domain("") + ", status: {phase: Running}"), "1"),
        (&(domain("") + ", status: {phase: Failed}"), "0"),
    ];
    assert_counts("kubeVirt", INSTANCE, "vm-cpus", &cases).await;
}

#[tokio::test]
async fn a_guest_has_the_first_memory_that_is_stated() {
    let cases = [
        (
            "spec: {domain: {memory: {guest: 4Gi, maxGuest: 16Gi}, resources: {requests: {memory: 1Gi}}}}",
            "4Gi",
        ),
        (
            "spec: {domain: {resources: {requests: {memory: 1Gi}, limits: {memory: 2Gi}}}}",
            "1Gi",
        ),
        (
            "spec: {domain: {resources: {requests: {memory: '0'}, limits: {memory: 2Gi}}}}",
            "2Gi",
        ),
        (
            "spec: {domain: {resources: {requests: {memory: 64000000}}}}",
            "64M",
        ),
        (
            "spec: {domain: {memory: {hugepages: {pageSize: 1Gi}}}}",
            "1Gi",
        ),
        ("spec: {domain: {memory: {guest: 4Gi}}}, status: {}", "4Gi"),
        (
            "spec: {domain: {memory: {guest: 4Gi}}}, status: {phase: Succeeded}",
            "0",
        ),
    ];
    assert_counts("kubeVirt", INSTANCE, "vm-memory", &cases).await;
}

const CERTIFICATE: &str = "cert-manager.io/v1 Certificate";

#[tokio::test]
async fn each_certificate_counts() {
    let cases = [("spec: {dnsNames: [a.test, b.test]}", "1"), ("", "1")];
    assert_counts("certManager", CERTIFICATE, "certificates", &cases).await;
}

#[tokio::test]
async fn each_name_of_a_certificate_counts_once() {
    let cases = [
        ("spec: {dnsNames: [a.test, '*.a.test']}", "2"),
        ("spec: {commonName: A.test, dnsNames: [a.test]}", "1"),
        ("spec: {commonName: b.test, dnsNames: [a.test]}", "2"),
        ("spec: {commonName: '', ipAddresses: [192.0.2.1]}", "0"),
        ("", "0"),
    ];
    assert_counts("certManager", CERTIFICATE, "certificate-names", &cases).await;
}

#[tokio::test]
async fn each_host_of_an_ingress_counts_once_and_so_does_any_host() {
    let many: Vec<_> = (0..999)
        .map(|n| json!({"host": format!("h{n}.test")}))
        .collect();
    let cases = [
        (
            "spec: {rules: [{host: a.test}, {host: b.test}, {host: a.test}]}",
            "2",
        ),
        (
            "spec: {rules: [{host: a.test}, {http: {}}, {host: ''}]}",
            "2",
        ),
        (
            "spec: {rules: [{host: a.test}], tls: [{hosts: [b.test]}], defaultBackend: {}}",
            "1",
        ),
        ("spec: {defaultBackend: {}}", "1"),
        (&format!("spec: {{rules: {}}}", json!(many)), "999"),
    ];
    let kind = "networking.k8s.io/v1 Ingress";
    assert_counts("ingress", kind, "ingress-hosts", &cases).await;
}

const SNAPSHOT: &str = "snapshot.storage.k8s.io/v1 VolumeSnapshot";

#[tokio::test]
async fn a_snapshot_counts_before_it_is_taken() {
    let cases = [("spec: {source: {persistentVolumeClaimName: a}}", "1")];
    assert_counts("volumeSnapshots", SNAPSHOT, "volume-snapshots", &cases).await;
}

#[tokio::test]
async fn the_storage_of_a_snapshot_counts_once_it_is_known() {
    let cases = [
        ("", "0"),
        ("status: {readyToUse: false}", "0"),
        ("status: {restoreSize: 3Gi}", "3Gi"),
        ("status: {restoreSize: 2000}", "2k"),
    ];
    assert_counts(
        "volumeSnapshots",
        SNAPSHOT,
        "volume-snapshot-storage",
        &cases,
    )
    .await;
}

#[tokio::test]
async fn no_rule_is_on_by_default() {
    assert!(rendered("QuotaRule", "").await.is_empty());
}

#[tokio::test]
async fn values_of_a_release_that_had_no_such_rules_still_render() {
    assert!(
        rendered("QuotaRule", "--set shippedRules=null")
            .await
            .is_empty()
    );
}

#[tokio::test]
async fn a_misspelt_project_is_refused() {
    let ran = helm_template("--set shippedRules.kubevirt.enabled=true").await;
    assert_contains(ran.err, "schema");
}

#[tokio::test]
async fn every_rule_takes_the_enforcement_but_the_one_that_sums_a_status() {
    let mut rules = rendered("QuotaRule", &all_on()).await;
    rules.retain(|rule| rule["spec"]["enforcement"] != "Deny");
    assert_eq!(rules.len(), 1);
    assert_eq!(rules[0]["metadata"]["name"], "volume-snapshot-storage");
}

#[tokio::test]
async fn the_manual_names_every_rule_and_its_key() {
    let manual = read("docs/shipped-rules.md");
    for rule in rendered("QuotaRule", &all_on()).await {
        for name in [&rule["metadata"]["name"], &rule["spec"]["key"]] {
            assert_contains(&manual, &format!("`{}`", name.as_str().unwrap()));
        }
    }
}

/// It has a control plane of its own, as its rules would apply to the other tests.
#[tokio::test]
async fn the_rules_are_ready_with_the_charts_rights_whether_or_not_their_projects_are_installed() {
    let plane = ControlPlane::start().await.unwrap();
    let home = kubelet::restricted_namespace(&plane).await;
    home.crd("certificates.cert-manager.io", "").await;
    let flags = all_on() + " --set webhook.enabled=true --set-json rbac.ownerResources=[]";
    let line = format!("install watchkeeper {CHART} -n watchkeeper {flags}");
    run("helm", plane.kubeconfig(), &words(&line)).await.ok();
    let _operator = kubelet::run_deployment(&plane, &home, "watchkeeper").await;

    let rules = home.list(RULES).await;
    assert_eq!(rules.len(), 10);
    for rule in rules {
        let name = rule["metadata"]["name"].as_str().unwrap();
        eventually(&format!("{name} is ready"), async || {
            let status = home.get(RULES, name).await["status"].take();
            let mut conditions = status["conditions"].as_array().into_iter().flatten();
            if conditions.any(|c| c["type"] == "Ready" && c["status"] == "True") {
                Ok(())
            } else {
                Err(status.to_string())
            }
        })
        .await;
    }
    let shop = home.within("shop").await;
    shop.limit("watchkeeper.dev/certificate-names: '9'").await;
    let certificate = "spec: {dnsNames: [a.test, b.test]}";
    eventually("the certificate is stored", async || {
        shop.try_put("certificates.cert-manager.io", "a", certificate)
            .await
    })
    .await;
    shop.comes_to_use("watchkeeper.dev/certificate-names", "2")
        .await;
}

#[tokio::test]
async fn the_role_covers_the_resource_of_every_rule() {
    let flags = all_on() + " --set-json rbac.ownerResources=[]";
    let roles = rendered("ClusterRole", &flags).await;
    let granted: Vec<&Value> = roles
        .iter()
        .filter_map(|role| role["rules"].as_array())
        .flatten()
        .collect();
    for rule in rendered("QuotaRule", &flags).await {
        let resource = rule["spec"]["resource"].as_str().unwrap();
        let (plural, group) = resource.split_once('.').unwrap();
        let covers = |grant: &&Value| {
            grant["apiGroups"] == json!([group])
                && grant["verbs"] == json!(["get", "list", "watch"])
                && items(&grant["resources"]).contains(&plural.into())
        };
        assert!(granted.iter().any(covers), "{resource}");
    }
}
