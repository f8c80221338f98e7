//! The operator on versions of Kubernetes that count differently, and on one that it does not know.

use watchkeeper::quota::{Census, Limits, Registry};

use crate::support::*;

const ACTUAL: &str = "watchkeeper_quota_actual";
const GPU: &str = "requests.example.com/gpu";
const NEWER: &str = r#"{"major": "1", "minor": "99", "gitVersion": "v1.99.0"}"#;

/// An operator in Replenish mode whose server says that it is 1.99. It has found one pod whose
/// usage is not recorded.
struct Newer {
    home: Admin,
    proxy: Proxy,
    operator: Operator,
}

impl Newer {
    async fn new(name: &str) -> Self {
        let home = Admin::shared(name).await;
        let proxy = Proxy::shared().await;
        proxy.fail("GET /version", Fault::Reply(NEWER), usize::MAX);
        home.put("pods", "p", SIZED_POD).await;
        home.limit("count/pods: 9, cpu: 9").await;
        home.record("count/pods: 0, cpu: 0").await;
        let operator = Operator::through(shared().await, proxy.endpoint(), &home, "").await;
        home.follow_quotas(name, name, "{mode: Replenish, grace: 100ms}")
            .await;
        home.comes_to_use("count/pods", "1").await;
        home.is_told("QuotaDrift", "cpu has 0 recorded and 250m in use")
            .await;
        Self {
            home,
            proxy,
            operator,
        }
    }

    /// The set's status, once it says that the server is newer.
    async fn warning(&self) -> Value {
        let name = &self.home.namespace;
        self.home
            .condition(SETS, name, "KnownVersion", "NewerKubernetes")
            .await
    }
}

#[tokio::test]
async fn on_a_newer_server_a_key_whose_counting_may_have_changed_is_only_reported() {
    let scene = Newer::new("newer-reported").await;
    scene
        .operator
        .shows(ACTUAL, &["resource='cpu'"], &[0.25])
        .await;
    steadily(seconds(2), "cpu is left alone", async || {
        scene.home.used("cpu").await == "0"
    })
    .await;
}

#[tokio::test]
async fn a_newer_server_is_named_in_the_status() {
    let scene = Newer::new("newer-named").await;
    let status = scene.warning().await.to_string();
    assert_contains(&status, "1.99");
    assert_contains(&status, "quota.replenishOnNewerKubernetes");
}

#[tokio::test]
async fn a_newer_server_is_logged_once() {
    let scene = Newer::new("newer-logged").await;
    scene.warning().await;
    let log = scene.operator.process.log();
    assert_eq!(log.matches("Kubernetes 1.99 is newer").count(), 1);
}

#[tokio::test]
async fn a_set_can_opt_in_to_corrections_on_a_newer_server() {
    let name = "newer-opted";
    let scene = Newer::new(name).await;
    let quota = "{mode: Replenish, replenishOnNewerKubernetes: true}";
    scene.home.follow_quotas(name, name, quota).await;
    scene.home.comes_to_use("cpu", "250m").await;
}

#[tokio::test]
async fn a_change_of_the_servers_version_is_followed_without_a_restart() {
    let scene = Newer::new("newer-changed").await;
    scene.warning().await;
    scene.proxy.heal();
    scene.home.comes_to_use("cpu", "250m").await;
    eventually("the condition is gone", async || {
        let status = scene.home.set_is("newer-changed", "Synced").await;
        !status.to_string().contains("KnownVersion")
    })
    .await;
}

#[tokio::test]
async fn a_quota_with_a_scope_of_a_newer_server_is_unknown() {
    let admin = Admin::shared("newer-scope").await;
    let registry = Registry::builtin(99);
    let census = Census::live(admin.cache(), &registry, "newer-scope", &["pods"]).await;
    let quota = "spec: {hard: {pods: '1'}, scopes: [Preemptible]}";
    let quota = Limits::from(&serde_saphyr::from_str(quota).unwrap());
    let unknown = census.total(&quota, "pods").unwrap_err();
    assert_contains(unknown.to_string(), "the scope Preemptible");
}

/// The role of an operator that does not know of device classes.
const OLD_ROLE: [&str; 5] = [
    "*:*.watchkeeper.dev",
    "patch:followsets.watchkeeper.dev/status",
    "*:resourcequotas",
    "get,list,watch:pods",
    "get,list,watch:resourceclaims.resource.k8s.io",
];

/// A pod that asks for two GPUs. Before 1.36 only the pod counts, whatever its claims say.
struct Gpus {
    home: Admin,
    operator: Operator,
    pod: Value,
    minor: u32,
}

impl Gpus {
    async fn new(plane: &ControlPlane) -> Self {
        let home = Admin::new(plane, "gpus").await;
        home.cluster.connection().check().await;
        let minor = home.cluster.connection().minor_version().unwrap();
        home.grant(true, &OLD_ROLE).await;
        let endpoint = plane.endpoint().token(&home.token(plane, &[]).await);
        let operator = Operator::through(plane, endpoint, &home, "").await;
        let mut pod = yaml(POD);
        pod["spec"]["containers"][0]["resources"] = yaml("limits: {example.com/gpu: 2}");
        let pod = home.put("pods", "p", pod).await;
        home.limit(&format!("{GPU}: 99")).await;
        home.follow_quotas("gpus", "gpus", "{mode: Replenish, grace: 100ms}")
            .await;
        operator.shows(ACTUAL, &[GPU], &[2.0]).await;
        Self {
            home,
            operator,
            pod,
            minor,
        }
    }

    async fn a_claim_makes_the_total_unknown_until_classes_may_be_read(&self) {
        let claim = "
metadata: {annotations: {resource.kubernetes.io/extended-resource-claim: 'true'}}
spec: {devices: {requests: [{name: r, exactly: {deviceClassName: gpu, count: 3}}]}}";
        self.home.put("deviceclasses", "gpu", "spec: {}").await;
        let make = self
            .home
            .put("resourceclaims", "made", child_of(&self.pod, claim));
        if self.minor >= 36 {
            self.operator.loses(ACTUAL, &[GPU], make).await;
        } else {
            make.await;
            self.operator.shows(ACTUAL, &[GPU], &[2.0]).await;
        }
        let more = [
            "get,list,watch:deviceclasses.resource.k8s.io",
            "update:resourcequotas/status",
        ];
        self.home
            .grant(true, &[&OLD_ROLE[..], &more].concat())
            .await;
        self.operator.shows(ACTUAL, &[GPU], &[2.0]).await;
    }

    /// A total that rises is written after the grace period, so a change has woken the reconciler.
    async fn records(&self, with_claims: &str) {
        let expected = if self.minor >= 36 { with_claims } else { "2" };
        self.home.comes_to_use(GPU, expected).await;
    }
}

#[tokio::test]
async fn gpus_are_counted_as_the_servers_version_counts_them() {
    let plane = own(None).await;
    let scene = Gpus::new(&plane).await;
    if scene.minor < 34 {
        return;
    }
    scene
        .a_claim_makes_the_total_unknown_until_classes_may_be_read()
        .await;
    scene.records("2").await;
    let class = "spec: {extendedResourceName: example.com/gpu}";
    scene.home.put("deviceclasses", "gpu", class).await;
    scene.records("3").await;
    scene
        .home
        .merge("resourceclaims", "made", "metadata: {annotations: null}")
        .await;
    scene.records("5").await;
}
