//! The operator and its FollowSets.

use watchkeeper::{connection::Endpoint, testing::free_port};

use crate::support::*;

fn rows(status: &Value) -> Vec<String> {
    status["resources"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| {
            format!("{} {} {}", row["resource"], row["state"], row["objects"]).replace('"', "")
        })
        .collect()
}

#[tokio::test]
async fn creating_editing_and_deleting_a_set_starts_and_stops_watches() {
    let (plane, home) = (
        shared().await,
        Admin::new(shared().await, "lifecycle").await,
    );
    home.crd("apples.lifecycle.test", "").await;
    home.crd("pears.lifecycle.test", "").await;
    home.put("apples.lifecycle.test", "a", "{}").await;
    let watches = async |wanted: [f64; 2]| {
        eventually("the watches follow", async || {
            equal(
                [
                    home.watches("apples.lifecycle.test").await,
                    home.watches("pears.lifecycle.test").await,
                ],
                wanted,
            )
        })
        .await
    };
    home.declare(
        "followsets",
        "fruit",
        "resources: [{resource: ' Apples.lifecycle.test'}, {resource: svc, cache: None}]",
    )
    .await;
    assert_eq!(
        home.get("followsets.watchkeeper.dev", "fruit").await["status"]["observedGeneration"],
        -1
    );
    let mut operator = Operator::start(plane, &home, "--log-format=json").await;
    assert_eq!(
        rows(&home.set_is("fruit", "Synced").await),
        ["apples.lifecycle.test Synced 1", "services Uncached 0"]
    );
    watches([1.0, 0.0]).await;
    operator
        .shows(
            "watchkeeper_cache_objects",
            &["cluster=''", "resource='apples.lifecycle.test'"],
            &[1.0],
        )
        .await;

    home.declare(
        "followsets",
        "fruit",
        "resources: [{resource: pears.lifecycle.test}, {resource: aples.lifecycle.test}]",
    )
    .await;
    let status = home.set_is("fruit", "NotFound").await;
    assert!(
        status["conditions"][2]["message"]
            .as_str()
            .unwrap()
            .contains("did you mean apples.lifecycle.test?"),
        "{status}"
    );
    eventually("the rest works", async || {
        equal(
            rows(&home.set_is("fruit", "NotFound").await)[1].clone(),
            "pears.lifecycle.test Synced 0",
        )
    })
    .await;
    watches([0.0, 1.0]).await;
    assert_eq!(
        [
            operator.get("/readyz").await,
            operator.get("/healthz").await
        ],
        ["ok\n", "ok\n"]
    );
    let table = run("kubectl", plane.kubeconfig(), &words("get followset fruit"))
        .await
        .ok();
    assert!(
        table.contains("READY") && table.contains("False   NotFound"),
        "{table}"
    );
    assert!(
        run(
            "kubectl",
            plane.kubeconfig(),
            &words("explain followset.spec.quota.grace")
        )
        .await
        .ok()
        .contains("How long a drift")
    );

    home.delete("followsets.watchkeeper.dev", "fruit").await;
    watches([0.0, 0.0]).await;
    assert_eq!(operator.terminate().await, 0);
    let log = operator.process.log();
    assert!(
        log.contains("shutting down")
            && log
                .lines()
                .all(|line| serde_json::from_str::<Value>(line).is_ok()),
        "{log}"
    );
}

#[tokio::test]
async fn a_blank_or_oversized_set_is_refused_and_never_widens_the_scope() {
    let (plane, home) = (shared().await, Admin::new(shared().await, "blanks").await);
    let many = json!({"resources": vec![json!({"resource": "pods"}); 257]}).to_string();
    for (spec, cause) in [
        ("namespaces: {}", "at least 1 properties"),
        ("namespaces: {include: []}", "at least 1 items"),
        (
            "namespaces: {selector: {matchLabels: {}}}",
            "empty selector",
        ),
        (
            "resources: [{resource: pods, namespaces: {selector: {}}}]",
            "empty selector",
        ),
        ("presets: [workloads]", "supported values"),
        ("quota: {grace: soon}", "should match"),
        (&many, "at most 256"),
    ] {
        let refusal = home
            .create(
                "followsets.watchkeeper.dev",
                "blank",
                json!({"spec": yaml(spec)}),
            )
            .await
            .unwrap_err();
        assert!(refusal.contains(cause), "{spec}: {refusal}");
    }
    let _operator = Operator::start(plane, &home, "").await;
    let body = "{metadata: {labels: {test: blanks}}, spec: {presets: [Workloads], namespaces: {include: null, exclude: [a]}}}";
    home.create("followsets.watchkeeper.dev", "blank", body)
        .await
        .unwrap();
    assert!(rows(&home.set_is("blank", "Invalid").await).is_empty());
}

#[tokio::test]
async fn what_keeps_the_operator_from_starting_is_one_clear_line() {
    let (plane, bare) = (shared().await, ControlPlane::start().await.unwrap());
    let closed = plane
        .write_kubeconfig(
            "closed",
            Endpoint::new(format!("https://127.0.0.1:{}", free_port().unwrap())),
        )
        .unwrap();
    for (kubeconfig, port, advice) in [
        (plane.directory().join("absent"), 0, "set KUBECONFIG"),
        (closed, 0, "cannot reach the API server 127.0.0.1"),
        (plane.kubeconfig(), plane.port(), "choose another address"),
        (bare.kubeconfig(), 0, "run `watchkeeper crds --apply`"),
    ] {
        let ran = run(
            BINARY,
            kubeconfig,
            &["run", &format!("--metrics-addr=127.0.0.1:{port}")],
        )
        .await;
        assert!(
            ran.code == 1 && ran.err.lines().count() == 1 && ran.err.contains(advice),
            "{}",
            ran.err
        );
    }
    run(BINARY, bare.kubeconfig(), &words("crds --apply"))
        .await
        .ok();
    Operator::start(&bare, &Admin::new(&bare, "default").await, "").await;
}
