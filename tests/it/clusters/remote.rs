//! Remote clusters whose kubeconfigs are in Secrets.

use http::StatusCode;
use k8s_openapi::api::core::v1::ConfigMap;
use watchkeeper::{
    cache::{Changes, Scope},
    cluster::{Cluster, ClusterChange, ClusterKey, Clusters, Secrets},
    connection::Endpoint,
    controller::{Controller, Runtime},
    testing::free_port,
};

use crate::support::*;

const UP: &str = "watchkeeper_cluster_up";

fn kubeconfig(plane: &ControlPlane, endpoint: Endpoint) -> String {
    let name = format!("remote-{}", fastrand::u64(..));
    std::fs::read_to_string(plane.write_kubeconfig(&name, endpoint).unwrap()).unwrap()
}

fn secret_with(kubeconfig: &str) -> Value {
    json!({"stringData": {"kubeconfig": kubeconfig}})
}

/// A second control plane, which an operator and a library's controller reach from the shared one.
struct TwoClusters {
    home: Admin,
    far: Admin,
    operator: Operator,
    api_port: u16,
    /// The library's connection to the far cluster, and the changes of the maps there.
    cluster: Cluster,
    maps: Changes<ConfigMap>,
    log: Log,
    _runtime: Runtime,
    _clusters: Clusters,
    far_plane: ControlPlane,
}

/// Gives the far cluster's account a new identity, and puts its token into the Secret at home.
async fn rotate_token(home: &Admin, far: &Admin, far_plane: &ControlPlane) {
    far.delete_if_present("serviceaccounts", "fleet").await;
    let endpoint = far_plane.endpoint().token(&far.token(far_plane, &[]).await);
    let secret = secret_with(&kubeconfig(far_plane, endpoint));
    home.put("secrets", "far", secret).await;
}

impl TwoClusters {
    async fn new() -> Self {
        let far_plane = own(None).await;
        let home = Admin::shared("fleet").await;
        let far = Admin::new(&far_plane, "fleet").await;
        far.grant(true, &["*:*.*"]).await;
        rotate_token(&home, &far, &far_plane).await;
        far.put("configmaps", "kept", "{}").await;
        far.put("pods", "p", POD).await;
        far.limit("pods: 5, fleet.test/maps: 0").await;

        let clusters = Clusters::builder()
            .local(&home.cluster)
            .factory(Secrets::new(&home.cluster, "fleet"))
            .recheck_every(seconds(1))
            .build();
        let runtime = Runtime::builder(&home.cluster).start().await.unwrap();
        let log = Log::default();
        let maps_of = |cluster: &Cluster| {
            cluster
                .cache()
                .follow::<ConfigMap>(Scope::namespace("fleet"))
        };
        let job = {
            let log = log.clone();
            move |cluster: &Cluster| log.job(Controller::new("maps", &maps_of(cluster)))
        };
        runtime.add_across("maps", &clusters, job).unwrap();
        let key = ClusterKey::Secret {
            cluster: "far".into(),
            secret: "far".into(),
            key: "kubeconfig".into(),
        };
        let cluster = clusters.get(&key).await.unwrap();
        let mut maps = maps_of(&cluster).changes();
        assert_eq!(next(&mut maps, 1).await, ["Added kept"]);

        let api_port = free_port().unwrap();
        let hook = format!("127.0.0.1:{}", free_port().unwrap());
        let flags = format!(
            "--api-addr=127.0.0.1:{api_port} --cluster-name=near \
             --webhook-addr={hook} --webhook-url=https://{hook}"
        );
        let operator = Operator::start(shared().await, &home, &flags).await;
        Self {
            home,
            far,
            operator,
            api_port,
            cluster,
            maps,
            log,
            _runtime: runtime,
            _clusters: clusters,
            far_plane,
        }
    }

    async fn a_set_follows_the_far_cluster(&self) {
        let spec = "
cluster: {name: far, kubeconfigSecretRef: {name: far}}
presets: [Workloads]
owners: {}
quota: {mode: Replenish}";
        self.home.declare("followsets", "far", spec).await;
        self.home.set_is("far", "Synced").await;
        let pod = ["cluster='far'", "pod='p'"];
        self.operator
            .shows("watchkeeper_pod_owner_info", &pod, &[1.0])
            .await;
        self.far.comes_to_use("pods", "1").await;
        let limit = ["cluster='far'", "'pods'"];
        self.operator
            .shows("watchkeeper_quota_hard", &limit, &[5.0])
            .await;
    }

    async fn a_rule_is_only_reported_there(&self) {
        let rule = "{key: fleet.test/maps, resource: configmaps, enforcement: Deny}";
        self.home.declare("quotarules", "far-maps", rule).await;
        self.far.comes_to_use("fleet.test/maps", "1").await;
        eventually("the rule says where it is not enforced", async || {
            let status = self.home.get(RULES, "far-maps").await["status"].to_string();
            containing(status, "in other clusters it is only reported")
        })
        .await;
    }

    async fn the_read_api_takes_only_its_tokens(&self) {
        for (token, expected) in [
            (self.far_plane.token(), StatusCode::OK),
            (shared().await.token(), StatusCode::UNAUTHORIZED),
        ] {
            let client = api::client(&self.home, self.api_port, token).await;
            let (code, _) = api::get(&client, "/clusters/far/api/v1/namespaces/fleet/pods/p").await;
            assert_eq!(code, expected);
        }
    }

    async fn its_outage_leaves_the_local_cluster_at_work(&self) {
        self.far_plane.stop_api_server();
        self.home.set_is("far", "Unreachable").await;
        self.operator.shows(UP, &[], &[0.0, 1.0]).await;
        assert_eq!(self.operator.get("/readyz").await, "ok\n");
        self.log
            .wakes("local", self.home.put("configmaps", "local", "{}"))
            .await;
        self.far_plane.start_api_server().await.unwrap();
        self.home.set_is("far", "Synced").await;
    }

    async fn a_new_token_is_taken_up_without_a_replay(&mut self) {
        self.far.delete("serviceaccounts", "fleet").await;
        self.home.set_is("far", "Unauthorized").await;
        let mut told = self.cluster.changes();
        rotate_token(&self.home, &self.far, &self.far_plane).await;
        assert_eq!(soon(&mut told).await, ClusterChange::Rebuilt);
        self.home.set_is("far", "Synced").await;
        self.log
            .wakes("after", self.far.put("configmaps", "after", "{}"))
            .await;
        assert_eq!(next(&mut self.maps, 1).await, ["Added after"]);
    }

    async fn deleting_the_set_lets_it_go(&self) {
        eventually("it is watched", async || {
            self.far.watches("cronjobs.batch").await > 0.0
        })
        .await;
        let delete = self.home.delete(SETS, "far");
        self.operator.loses(UP, &["cluster='far'"], delete).await;
        self.far.comes_to_watch("cronjobs.batch", 0).await;
    }
}

#[tokio::test]
async fn the_life_of_a_remote_cluster() {
    let mut scene = TwoClusters::new().await;
    scene.a_set_follows_the_far_cluster().await;
    scene.a_rule_is_only_reported_there().await;
    scene.the_read_api_takes_only_its_tokens().await;
    scene.its_outage_leaves_the_local_cluster_at_work().await;
    scene.a_new_token_is_taken_up_without_a_replay().await;
    scene.deleting_the_set_lets_it_go().await;
}

#[tokio::test]
async fn each_fault_of_a_remote_cluster_is_a_condition_that_names_it() {
    let plane = shared().await;
    let home = Admin::new(plane, "remote-faults").await;
    let operator = Operator::start(plane, &home, "").await;
    let exec = "{users: [{name: u, user: {token: hunter2, exec: {command: 'true'}}}]}";
    let closed = kubeconfig(plane, loopback(free_port().unwrap()));
    home.put("secrets", "garbled", secret_with("users: hunter2"))
        .await;
    home.put("secrets", "exec", secret_with(exec)).await;
    home.put("secrets", "keyless", "stringData: {other: x}")
        .await;
    home.put("secrets", "closed", secret_with(&closed)).await;
    let other = home.within("remote-faults-other").await;
    let good = secret_with(&kubeconfig(plane, plane.endpoint()));
    other.put("secrets", "elsewhere", good).await;

    for (set, cluster, reason, cause) in [
        ("elsewhere", "a", "BadKubeconfig", "does not exist"),
        ("garbled", "b", "BadKubeconfig", "line 1"),
        ("exec", "c", "BadKubeconfig", "runs a command"),
        ("keyless", "d", "BadKubeconfig", "has no key"),
        ("closed", "e", "Unreachable", "refused"),
        ("second", "e", "ClusterConflict", "the FollowSet closed"),
    ] {
        let spec = json!({"cluster": {"name": cluster, "kubeconfigSecretRef": {"name": set}}});
        home.declare("followsets", set, spec).await;
        let status = home.set_is(set, reason).await.to_string();
        assert_contains(&status, cause);
        assert_lacks(&status, "hunter2");
    }
    assert_lacks(operator.process.log(), "hunter2");
}

/// Spoils one field of a kubeconfig and mends it: before the cluster is built, and while it runs.
async fn assert_recovers_from(name: &str, pointer: &str, bad_value: String, cause: &str) {
    let plane = shared().await;
    let home = Admin::new(plane, name).await;
    let operator = Operator::start(plane, &home, "").await;
    let good = kubeconfig(plane, plane.endpoint());
    let mut bad = yaml(&good);
    *bad.pointer_mut(pointer).unwrap() = bad_value.into();
    let bad = secret_with(&bad.to_string());
    home.put("secrets", name, &bad).await;
    let cluster = json!({"name": name, "kubeconfigSecretRef": {"name": name}});
    let spec = json!({"cluster": cluster, "resources": [{"resource": "nodes"}]});
    home.declare("followsets", name, spec).await;

    for _ in 0..2 {
        home.put("secrets", name, &bad).await;
        let status = home.set_is(name, "BadKubeconfig").await.to_string();
        assert_contains(&status, cause);
        assert_lacks(&status, plane.token());
        home.put("secrets", name, secret_with(&good)).await;
        home.set_is(name, "Synced").await;
    }
    let log = operator.process.log();
    assert_lacks(&log, "panicked");
    assert_lacks(&log, plane.token());
}

#[tokio::test]
async fn a_set_recovers_from_a_server_with_no_scheme() {
    let server = format!("127.0.0.1:{}", shared().await.port());
    assert_recovers_from(
        "no-scheme",
        "/clusters/0/cluster/server",
        server,
        "has no scheme",
    )
    .await;
}

#[tokio::test]
async fn a_set_recovers_from_a_token_with_a_line_break() {
    let token = format!("{}\n", shared().await.token());
    assert_recovers_from("line-break", "/users/0/user/token", token, "line break").await;
}
