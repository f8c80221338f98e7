//! QuotaRules through the webhook.

use std::sync::Arc;

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::{
    net::{TcpListener, TcpStream},
    time::Instant,
};
use tokio_util::task::AbortOnDropHandle;
use watchkeeper::testing::free_port;

use crate::{operator::api, quota::rules::RULES, support::*};

/// An operator's home, a tenant's namespace under a quota, and a stand-in for the Service.
struct Scene {
    plane: &'static ControlPlane,
    home: Admin,
    tenant: Admin,
    resource: String,
    port: u16,
    backends: Arc<Mutex<Vec<u16>>>,
    _service: AbortOnDropHandle<()>,
}

impl Scene {
    async fn new(name: &str, hard: &str) -> Self {
        let (plane, home) = (shared().await, Admin::new(shared().await, name).await);
        let (tenant, resource) = (
            home.within(&format!("{name}-tenant")).await,
            format!("databases.{name}.test"),
        );
        home.crd(&resource, "scale").await;
        home.declare(
            "followsets",
            name,
            json!({"namespaces": {"include": [format!("{name}*")]}, "quota": {}}),
        )
        .await;
        for admin in [&home, &tenant] {
            admin
                .put("resourcequotas", "q", format!("spec: {{hard: {{{hard}}}}}"))
                .await;
        }
        let (listener, backends) = (
            TcpListener::bind("127.0.0.1:0").await.unwrap(),
            Arc::new(Mutex::new(Vec::<u16>::new())),
        );
        let (port, known) = (listener.local_addr().unwrap().port(), backends.clone());
        let service = tokio::spawn(async move {
            for turn in 0.. {
                let (mut caller, _) = listener.accept().await.unwrap();
                let backend = Some(known.lock().clone())
                    .filter(|all| !all.is_empty())
                    .map(|all| all[turn % all.len()]);
                tokio::spawn(async move {
                    tokio::io::copy_bidirectional(
                        &mut caller,
                        &mut TcpStream::connect(("127.0.0.1", backend?)).await.ok()?,
                    )
                    .await
                    .ok()
                });
            }
        });
        Self {
            plane,
            home,
            tenant,
            resource,
            port,
            backends,
            _service: AbortOnDropHandle::new(service),
        }
    }

    async fn replica(&self, endpoint: watchkeeper::connection::Endpoint, more: &str) -> Operator {
        let port = free_port().unwrap();
        let flags = format!(
            "--webhook-addr=127.0.0.1:{port} --webhook-url=https://127.0.0.1:{} {more}",
            self.port
        );
        let operator = Operator::through(self.plane, endpoint, &self.home, &flags).await;
        self.backends.lock().push(port);
        operator
    }

    async fn rule(&self, key: &str, enforcement: &str, field: &str, expression: &str) {
        let name = format!("{}-{key}", self.home.namespace);
        self.home.declare("quotarules", &name, json!({"key": format!("x.test/{key}"), "resource": self.resource, "enforcement": enforcement, field: expression})).await;
        self.home
            .condition(RULES, &name, "Enforced", "Enforced")
            .await;
    }

    /// kubectl's output for a dry run, which also shows warnings.
    async fn dry_run(&self, spec: &str) -> String {
        let (file, group) = (
            tempfile::NamedTempFile::new().unwrap(),
            self.resource.split_once('.').unwrap().1,
        );
        std::fs::write(
            &file,
            format!(
                "{{apiVersion: {group}/v1, kind: Database, metadata: {{name: dry}}, spec: {spec}}}"
            )
            .replacen('{', "---\n{", 1),
        )
        .unwrap();
        let arguments = format!(
            "-n {} create --validate=false --dry-run=server -f {}",
            self.tenant.namespace,
            file.path().display()
        );
        let ran = run("kubectl", self.plane.kubeconfig(), &words(&arguments)).await;
        ran.out + &ran.err
    }

    async fn is_enforcing(&self) {
        eventually("the API server calls the webhook", async || {
            self.dry_run("{instances: 999}")
                .await
                .contains("exceeded quota")
        })
        .await;
    }

    async fn create(&self, name: &str, spec: &str) -> Result<Value, String> {
        self.tenant
            .create(&self.resource, name, format!("spec: {spec}"))
            .await
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_hundred_parallel_creates_through_two_replicas_admit_exactly_ten() {
    let scene = Scene::new("exact", "x.test/instances: 10").await;
    let (late, prompt) = (
        Proxy::start(scene.plane).await,
        Proxy::start(scene.plane).await,
    );
    // The leader settles reservations, and has to see the objects for that.
    let leader = scene.replica(prompt.endpoint(), "--leader-elect").await;
    leader
        .shows("leader_election_master_status", &[], &[1.0])
        .await;
    let _standby = scene.replica(late.endpoint(), "--leader-elect").await;
    scene
        .rule("instances", "Deny", "sum", "object.spec.instances")
        .await;
    scene.is_enforcing().await;
    // Hundreds of TLS handshakes at once, in a debug build, would outlast the webhook's timeout.
    for width in (10..=100).step_by(10) {
        join_all((0..width).map(|_| scene.create("warm-up", "{}"))).await;
    }
    late.delay("databases", seconds(20));

    for (wave, expected) in [("a", 10), ("b", 0)] {
        let results = join_all((0..100).map(async |number| {
            scene
                .create(&format!("{wave}{number}"), "{instances: 1}")
                .await
        }))
        .await;
        let refusals: Vec<String> = results.into_iter().filter_map(Result::err).collect();
        let message = "exceeded quota: q, requested: x.test/instances=1, used: x.test/instances=10, limited: x.test/instances=10";
        assert_eq!(
            refusals
                .iter()
                .find(|refusal| !refusal.starts_with("403") || !refusal.ends_with(message)),
            None
        );
        assert_eq!(100 - refusals.len(), expected);
        // The second wave meets no reservations, and one replica that has not seen the objects.
        let record = async || {
            scene
                .home
                .get("configmaps", "watchkeeper-reservations-exact-tenant")
                .await["data"]
                .to_string()
        };
        eventually("the reservations have settled", async || {
            record().await.contains(r#"open\":[]"#)
        })
        .await;
    }
    assert!(
        [&late, &prompt]
            .iter()
            .all(|proxy| proxy.count(&["GET", "reservations-exact-tenant"]) > 0)
    );
    assert_eq!(scene.tenant.list(&scene.resource).await.len(), 10);
    scene.tenant.comes_to_use("x.test/instances", "10").await;
    let [by_standby, by_leader] =
        [&late, &prompt].map(|proxy| proxy.count(&["PUT", "resourcequotas"]));
    assert!(
        by_standby == 0 && by_leader > 0,
        "only the leader writes quotas, and no webhook does"
    );
}

#[tokio::test]
async fn only_increases_are_charged_and_an_outage_fails_closed() {
    let scene = Scene::new(
        "charged",
        "x.test/instances: 5, x.test/zones: 1, x.test/bytes: 1, x.test/disk: 1",
    )
    .await;
    let (tenant, resource, operator) = (
        &scene.tenant,
        &*scene.resource,
        scene
            .replica(scene.plane.endpoint(), "--log-level=trace")
            .await,
    );
    scene
        .rule("instances", "Deny", "sum", "object.spec.instances")
        .await;
    tenant
        .within("charged-free")
        .await
        .put("resourcequotas", "q", "spec: {hard: {x.test/other: 1}}")
        .await;
    scene
        .home
        .declare(
            "quotarules",
            "charged-report",
            "{key: x.test/instances, resource: podtemplates}",
        )
        .await;
    let system = tenant.within("kube-system").await;
    system
        .put("resourcequotas", "q", "spec: {hard: {x.test/instances: 1}}")
        .await;
    scene
        .home
        .declare(
            "followsets",
            "charged-system",
            "{namespaces: {include: [kube-system]}, quota: {}}",
        )
        .await;
    system.comes_to_use("x.test/instances", "0").await;
    scene
        .rule(
            "zones",
            "Warn",
            "distinct",
            "object.spec.?zones.orValue([])",
        )
        .await;
    scene
        .rule("bytes", "Deny", "sum", "object.status.bytes")
        .await;
    scene.is_enforcing().await;
    let hooks = scene
        .home
        .get("validatingwebhookconfigurations", "watchkeeper.charged")
        .await["webhooks"]
        .clone();
    assert_eq!(
        (
            hooks.as_array().unwrap().len(),
            &hooks[0]["rules"][0]["resources"]
        ),
        (1, &json!(["databases", "databases/scale"]))
    );
    assert_eq!(
        hooks[0]["namespaceSelector"]["matchExpressions"][0]["values"],
        json!(["charged-tenant"])
    );

    let warned = scene.dry_run("{instances: 5, zones: [a, b]}").await;
    assert!(
        warned.contains("Warning: exceeded quota: q, requested: x.test/zones=2")
            && warned.contains("created"),
        "{warned}"
    );
    scene
        .rule("disk", "Deny", "sum", "object.spec.?disk.orValue(0)")
        .await;
    for (spec, cause) in [
        ("{}", "No such key: instances"),
        ("{instances: 0, disk: -1}", "-1 is negative"),
    ] {
        assert!(scene.create("bad", spec).await.unwrap_err().contains(cause));
    }
    scene.create("brief", "{instances: 5}").await.unwrap();
    tenant.delete(resource, "brief").await;
    // Sooner than its reservation would expire.
    within(seconds(20), "its room is free again", async || {
        scene.create("db", "{instances: 4}").await
    })
    .await;
    let change =
        async |name: &str, patch: &str| tenant.patch(resource, name, patch).await.map(drop);
    assert!(
        change("db/scale", "spec: {replicas: 6}")
            .await
            .unwrap_err()
            .contains("requested: x.test/instances=2")
    );
    change("db/scale", "spec: {replicas: 5}").await.unwrap();
    change("db/status", "status: {bytes: 99}").await.unwrap();
    tenant.comes_to_use("x.test/bytes", "99").await;
    tenant
        .patch("resourcequotas", "q", "spec: {hard: {x.test/instances: 1}}")
        .await
        .unwrap();
    change(
        "db",
        "{metadata: {finalizers: [x.test/hold]}, spec: {note: unrelated}}",
    )
    .await
    .unwrap();
    change("db", "spec: {instances: 3}").await.unwrap();
    eventually("growing is refused", async || {
        change("db", "spec: {instances: 4}").await.is_err()
    })
    .await;

    let (tokens, stranger) = (
        api::secret_part(&scene.home, "tokens").await,
        api::client(&scene.home, scene.port, "").await,
    );
    assert_eq!(
        fetch(&stranger, http::Request::post("/validate/guess"), "{}")
            .await
            .unwrap()
            .0,
        404
    );
    assert!(
        words(&tokens)
            .iter()
            .all(|token| !operator.process.log().contains(token))
    );
    drop(operator);
    assert!(
        scene
            .create("during-outage", "{instances: 0}")
            .await
            .unwrap_err()
            .contains("failed calling webhook")
    );
    tenant.delete(resource, "db").await;
    change("db", "metadata: {finalizers: null}").await.unwrap();
    assert!(tenant.list(resource).await.is_empty());
}

#[tokio::test]
async fn a_reservation_survives_a_crash_and_is_released_if_its_object_never_comes() {
    let scene = Scene::new("crash", "x.test/instances: 2").await;
    let first = scene.replica(scene.plane.endpoint(), "").await;
    scene
        .rule("instances", "Deny", "sum", "object.spec.instances")
        .await;
    scene.is_enforcing().await;
    scene.create("twin", "{instances: 1}").await.unwrap();
    assert!(
        scene
            .create("twin", "{instances: 1}")
            .await
            .unwrap_err()
            .starts_with("409")
    );
    let reserved = Instant::now();
    drop(first);
    scene.backends.lock().clear();

    let _second = scene.replica(scene.plane.endpoint(), "").await;
    eventually("the reservation holds", async || {
        scene
            .dry_run("{instances: 1}")
            .await
            .contains("used: x.test/instances=2")
    })
    .await;
    eventually("it is released", async || {
        scene.create("other", "{instances: 1}").await
    })
    .await;
    eprintln!(
        "measured: a reservation whose object never came was released after {:?}",
        reserved.elapsed()
    );
    assert!(reserved.elapsed() > seconds(34));
}

#[tokio::test]
async fn with_a_client_ca_the_right_path_is_not_enough() {
    let scene = Scene::new("client-ca", "").await;
    let _operator = scene
        .replica(
            scene.plane.endpoint(),
            &format!(
                "--webhook-client-ca={}/tls.crt",
                scene.plane.directory().display()
            ),
        )
        .await;
    let path = format!(
        "/validate/{}",
        words(&api::secret_part(&scene.home, "tokens").await)[1]
    );
    assert!(
        fetch(
            &api::client(&scene.home, scene.port, "").await,
            http::Request::post(&path),
            "{}"
        )
        .await
        .is_err()
    );

    let [certificate, key] = ["tls.crt", "tls.key"]
        .map(|file| std::fs::read(scene.plane.directory().join(file)).unwrap());
    let known = watchkeeper::connection::Endpoint::new(format!("https://127.0.0.1:{}", scene.port))
        .client_certificate(certificate, key);
    let client = watchkeeper::cluster::Cluster::connect(
        known.certificate_authority(api::secret_part(&scene.home, "ca.crt").await),
    )
    .await
    .unwrap()
    .client();
    assert_eq!(
        fetch(&client, http::Request::post(&path), "{}")
            .await
            .unwrap(),
        (400, b"not an AdmissionReview".into())
    );
}
