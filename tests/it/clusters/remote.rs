//! Many clusters from one process, in the library and in the operator.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use futures::{FutureExt, future::BoxFuture};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use watchkeeper::{
    BoxError,
    cache::{Policy, Scope, State},
    cluster::{
        Cluster, ClusterChange, ClusterKey, Clusters, Contexts, Error, Factory, Fixed, Secrets,
    },
    connection::{Credentials, Endpoint},
    controller::{Controller, Runtime},
    testing::free_port,
};

use crate::{controller::reconciles::Log, operator::api, quota::rules::RULES, support::*};

struct Counting(Endpoint, Arc<AtomicUsize>);

impl Factory for Counting {
    fn supports(&self, key: &ClusterKey) -> bool {
        matches!(key, ClusterKey::Named(name) if name.starts_with("own-"))
    }

    fn credentials<'a>(
        &'a self,
        key: &'a ClusterKey,
    ) -> BoxFuture<'a, Result<Credentials, BoxError>> {
        Box::pin(async move {
            if *key == named("own-hung") {
                std::future::pending::<()>().await;
            }
            self.1.fetch_add(1, Ordering::Relaxed);
            tokio::task::yield_now().await;
            Ok(self.0.clone().into())
        })
    }
}

fn named(name: &str) -> ClusterKey {
    ClusterKey::Named(name.into())
}

fn kubeconfig(plane: &ControlPlane, endpoint: Endpoint) -> Value {
    let path = plane
        .write_kubeconfig(&format!("remote-{}", fastrand::u64(..)), endpoint)
        .unwrap();
    json!({"stringData": {"kubeconfig": std::fs::read_to_string(path).unwrap()}})
}

#[tokio::test]
async fn keys_go_to_their_factory_are_built_once_and_wait_for_no_other() {
    let (plane, builds) = (shared().await, Arc::new(AtomicUsize::new(0)));
    let local = plane.cluster().await.unwrap();
    let policy = |key: &ClusterKey| {
        if *key == named("fixed") {
            Policy::default().uncached("secrets".parse().unwrap())
        } else {
            Policy::default()
        }
    };
    let clusters = Clusters::builder()
        .local(&local)
        .policy(policy)
        .recheck_every(10 * MINUTE)
        .factory(Fixed::new("fixed", plane.endpoint()));
    let clusters = clusters
        .factory(Contexts::of(plane.kubeconfig()))
        .factory(Counting(plane.endpoint(), builds.clone()))
        .build();
    let (hung, key) = (named("own-hung"), named("own-a"));
    let mut waiting = Box::pin(clusters.get(&hung));
    assert!((&mut waiting).now_or_never().is_none());

    let (one, other) = tokio::try_join!(clusters.get(&key), clusters.get(&key)).unwrap();
    assert_eq!((one == other, builds.load(Ordering::Relaxed)), (true, 1));
    assert_eq!(clusters.get(&ClusterKey::Local).await.unwrap(), local);
    assert_eq!(
        clusters.get(&named("other")).await.unwrap_err(),
        Error::Unsupported(named("other"))
    );
    for (key, state) in [
        (named("fixed"), State::Uncached),
        (ClusterKey::Context("default".into()), State::Synced),
    ] {
        reaches(
            &clusters
                .get(&key)
                .await
                .unwrap()
                .cache()
                .follow::<Secret>(Scope::namespace("default")),
            state,
        )
        .await;
    }

    let (mut changes, maps) = (one.changes(), one.cache().follow::<ConfigMap>(Scope::all()));
    clusters.invalidate(&key).await.unwrap();
    assert_eq!(soon(&mut changes).await, ClusterChange::Rebuilt);
    eventually("it holds something", async || maps.count() > 0).await;
    clusters.remove(&key).await;
    assert_eq!(soon(&mut changes).await, ClusterChange::Removed);
    let stats = &one.cache().stats()[maps.resource()];
    assert_eq!(
        (stats.objects, stats.watches, &*maps.status().message),
        (0, 0, "the cluster was removed")
    );
}

#[tokio::test]
async fn one_cluster_stops_starts_and_rotates_its_token_while_the_other_goes_on() {
    let (plane, far_plane) = (shared().await, own(None).await);
    let (home, far, log) = (
        Admin::new(plane, "fleet").await,
        Admin::new(&far_plane, "fleet").await,
        Arc::<Log>::default(),
    );
    let rotate = async || {
        let _ = far.try_delete("serviceaccounts", "fleet").await;
        let endpoint = far_plane
            .endpoint()
            .token(&far.token(&far_plane, &[]).await);
        home.put("secrets", "far", kubeconfig(plane, endpoint))
            .await
    };
    far.grant(true, &["*:*.*"]).await;
    rotate().await;
    far.put("configmaps", "kept", "{}").await;
    far.put("pods", "p", POD).await;
    far.put(
        "resourcequotas",
        "q",
        "spec: {hard: {pods: 5, fleet.test/maps: 0}}",
    )
    .await;

    let clusters = Clusters::builder()
        .local(&home.cluster)
        .factory(Secrets::new(&home.cluster, "fleet"))
        .recheck_every(seconds(1))
        .build();
    let (runtime, for_jobs) = (
        Runtime::builder(&home.cluster).start().await.unwrap(),
        log.clone(),
    );
    let job = move |cluster: &Cluster| {
        for_jobs.job(Controller::new(
            "maps",
            &cluster
                .cache()
                .follow::<ConfigMap>(Scope::namespace("fleet")),
        ))
    };
    runtime.add_across("maps", &clusters, job).unwrap();
    let cluster = clusters
        .get(&ClusterKey::Secret {
            cluster: "far".into(),
            secret: "far".into(),
            key: "kubeconfig".into(),
        })
        .await
        .unwrap();
    let mut changes = cluster
        .cache()
        .follow::<ConfigMap>(Scope::namespace("fleet"))
        .changes();
    assert_eq!(next(&mut changes, 1).await, ["Added kept"]);

    let port = free_port().unwrap();
    let hook = format!("127.0.0.1:{}", free_port().unwrap());
    let flags = format!(
        "--api-addr=127.0.0.1:{port} --cluster-name=near --webhook-addr={hook} --webhook-url=https://{hook}"
    );
    let operator = Operator::start(plane, &home, &flags).await;
    let spec = "{cluster: {name: far, kubeconfigSecretRef: {name: far}}, presets: [Workloads], owners: {}, quota: {mode: Replenish}}";
    home.declare("followsets", "far", spec).await;
    home.declare(
        "quotarules",
        "far-maps",
        "{key: fleet.test/maps, resource: configmaps, enforcement: Deny}",
    )
    .await;
    home.set_is("far", "Synced").await;
    operator
        .shows(
            "watchkeeper_pod_owner_info",
            &["cluster='far'", "pod='p'"],
            &[1.0],
        )
        .await;
    far.comes_to_use("pods", "1").await;
    far.comes_to_use("fleet.test/maps", "1").await;
    operator
        .shows(
            "watchkeeper_quota_hard",
            &["cluster='far'", "'pods'"],
            &[5.0],
        )
        .await;
    eventually("the rule says where it is not enforced", async || {
        home.get(RULES, "far-maps").await["status"]
            .to_string()
            .contains("in other clusters it is only reported")
    })
    .await;
    for (token, code) in [(far_plane.token(), 200), (plane.token(), 401)] {
        assert_eq!(
            api::get(
                &api::client(&home, port, token).await,
                "/clusters/far/api/v1/namespaces/fleet/pods/p"
            )
            .await
            .0,
            code
        );
    }

    far_plane.stop_api_server();
    home.set_is("far", "Unreachable").await;
    operator
        .shows("watchkeeper_cluster_up", &[], &[0.0, 1.0])
        .await;
    assert_eq!(operator.get("/readyz").await, "ok\n");
    log.wakes("local", home.put("configmaps", "local", "{}"))
        .await;
    far_plane.start_api_server().await.unwrap();
    home.set_is("far", "Synced").await;

    far.delete("serviceaccounts", "fleet").await;
    home.set_is("far", "Unauthorized").await;
    let mut told = cluster.changes();
    rotate().await;
    assert_eq!(soon(&mut told).await, ClusterChange::Rebuilt);
    home.set_is("far", "Synced").await;
    log.wakes("after", far.put("configmaps", "after", "{}"))
        .await;
    assert_eq!(next(&mut changes, 1).await, ["Added after"]);

    home.delete("followsets.watchkeeper.dev", "far").await;
    operator
        .shows("watchkeeper_cluster_up", &["cluster='far'"], &[])
        .await;
    eventually("its watches have ended", async || {
        equal(far.watches("cronjobs.batch").await, 0.0)
    })
    .await;
}

#[tokio::test]
async fn each_fault_of_a_remote_cluster_is_a_condition_that_names_it() {
    let (plane, home) = (
        shared().await,
        Admin::new(shared().await, "remote-faults").await,
    );
    let operator = Operator::start(plane, &home, "").await;
    let exec = "{users: [{name: u, user: {token: hunter2, exec: {command: 'true'}}}]}";
    home.put(
        "secrets",
        "garbled",
        "stringData: {kubeconfig: 'users: hunter2'}",
    )
    .await;
    home.put(
        "secrets",
        "exec",
        json!({"stringData": {"kubeconfig": exec}}),
    )
    .await;
    home.put("secrets", "keyless", "stringData: {other: x}")
        .await;
    home.put(
        "secrets",
        "closed",
        kubeconfig(
            plane,
            Endpoint::new(format!("https://127.0.0.1:{}", free_port().unwrap())),
        ),
    )
    .await;
    home.within("remote-faults-other")
        .await
        .put("secrets", "elsewhere", kubeconfig(plane, plane.endpoint()))
        .await;
    for (set, cluster, reason, cause) in [
        ("elsewhere", "a", "BadKubeconfig", "does not exist"),
        ("garbled", "b", "BadKubeconfig", "line 1"),
        ("exec", "c", "BadKubeconfig", "runs a command"),
        ("keyless", "d", "BadKubeconfig", "has no key"),
        ("closed", "e", "Unreachable", "refused"),
        ("second", "e", "ClusterConflict", "the FollowSet closed"),
    ] {
        home.declare(
            "followsets",
            set,
            json!({"cluster": {"name": cluster, "kubeconfigSecretRef": {"name": set}}}),
        )
        .await;
        let status = home.set_is(set, reason).await.to_string();
        assert!(
            status.contains(cause) && !status.contains("hunter2"),
            "{status}"
        );
    }
    assert!(!operator.process.log().contains("hunter2"));
}

#[tokio::test]
async fn a_set_recovers_when_its_unusable_kubeconfig_is_mended() {
    let plane = shared().await;
    let home = Admin::new(plane, "remote-mended").await;
    let operator = Operator::start(plane, &home, "").await;
    let good = kubeconfig(plane, plane.endpoint());
    let break_field = |field: &str, value: String| {
        let mut config = yaml(good["stringData"]["kubeconfig"].as_str().unwrap());
        *config.pointer_mut(field).unwrap() = value.into();
        json!({"stringData": {"kubeconfig": config.to_string()}})
    };
    let no_scheme = break_field(
        "/clusters/0/cluster/server",
        format!("127.0.0.1:{}", plane.port()),
    );
    let line_break = break_field("/users/0/user/token", format!("{}\n", plane.token()));
    for (name, bad, cause) in [
        ("no-scheme", no_scheme, "has no scheme"),
        ("line-break", line_break, "line break"),
    ] {
        home.put("secrets", name, &bad).await;
        let cluster = json!({"name": name, "kubeconfigSecretRef": {"name": name}});
        home.declare(
            "followsets",
            name,
            json!({"cluster": cluster, "resources": [{"resource": "nodes"}]}),
        )
        .await;
        // Once before the cluster is first built, and once while it runs.
        for _ in 0..2 {
            home.put("secrets", name, &bad).await;
            let status = home.set_is(name, "BadKubeconfig").await.to_string();
            assert!(
                status.contains(cause) && !status.contains(plane.token()),
                "{status}"
            );
            home.put("secrets", name, &good).await;
            home.set_is(name, "Synced").await;
        }
    }
    let log = operator.process.log();
    assert!(
        !log.contains("panicked") && !log.contains(plane.token()),
        "{log}"
    );
}
