//! A limit holds while the CRD of its resource changes.

use super::webhook::{FIVE, Scene};
use crate::support::*;

/// With a CRD that has no scale subresource, and an object of four instances.
async fn unscalable(name: &str) -> (Scene<'static>, Operator) {
    let scene = Scene::new(name, FIVE).await;
    scene.home.crd(&scene.resource, "").await;
    let operator = scene.enforcing_with("").await;
    scene.create("db", "{instances: 4}").await.unwrap();
    (scene, operator)
}

/// What comes of the first request to scale that finds the subresource.
async fn first_scaling(scene: &Scene<'_>, version: &str, replicas: u32) -> (u16, String) {
    let path = scene.path(version) + "/db/scale";
    let patch = json!({"spec": {"replicas": replicas}}).to_string();
    first_answer(scene, http::Method::PATCH, &path, &patch).await
}

/// What comes of the first create that finds the version.
async fn first_create(scene: &Scene<'_>, version: &str, query: &str) -> (u16, String) {
    let (_, group) = scene.resource.split_once('.').unwrap();
    let object = json!({
        "apiVersion": format!("{group}/{version}"),
        "kind": "Database",
        "metadata": {"name": "large"},
        "spec": {"instances": 6},
    });
    let path = scene.path(version) + query;
    first_answer(scene, http::Method::POST, &path, &object.to_string()).await
}

async fn first_answer(
    scene: &Scene<'_>,
    method: http::Method,
    path: &str,
    body: &str,
) -> (u16, String) {
    let content = match method {
        http::Method::PATCH => "application/merge-patch+json",
        _ => "application/json",
    };
    eventually(&format!("{path} is served"), async || {
        let request = http::Request::builder()
            .method(&method)
            .uri(path)
            .header("content-type", content);
        let client = scene.home.cluster.client();
        // The server may break off a request that meets a CRD in the middle of its change.
        let fetched = fetch(&client, request, body).await;
        let (code, answer) = fetched.map_err(|error| error.to_string())?;
        let answer = String::from_utf8(answer).unwrap();
        if code == 404 {
            Err(answer)
        } else {
            Ok((code, answer))
        }
    })
    .await
}

async fn comes_to_refuse_in(scene: &Scene<'_>, version: &str) {
    eventually(&format!("{version} is limited"), async || {
        let (_, answer) = first_create(scene, version, "?dryRun=All").await;
        containing(answer, "exceeded quota")
    })
    .await;
}

/// Serves v2 beside v1, which stays the stored one. Only v2 can be scaled.
async fn add_scalable_v2(scene: &Scene<'_>) {
    let mut definition = Admin::definition(&scene.resource, "scale");
    let versions = &mut definition["spec"]["versions"];
    versions[0]["subresources"] = json!({"status": {}});
    versions[1]["served"] = true.into();
    scene.home.put("crds", &scene.resource, definition).await;
}

#[tokio::test]
async fn a_scale_subresource_that_comes_later_is_limited_from_its_first_write() {
    let (scene, _operator) = unscalable("late-scale").await;
    scene.home.crd(&scene.resource, "scale").await;
    let (_, answer) = first_scaling(&scene, "v1", 110).await;
    assert_contains(answer, "requested: x.test/instances=106");
    assert_eq!(first_scaling(&scene, "v1", 5).await.0, 200);
}

#[tokio::test]
async fn a_scale_subresource_of_another_version_is_limited() {
    let (scene, _operator) = unscalable("other-scale").await;
    add_scalable_v2(&scene).await;
    let (_, answer) = first_scaling(&scene, "v2", 110).await;
    assert_contains(answer, "requested: x.test/instances=106");
}

#[tokio::test]
async fn an_added_version_is_limited_from_its_first_write() {
    let (scene, _operator) = Scene::enforcing("added-version", FIVE).await;
    add_scalable_v2(&scene).await;
    assert_contains(first_create(&scene, "v2", "").await.1, "exceeded quota");
}

#[tokio::test]
async fn a_limit_follows_its_resource_to_another_version() {
    let (scene, _operator) = Scene::enforcing("moved-version", FIVE).await;
    scene.home.crd(&scene.resource, "v2").await;
    eventually("v2 is registered", async || {
        equal(
            &scene.webhook().await["rules"][0]["apiVersions"],
            &json!(["v2"]),
        )
    })
    .await;
    comes_to_refuse_in(&scene, "v2").await;
}

#[tokio::test]
async fn a_crd_that_is_installed_again_at_once_is_limited_again() {
    let (scene, _operator) = Scene::enforcing("reinstalled", FIVE).await;
    scene.create("db", "{instances: 4}").await.unwrap();
    scene.tenant.comes_to_use("x.test/instances", "4").await;
    scene.uninstall_crd().await;
    let mut definition = Admin::definition(&scene.resource, "v2");
    definition["spec"]["versions"]
        .as_array_mut()
        .unwrap()
        .remove(0);
    scene.home.put("crds", &scene.resource, definition).await;
    let installed = tokio::time::Instant::now();
    comes_to_refuse_in(&scene, "v2").await;
    let waited = installed.elapsed();
    eprintln!("measured: a CRD that came back in another version was limited after {waited:?}");
    scene.tenant.comes_to_use("x.test/instances", "0").await;
}

#[tokio::test]
async fn a_crd_that_comes_after_its_optional_rule_admits_no_first_write_over_the_limit() {
    let scene = Scene::new("awaited", FIVE).await;
    scene.uninstall_crd().await;
    let operator = scene.replica(scene.plane.endpoint(), "").await;
    scene.declare_instances("optional: true").await;
    scene.rule_has("Ready", "NotServed").await;
    scene.rule_has("Enforced", "Enforced").await;

    let installed = async {
        scene.home.crd(&scene.resource, "").await;
        assert_eq!(first_create(&scene, "v1", "").await.0, 403);
    };
    let absent = "watchkeeper_optional_resource_absent";
    operator.loses(absent, &[&scene.resource], installed).await;
    scene.rule_has("Ready", "Synced").await;
    scene.create("db", "{instances: 5}").await.unwrap();
}
