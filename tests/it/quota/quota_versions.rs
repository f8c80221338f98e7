//! The running operator on the versions of Kubernetes that count differently, and on one that it does not know.

use watchkeeper::quota::{Census, Limits, Registry};

use crate::{
    quota::replenish::{SIZED_POD, follow},
    support::*,
};

const SETS: &str = "followsets.watchkeeper.dev";
const GPU: &str = "requests.example.com/gpu";
const NEWER: &str = r#"{"major": "1", "minor": "99", "gitVersion": "v1.99.0"}"#;

/// An operator in Replenish mode whose server says that it is 1.99, over one pod whose usage is not recorded.
async fn on_a_newer_server(name: &str) -> (Admin, Proxy, Operator) {
    let plane = shared().await;
    let home = Admin::new(plane, name).await;
    let proxy = Proxy::start(plane).await;
    proxy.fail("GET /version", Fault::Reply(NEWER), usize::MAX);
    home.put("pods", "p", SIZED_POD).await;
    home.put(
        "resourcequotas",
        "q",
        "spec: {hard: {count/pods: 9, cpu: 9}}",
    )
    .await;
    home.patch(
        "resourcequotas",
        "q/status",
        "status: {used: {count/pods: 0, cpu: 0}}",
    )
    .await
    .unwrap();
    let operator = Operator::through(plane, proxy.endpoint(), &home, "").await;
    follow(&home, name, name, "{mode: Replenish, grace: 100ms}").await;
    home.comes_to_use("count/pods", "1").await;
    eventually("the drift of cpu is reported", async || {
        home.events("QuotaDrift")
            .await
            .concat()
            .contains("cpu has 0 recorded and 250m in use")
    })
    .await;
    (home, proxy, operator)
}

#[tokio::test]
async fn on_a_newer_server_a_key_whose_counting_may_have_changed_is_only_reported() {
    let (home, _proxy, operator) = on_a_newer_server("newer-reported").await;
    operator
        .shows("watchkeeper_quota_actual", &["resource='cpu'"], &[0.25])
        .await;
    steadily(seconds(2), "cpu is left alone", async || {
        home.used("cpu").await == "0"
    })
    .await;
}

#[tokio::test]
async fn a_newer_server_is_named_in_the_status_and_the_log() {
    let (home, _proxy, operator) = on_a_newer_server("newer-named").await;
    let status = home
        .condition(SETS, "newer-named", "KnownVersion", "NewerKubernetes")
        .await
        .to_string();
    assert!(
        status.contains("1.99") && status.contains("quota.replenishOnNewerKubernetes"),
        "{status}"
    );
    assert_eq!(
        operator
            .process
            .log()
            .matches("Kubernetes 1.99 is newer")
            .count(),
        1
    );
}

#[tokio::test]
async fn a_set_can_opt_in_to_corrections_on_a_newer_server() {
    let (home, _proxy, _operator) = on_a_newer_server("newer-opted").await;
    follow(
        &home,
        "newer-opted",
        "newer-opted",
        "{mode: Replenish, replenishOnNewerKubernetes: true}",
    )
    .await;
    home.comes_to_use("cpu", "250m").await;
}

#[tokio::test]
async fn a_change_of_the_servers_version_is_followed_without_a_restart() {
    let (home, proxy, _operator) = on_a_newer_server("newer-changed").await;
    home.condition(SETS, "newer-changed", "KnownVersion", "NewerKubernetes")
        .await;
    proxy.heal();
    home.comes_to_use("cpu", "250m").await;
    eventually("the condition is gone", async || {
        !home
            .set_is("newer-changed", "Synced")
            .await
            .to_string()
            .contains("KnownVersion")
    })
    .await;
}

#[tokio::test]
async fn a_quota_with_a_scope_of_a_newer_server_is_unknown() {
    let admin = Admin::new(shared().await, "newer-scope").await;
    let census = Census::live(
        admin.cluster.cache(),
        &Registry::builtin(99),
        "newer-scope",
        &["pods"],
    )
    .await;
    let quota = Limits::from(
        &serde_saphyr::from_str("spec: {hard: {pods: '1'}, scopes: [Preemptible]}").unwrap(),
    );
    assert!(
        census
            .total(&quota, "pods")
            .unwrap_err()
            .to_string()
            .contains("the scope Preemptible")
    );
}

/// Before 1.36 only the pod counts. The operator starts with a role that does not know of device classes.
#[tokio::test]
async fn gpus_follow_their_pods_claims_and_classes() {
    let plane = own(None).await;
    let home = Admin::new(&plane, "gpus").await;
    home.cluster.connection().check().await;
    let minor = home.cluster.connection().minor_version().unwrap();
    let mut rules = vec![
        "*:*.watchkeeper.dev",
        "patch:followsets.watchkeeper.dev/status",
        "*:resourcequotas",
        "get,list,watch:pods",
        "get,list,watch:resourceclaims.resource.k8s.io",
    ];
    home.grant(true, &rules).await;
    let operator = Operator::through(
        &plane,
        plane.endpoint().token(&home.token(&plane, &[]).await),
        &home,
        "",
    )
    .await;
    let shows = async |pod_alone: &[f64], with_claims: &[f64]| {
        let expected = if minor >= 36 { with_claims } else { pod_alone };
        operator
            .shows("watchkeeper_quota_actual", &[GPU], expected)
            .await;
    };
    let pod = home
        .put(
            "pods",
            "p",
            "spec: {containers: [{name: c, image: i, resources: {limits: {example.com/gpu: 2}}}]}",
        )
        .await;
    home.put(
        "resourcequotas",
        "q",
        format!("spec: {{hard: {{{GPU}: 99}}}}"),
    )
    .await;
    follow(&home, "gpus", "gpus", "{mode: Replenish, grace: 100ms}").await;
    shows(&[2.0], &[2.0]).await;
    if minor < 34 {
        return;
    }

    home.put("deviceclasses", "gpu", "spec: {}").await;
    let claim = "metadata: {annotations: {resource.kubernetes.io/extended-resource-claim: 'true'}}
spec: {devices: {requests: [{name: r, exactly: {deviceClassName: gpu, count: 3}}]}}";
    home.put("resourceclaims", "made", under(reference(&pod), claim))
        .await;
    shows(&[2.0], &[]).await;
    rules.extend([
        "get,list,watch:deviceclasses.resource.k8s.io",
        "update:resourcequotas/status",
    ]);
    home.grant(true, &rules).await;
    shows(&[2.0], &[2.0]).await;

    // A total that rises is written after the grace period, which shows that the change woke the reconciler.
    let records = async |with_claims: &str| {
        home.comes_to_use(GPU, if minor >= 36 { with_claims } else { "2" })
            .await
    };
    records("2").await;
    home.put(
        "deviceclasses",
        "gpu",
        "spec: {extendedResourceName: example.com/gpu}",
    )
    .await;
    records("3").await;
    home.patch("resourceclaims", "made", "metadata: {annotations: null}")
        .await
        .unwrap();
    records("5").await;
}
