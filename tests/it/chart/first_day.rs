//! The chart with its defaults on a cluster that has the usual operators, from install to uninstall.

use std::collections::BTreeSet;

use crate::support::*;

/// Each from its top down to the pod's direct owner, with the owner and the workload to expect. A
/// link is `KIND:RESOURCE`, with `+` if it can be scaled, and `?` if references to it are no controller's.
const CHAINS: [(&str, &str, &str); 12] = [
    (
        "RayService:rayservices.ray.io RayCluster:rayclusters.ray.io",
        "RayService",
        "RayService",
    ),
    ("RayJob:rayjobs.ray.io Job:jobs.batch", "RayJob", "Job"),
    (
        "+VirtualMachinePool:virtualmachinepools.pool.kubevirt.io VirtualMachine:virtualmachines.kubevirt.io \
         VirtualMachineInstance:virtualmachineinstances.kubevirt.io",
        "VirtualMachinePool",
        "VirtualMachinePool",
    ),
    (
        "VirtualMachine:virtualmachines.kubevirt.io DataVolume:datavolumes.cdi.kubevirt.io \
         PersistentVolumeClaim:persistentvolumeclaims",
        "VirtualMachine",
        "VirtualMachine",
    ),
    ("+Cluster:clusters.postgresql.cnpg.io", "Cluster", "Cluster"),
    (
        "+Pooler:poolers.postgresql.cnpg.io Deployment:deployments.apps ReplicaSet:replicasets.apps",
        "Pooler",
        "Pooler",
    ),
    (
        "Ingress:ingresses.networking.k8s.io Certificate:certificates.cert-manager.io \
         CertificateRequest:certificaterequests.cert-manager.io Order:orders.acme.cert-manager.io \
         Challenge:challenges.acme.cert-manager.io",
        "Ingress",
        "Ingress",
    ),
    (
        "?+KafkaNodePool:kafkanodepools.kafka.strimzi.io StrimziPodSet:strimzipodsets.core.strimzi.io",
        "KafkaNodePool",
        "KafkaNodePool",
    ),
    (
        "?Kafka:kafkas.kafka.strimzi.io Deployment:deployments.apps ReplicaSet:replicasets.apps",
        "Kafka",
        "Deployment",
    ),
    (
        "?ScheduledSparkApplication:scheduledsparkapplications.sparkoperator.k8s.io \
         SparkApplication:sparkapplications.sparkoperator.k8s.io",
        "ScheduledSparkApplication",
        "ScheduledSparkApplication",
    ),
    (
        "+Rollout:rollouts.argoproj.io ReplicaSet:replicasets.apps",
        "Rollout",
        "Rollout",
    ),
    (
        "+Prometheus:prometheuses.monitoring.coreos.com StatefulSet:statefulsets.apps",
        "Prometheus",
        "Prometheus",
    ),
];

/// The least that the server takes for an object of this kind.
fn body_of(kind: &str) -> String {
    match kind {
        "Deployment" | "ReplicaSet" | "StatefulSet" => workload("any"),
        "Job" => {
            "spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}"
                .into()
        }
        "Ingress" => "spec: {defaultBackend: {service: {name: s, port: {number: 80}}}}".into(),
        "PersistentVolumeClaim" => {
            "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1}}}".into()
        }
        _ => "{}".into(),
    }
}

/// Creates a chain's objects and its pod, all of one name, and the CRDs that it is the first to need.
async fn create_chain(tenant: &Admin, name: &str, chain: &str, installed: &mut BTreeSet<String>) {
    let mut above: Option<Value> = None;
    for link in words(chain) {
        let (kind, resource) = link.trim_start_matches(['?', '+']).split_once(':').unwrap();
        let body = body_of(kind);
        if body == "{}" && installed.insert(resource.into()) {
            let options = if link.contains('+') { "scale" } else { "" };
            let mut definition = Admin::definition(resource, options);
            definition["spec"]["names"]["kind"] = kind.into();
            // Spark's group is one of those that need this.
            definition["metadata"] =
                json!({"annotations": {"api-approved.kubernetes.io": "unapproved"}});
            tenant.put("crds", resource, definition).await;
        }
        let body = above.map_or(yaml(&body), |owner| under(owner, &body));
        let mut owner = reference(&tenant.put(resource, name, body).await);
        owner["controller"] = (!link.contains('?')).into();
        above = Some(owner);
    }
    tenant.put("pods", name, under(above.unwrap(), POD)).await;
}

async fn helm(plane: &ControlPlane, line: &str) {
    let line = format!("{line} -n watchkeeper");
    run("helm", plane.kubeconfig(), &words(&line)).await.ok();
}

async fn assert_owners_are_right(operator: &Operator) {
    for (number, (_, owner, workload)) in CHAINS.iter().enumerate() {
        let labels = [
            &*format!("pod='chain-{number}',state='resolved'"),
            &format!("owner_kind='{owner}'"),
            &format!("workload_kind='{workload}'"),
        ];
        operator
            .shows("watchkeeper_pod_owner_info", &labels, &[1.0])
            .await;
    }
}

/// An alert cannot fire while its expression has no series, however long it has to wait.
async fn assert_no_alert_is_pending(prometheus: &Prometheus) {
    for resource in ["secrets", "rarities.x.test"] {
        let unsynced = format!("watchkeeper_cache_synced{{resource='{resource}'}}");
        let what = "what is forbidden has been scraped";
        prometheus
            .comes_to_answer(what, &unsynced, "", |synced| synced == 0.0)
            .await;
    }
    let alerts = rendered_spec("PrometheusRule").await["groups"][0]["rules"].take();
    assert!(items(&alerts).len() > 10);
    for alert in items(&alerts) {
        eventually(&format!("{} has no series", alert["alert"]), async || {
            let found = prometheus
                .query(alert["expr"].as_str().unwrap())
                .await
                .unwrap();
            if found.is_empty() { Ok(()) } else { Err(found) }
        })
        .await;
    }
}

#[tokio::test]
async fn a_default_install_names_the_usual_owners_raises_no_alert_and_leaves_nothing_behind() {
    let strict = "--enable-admission-plugins=OwnerReferencesPermissionEnforcement";
    let builder = ControlPlane::builder().api_server_flag(strict);
    let plane = own_from(builder, Some("garbagecollector,resourcequota")).await;
    let home = kubelet::restricted_namespace(&plane).await;
    let tenant = home.within("tenant").await;
    let mut installed = BTreeSet::new();
    for (number, (chain, ..)) in CHAINS.iter().enumerate() {
        create_chain(&tenant, &format!("chain-{number}"), chain, &mut installed).await;
    }
    for name in ["rare-1", "rare-2"] {
        create_chain(&tenant, name, "Rarity:rarities.x.test", &mut installed).await;
    }
    let keys = "pods: 100, count/secrets: 9, configmaps: 9, resourcequotas: 1, count/absents.x.test: 1, x.test/k: 1";
    tenant.limit(keys).await;
    tenant.comes_to_use("pods", "14").await;

    // The read API brings the TLS Secret.
    helm(
        &plane,
        &format!("install watchkeeper {CHART} --set api.enabled=true"),
    )
    .await;
    let mut replicas = [kubelet::run_deployment(&plane, &home, "watchkeeper").await];
    home.set_is("default", "Synced").await;
    assert_owners_are_right(&replicas[0]).await;
    assert_no_alert_is_pending(&Prometheus::scraping(&replicas).await).await;
    let advice = "add rarities.x.test to the chart's rbac.extraOwnerResources";
    assert_eq!(replicas[0].process.log().matches(advice).count(), 1);

    let more = "--reuse-values --no-hooks --set rbac.extraOwnerResources={rarities.x.test}";
    helm(&plane, &format!("upgrade watchkeeper {CHART} {more}")).await;
    let resolved = ["state='resolved'", "owner_kind='Rarity'"];
    replicas[0]
        .shows("watchkeeper_pod_owner_info", &resolved, &[1.0, 1.0])
        .await;
    assert_owners_are_right(&replicas[0]).await;

    let printed = run(BINARY, plane.kubeconfig(), &words("rbac --from-cluster")).await;
    plane.apply(&printed.ok()).await.unwrap();
    let belongings = [("leases", "watchkeeper"), ("secrets", "watchkeeper-tls")];
    for (resource, name) in belongings {
        home.comes_to_have(
            resource,
            name,
            "/metadata/ownerReferences/0/kind",
            "Service",
        )
        .await;
    }
    helm(&plane, "uninstall watchkeeper").await;
    assert_eq!(replicas[0].terminate().await, 0);
    for (resource, name) in belongings {
        eventually(name, async || home.get(resource, name).await.is_null()).await;
    }
    let manual = read("docs/install.md");
    let command = manual
        .lines()
        .find_map(|line| line.strip_prefix("kubectl delete clusterroles"));
    assert!(account_may(&plane, "watchkeeper:watchkeeper", "list pods -A").await);
    kubectl(&plane, &format!("delete clusterroles{}", command.unwrap())).await;
    let left = kubectl(
        &plane,
        "get clusterroles,clusterrolebindings,roles,rolebindings -A -o name",
    )
    .await;
    assert_lacks(left, "watchkeeper");
}
