//! The debug listener, the author's routes, and metrics behind TLS.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, api::Patch};
use watchkeeper::{
    BoxError,
    cluster::Cluster,
    controller::{Action, Certificate, Controller, Error, Key, Runtime},
    http::{Request, Response},
};

use super::scene::{Scene, client_of, series_of};
use crate::support::*;

#[derive(Debug, thiserror::Error)]
#[error("the map is unusable")]
struct Unusable(#[source] std::io::Error);

/// A controller of maps that owns Secrets. It stamps the map `bad`, and then fails on it.
async fn debugged(namespace: &str) -> Scene {
    let mut scene = Scene::new(namespace).await;
    let builder = Runtime::builder(&scene.cluster)
        .serve("127.0.0.1:0")
        .debug("127.0.0.1:0");
    scene.runtime = builder.start().await.unwrap();
    let reconcile = async |key: Key, context: Arc<(Api<ConfigMap>, Log)>| {
        context.1.note(&key.name);
        if key.name == "bad" {
            let stamp = Patch::Merge(json!({"data": {"seen": "yes"}}));
            context.0.patch("bad", &Default::default(), &stamp).await?;
            return Err(Unusable(std::io::Error::other("it has no index")).into());
        }
        Ok::<_, BoxError>(Action::await_change())
    };
    let secrets = scene.cache().follow::<Secret>(scene.admin.here());
    let controller = Controller::new("maps", &synced(scene.maps()).await)
        .owns(&synced(secrets).await)
        .backoff(10 * MINUTE, 10 * MINUTE)
        .hang_after(Duration::from_millis(1500));
    let api = Api::namespaced(scene.cluster.client(), namespace);
    let job = controller.reconcile_keys(reconcile, Arc::new((api, scene.log.clone())));
    scene.runtime.add(job).unwrap();
    scene
}

impl Scene {
    async fn debug(&self, path: &str) -> Result<Value, BoxError> {
        let client = plain(self.runtime.debug_address().unwrap().port());
        let text = try_text(&client, &format!("/debug/controllers{path}")).await?;
        Ok(serde_json::from_str(&text)?)
    }

    /// What it tells of a key, once that has had so many turns.
    async fn key_after(&self, name: &str, turns: usize) -> Value {
        let path = format!("/maps/keys/{}/{name}", self.admin.namespace);
        eventually("the turn is told", async || {
            let key = self.debug(&path).await.ok()?["clusters"][0].take();
            (key["turns"].as_array()?.len() >= turns).then_some(key)
        })
        .await
    }
}

#[tokio::test]
async fn a_turn_tells_what_woke_it_and_no_values() {
    let scene = debugged("debug-why").await;
    let map = scene.reconciled_map("m", "{}").await;
    let secret = child_of(&map, "stringData: {password: hunter2}");
    scene
        .log
        .wakes("m", scene.admin.put("secrets", "s", secret))
        .await;
    scene
        .admin
        .merge("secrets", "s", "stringData: {password: hunter3}")
        .await;
    let key = scene.key_after("m", 3).await;
    let trigger = &key["turns"][0]["triggers"][0];
    assert_eq!(
        (&trigger["kind"], &trigger["name"]),
        (&json!("Secret"), &json!("s"))
    );
    assert_eq!(trigger["changed"], json!(["data.password"]));
    assert!(key["turns"][0]["durationSeconds"].is_f64());
    // The second is "hunter" in base64.
    for value in ["hunter", "aHVudGVy"] {
        assert_lacks(key.to_string(), value);
    }
}

#[tokio::test]
async fn a_failed_turn_tells_its_writes_its_error_and_its_retry() {
    let scene = debugged("debug-failed").await;
    scene.admin.put("configmaps", "bad", "{}").await;
    let key = scene.key_after("bad", 1).await;
    let turn = &key["turns"][0];
    assert_eq!(turn["writes"], json!(["PATCH configmaps debug-failed/bad"]));
    assert_eq!(turn["error"], "the map is unusable: it has no index");
    assert!(turn["nextRetry"].is_string() && key["nextRetrySeconds"].as_f64() > Some(500.0));

    let controller = &scene.debug("/maps").await.unwrap()["clusters"][0];
    assert_eq!(controller["failingKeys"][0]["key"], "debug-failed/bad");
    let all = &scene.debug("").await.unwrap()["controllers"][0];
    assert_eq!(all["queue"]["failing"], 1);
    assert_eq!(all["views"][1]["resource"], "secrets");
    assert_eq!(all["views"][1]["state"], "Synced");
}

#[tokio::test]
async fn a_turn_tells_the_writes_that_were_refused() {
    let scene = debugged("debug-refused").await;
    scene.proxy.fail("PATCH", Fault::Status(422), 1);
    scene.admin.put("configmaps", "bad", "{}").await;
    let turn = &scene.key_after("bad", 1).await["turns"][0];
    let refused = "PATCH /api/v1/namespaces/debug-refused/configmaps/bad: 422";
    assert_eq!(turn["refusedWrites"], json!([refused]));
}

#[tokio::test]
async fn what_the_debug_listener_does_not_know_is_not_found() {
    let scene = debugged("debug-unknown").await;
    for path in [
        "/other",
        "/maps/keys/debug-unknown/absent",
        "/maps/keys/absent",
    ] {
        assert_contains(scene.debug(path).await.unwrap_err().to_string(), "404");
    }
    let beside_metrics = try_text(&client_of(&scene.runtime), "/debug/controllers").await;
    assert_contains(beside_metrics.unwrap_err().to_string(), "404");
}

#[tokio::test]
async fn a_turn_that_hangs_is_counted_once_and_names_its_request() {
    let scene = debugged("debug-hang").await;
    scene.proxy.fail("PATCH", Fault::Silence, 1);
    scene.admin.put("configmaps", "bad", "{}").await;
    let hangs = async || series_of(&scene.runtime, "watchkeeper_reconcile_hangs_total", &[]).await;
    eventually("it is counted", async || equal(hangs().await, [1.0])).await;
    let key = scene.key_after("bad", 0).await;
    assert_eq!(
        key["awaitedRequest"],
        "PATCH /api/v1/namespaces/debug-hang/configmaps/bad"
    );
    steadily(seconds(2), "it is counted once", async || {
        hangs().await == [1.0]
    })
    .await;
}

#[tokio::test]
async fn own_routes_are_served_beside_the_metrics() {
    let scene = Scene::new("own-routes").await;
    let echo = async |request: Request<Vec<u8>>| {
        Response::new(format!("{} {}", request.uri(), request.body().len()))
    };
    scene.runtime.route("/echo/", echo);
    scene
        .runtime
        .route("/broken", async |_| -> Response<String> {
            panic!("as the test asks")
        });
    let client = client_of(&scene.runtime);
    let post = async |path, body: &str| fetch(&client, Request::post(path), body).await.unwrap();
    assert_eq!(
        post("/echo/a/b?c", "123").await,
        (200, b"/echo/a/b?c 3".to_vec())
    );
    assert_eq!(post("/broken", "").await.0, 500);
    assert_eq!(post("/broken/below", "").await.0, 404);
    assert_eq!(post("/echo/", &"x".repeat((1 << 20) + 1)).await.0, 413);
    assert_contains(text(&client, "/metrics").await, "# TYPE");
}

async fn secured(cluster: &Cluster, certificate: Certificate) -> Result<Runtime, Error> {
    let builder = Runtime::builder(cluster).serve("127.0.0.1:0");
    builder
        .serve_securely("127.0.0.1:0", certificate)
        .start()
        .await
}

async fn code_of(runtime: &Runtime, authority: &[u8], token: Option<&str>, path: &str) -> u16 {
    let mut endpoint =
        loopback(runtime.secure_address().unwrap().port()).certificate_authority(authority);
    if let Some(token) = token {
        endpoint = endpoint.token(token);
    }
    let client = Cluster::connect(endpoint).await.unwrap().client();
    fetch(&client, Request::get(path), "").await.unwrap().0
}

#[tokio::test]
async fn secure_metrics_are_for_those_whom_rbac_allows() {
    let admin = Admin::shared("secure-metrics").await;
    let certificate = Certificate::kept_in_secret("secure-metrics", ["127.0.0.1"]);
    let runtime = secured(&admin.cluster, certificate).await.unwrap();
    runtime.route("/own", async |_| Response::new("own"));
    let secret = Api::<Secret>::default_namespaced(admin.cluster.client())
        .get("secure-metrics")
        .await;
    let authority = secret.unwrap().data.unwrap().remove("ca.crt").unwrap().0;

    let scraper = admin.token(shared().await, &[]).await;
    admin.grant(true, &[]).await;
    let rule = "rules: [{nonResourceURLs: [/metrics], verbs: [get]}]";
    admin.put("clusterroles", "secure-metrics", rule).await;
    let stranger = admin
        .within("secure-stranger")
        .await
        .token(shared().await, &[])
        .await;
    let code = async |token, path| code_of(&runtime, &authority, token, path).await;
    assert_eq!(code(None, "/metrics").await, 401);
    assert_eq!(code(Some("junk"), "/metrics").await, 401);
    assert_eq!(code(Some(&stranger), "/metrics").await, 403);
    assert_eq!(code(Some(&scraper), "/own").await, 403);
    eventually("the scraper is let in", async || {
        equal(code(Some(&scraper), "/metrics").await, 200)
    })
    .await;

    let unguarded = client_of(&runtime);
    assert_eq!(text(&unguarded, "/healthz").await, "ok\n");
    for path in ["/metrics", "/own"] {
        assert_contains(
            try_text(&unguarded, path).await.unwrap_err().to_string(),
            "404",
        );
    }
}

#[tokio::test]
async fn a_certificate_can_come_from_a_directory() {
    let plane = shared().await;
    let cluster = plane.cluster().await.unwrap();
    let directory = plane.directory().join("own-certificate");
    let missing = secured(&cluster, Certificate::in_directory(&directory)).await;
    assert_contains(missing.unwrap_err().to_string(), "own-certificate/tls.crt");

    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    std::fs::create_dir(&directory).unwrap();
    std::fs::write(directory.join("tls.crt"), made.cert.pem()).unwrap();
    std::fs::write(directory.join("tls.key"), made.signing_key.serialize_pem()).unwrap();
    let runtime = secured(&cluster, Certificate::in_directory(&directory))
        .await
        .unwrap();
    let authority = made.cert.pem();
    let code = code_of(
        &runtime,
        authority.as_bytes(),
        Some(plane.token()),
        "/metrics",
    );
    assert_eq!(code.await, 200);
}
