//! Objects that are costly to evaluate, and what they do to everybody else.

use std::cell::Cell;

use futures::future::join_all;
use kube::api::{DynamicObject, PostParams};

use super::webhook::Scene;
use crate::support::*;

const HARD: &str = "x.test/instances: 5, x.test/hosts: 1000";
const DISTINCT: &str = "size(object.spec.hosts.distinct())";
/// Its cost is the square of the number of hosts.
const PAIRS: &str = "object.spec.hosts.all(a, object.spec.hosts.all(b, a + b != '')) ? 1 : 0";

fn with_hosts(count: usize) -> Value {
    let hosts = (0..count).map(|number| format!("h{number:07}"));
    json!({"spec": {"instances": 0, "hosts": Value::from_iter(hosts)}})
}

/// The answer to a dry run of a create.
async fn dry_run(admin: &Admin, resource: &str, mut object: Value) -> Result<(), String> {
    let (_, group) = resource.split_once('.').unwrap();
    object["apiVersion"] = format!("{group}/v1").into();
    object["kind"] = "Database".into();
    object["metadata"] = json!({"name": "dry"});
    let object: DynamicObject = serde_json::from_value(object).unwrap();
    let params = PostParams {
        dry_run: true,
        ..PostParams::default()
    };
    let created = admin.api(resource).await.create(&params, &object).await;
    created.map(drop).map_err(|error| error.to_string())
}

/// Another namespace under the scene's rules, once the webhook is called there.
async fn neighbour(scene: &Scene<'_>) -> Admin {
    let neighbour = scene
        .home
        .within(&format!("{}-quiet", scene.home.namespace))
        .await;
    neighbour.limit(HARD).await;
    eventually("the neighbour's quota is enforced", async || {
        let answer = dry_run(
            &neighbour,
            &scene.resource,
            json!({"spec": {"instances": 6, "hosts": []}}),
        )
        .await;
        containing(format!("{answer:?}"), "exceeded quota")
    })
    .await;
    neighbour
}

/// Sends six dry runs at once. For as long as one is unanswered, the operator has to be healthy and
/// to admit a neighbour's writes. Returns the refusals.
async fn flood(name: &str, sum: &str, hosts: usize) -> Vec<String> {
    let (scene, operator) = Scene::enforcing(name, HARD).await;
    scene.rule("hosts", "Deny", "sum", sum).await;
    let neighbour = neighbour(&scene).await;
    eventually("the rule is in force", async || {
        let answer = dry_run(
            &scene.tenant,
            &scene.resource,
            json!({"spec": {"instances": 0, "hosts": 1}}),
        )
        .await;
        containing(format!("{answer:?}"), "x.test/hosts")
    })
    .await;

    let is_over = Cell::new(false);
    let flooding = async {
        let dry_runs = (0..6).map(|_| dry_run(&scene.tenant, &scene.resource, with_hosts(hosts)));
        let answers = join_all(dry_runs).await;
        is_over.set(true);
        answers.into_iter().map(Result::unwrap_err).collect()
    };
    let probing = async {
        while !is_over.get() {
            assert_eq!(operator.get("/healthz").await, "ok\n");
            let small = json!({"spec": {"instances": 1, "hosts": ["a"]}});
            dry_run(&neighbour, &scene.resource, small).await.unwrap();
        }
    };
    tokio::join!(flooding, probing).0
}

/// Those at the end of their namespace's line may run out of time.
#[track_caller]
fn assert_refused_for(refusals: &[String], cause: &str) {
    assert_contains(refusals.concat(), cause);
    for refusal in refusals.iter().filter(|refusal| !refusal.contains(cause)) {
        assert_contains(refusal, "cannot check quota");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn objects_with_120000_hosts_hold_up_no_other_namespace() {
    let refusals = flood("vast", DISTINCT, 120_000).await;
    assert_refused_for(&refusals, "requested: x.test/hosts=120000");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn objects_that_cost_too_much_are_refused_and_hold_up_no_other_namespace() {
    let refusals = flood("dear", PAIRS, 3000).await;
    assert_refused_for(&refusals, "cost limit");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_stored_object_that_costs_too_much_is_named_and_lifts_no_limit() {
    let scene = Scene::new("stored-dear", "x.test/hosts: 1").await;
    scene
        .tenant
        .put(&scene.resource, "dear", with_hosts(3000))
        .await;
    let _operator = scene.replica(scene.plane.endpoint(), "").await;
    scene.rule("hosts", "Deny", "sum", PAIRS).await;

    let status = scene
        .home
        .condition(RULES, "stored-dear-hosts", "AllCounted", "InvalidObjects")
        .await;
    assert_eq!(status["invalidObjects"][0]["name"], "dear");
    assert_contains(status["invalidObjects"].to_string(), "cost limit");
    scene.create("first", "{hosts: [a]}").await.unwrap();
    scene
        .comes_to_answer("{hosts: [b]}", "exceeded quota")
        .await;
}
