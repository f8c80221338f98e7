//! What happens around a reconcile: failures, metrics, probes and shutdown. No server is needed.

use std::{convert::Infallible, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use tokio::time::sleep;
use watchkeeper::{
    BoxError,
    cache::View,
    controller::{Action, Controller, Key, Runtime, Terminal},
    prometheus::IntCounter,
    testing::Memory,
};

use super::scene::{client_of, series_of, serving_runtime};
use crate::support::*;

const RECONCILES: &str = "controller_runtime_reconcile_total";

fn maps(memory: &Memory, names: &str) -> View<ConfigMap> {
    let map = |name| {
        let map = json!({"metadata": {"name": name, "namespace": "n"}});
        serde_json::from_value(map).unwrap()
    };
    memory.view(
        &words(names)
            .into_iter()
            .map(map)
            .collect::<Vec<ConfigMap>>(),
    )
}

/// Does what the map's name says. Only `terminal` does so more than once.
async fn misbehave(map: Arc<ConfigMap>, log: Arc<Log>) -> Result<Action, BoxError> {
    let name = map.name_any();
    log.note(&name);
    match (name.as_str(), log.count(&name)) {
        ("fails", 1) => Err("no".into()),
        ("hangs", 1) => std::future::pending().await,
        ("later", 1) => Ok(Action::requeue(Duration::from_millis(10))),
        ("panics", 1) => std::panic::resume_unwind(Box::new("on purpose")),
        ("terminal", _) => Err(Terminal::new("never").into()),
        _ => Ok(Action::await_change()),
    }
}

/// A runtime whose controller `mixed` has met every outcome, and has come to rest.
async fn after_every_outcome(memory: &Memory, log: &Log) -> Runtime {
    let runtime = serving_runtime(memory.cluster()).await;
    let maps = maps(memory, "fails fine hangs later panics terminal");
    let job = Controller::new("mixed", &maps)
        .timeout(Duration::from_millis(300))
        .reconcile(misbehave, Arc::new(log.clone()));
    runtime.add(job).unwrap();
    eventually("all have ended", async || {
        equal(series_of(&runtime, RECONCILES, &["'success'"]).await, [5.0])
    })
    .await;
    runtime
}

#[tokio::test]
async fn a_failure_stays_with_its_key() {
    let memory = Memory::new();
    let log = Log::default();
    let _runtime = after_every_outcome(&memory, &log).await;
    for name in ["fails", "hangs", "later", "panics"] {
        assert_eq!(log.count(name), 2, "{name}");
    }
    assert_eq!(log.count("fine"), 1);
    assert_eq!(log.count("terminal"), 1);
}

#[tokio::test]
async fn outcomes_show_in_controller_runtimes_metrics() {
    let memory = Memory::new();
    let runtime = after_every_outcome(&memory, &Log::default()).await;
    for (family, part, expected) in [
        (RECONCILES, "'error'", 4.0),
        (RECONCILES, "'requeue_after'", 1.0),
        (
            "controller_runtime_reconcile_errors_total",
            "controller='mixed'",
            4.0,
        ),
        (
            "controller_runtime_terminal_reconcile_errors_total",
            "",
            1.0,
        ),
        ("controller_runtime_reconcile_panics_total", "", 1.0),
        ("controller_runtime_reconcile_timeouts_total", "", 1.0),
        ("controller_runtime_max_concurrent_reconciles", "", 4.0),
        ("workqueue_retries_total", "name='mixed'", 3.0),
        ("workqueue_adds_total", "", 10.0),
        ("workqueue_depth", "", 0.0),
    ] {
        let found = series_of(&runtime, family, &[part]).await;
        assert_eq!(found, [expected], "{family} {part}");
    }
}

#[tokio::test]
async fn an_authors_metric_is_served() {
    let memory = Memory::new();
    let runtime = serving_runtime(memory.cluster()).await;
    let own = IntCounter::new("own_total", "The author's.").unwrap();
    runtime.registry().register(Box::new(own)).unwrap();
    assert_eq!(series_of(&runtime, "own_total", &[]).await, [0.0]);
}

/// The body of a probe that has to fail.
async fn failing_probe(runtime: &Runtime, path: &str) -> String {
    let (code, body) = fetch(&client_of(runtime), http::Request::get(path), "")
        .await
        .unwrap();
    assert!(http::StatusCode::from_u16(code).unwrap().is_server_error());
    String::from_utf8(body).unwrap()
}

#[tokio::test]
async fn a_health_check_fails_only_the_liveness_probe() {
    let memory = Memory::new();
    let runtime = serving_runtime(memory.cluster()).await;
    runtime.health_check("disk", || Err("full".into()));
    assert_eq!(failing_probe(&runtime, "/healthz").await, "disk: full\n");
    assert_eq!(text(&client_of(&runtime), "/readyz").await, "ok\n");
}

#[tokio::test]
async fn a_readiness_check_fails_the_readiness_probe() {
    let memory = Memory::new();
    let runtime = serving_runtime(memory.cluster()).await;
    runtime.readiness_check("warm", || Err("not yet".into()));
    assert_eq!(failing_probe(&runtime, "/readyz").await, "warm: not yet\n");
}

/// Two workers, a second into three reconciles that take as many seconds as their names say.
async fn with_slow_reconciles(memory: &Memory, log: &Log) -> Runtime {
    let reconcile = async |key: Key, log: Arc<Log>| {
        log.note(format!("{} began", key.name));
        sleep(seconds(key.name.parse().unwrap())).await;
        log.note(format!("{} ended", key.name));
        Ok::<_, Infallible>(Action::await_change())
    };
    let builder = Runtime::builder(memory.cluster()).shutdown_deadline(seconds(10));
    let runtime = builder.start().await.unwrap();
    let job = Controller::new("slow", &maps(memory, "3 60 7"))
        .concurrency(2)
        .reconcile_keys(reconcile, Arc::new(log.clone()));
    runtime.add(job).unwrap();
    sleep(seconds(1)).await;
    runtime
}

#[tokio::test(start_paused = true)]
async fn concurrency_is_bounded() {
    let memory = Memory::new();
    let log = Log::default();
    let _runtime = with_slow_reconciles(&memory, &log).await;
    assert_eq!(log.lines(), ["3 began", "60 began"]);
    sleep(seconds(3)).await;
    assert_eq!(log.lines()[2..], ["3 ended", "7 began"]);
}

#[tokio::test(start_paused = true)]
async fn shutdown_waits_for_running_reconciles_only_until_its_deadline() {
    let memory = Memory::new();
    let log = Log::default();
    let runtime = with_slow_reconciles(&memory, &log).await;
    runtime.shutdown().await;
    sleep(10 * MINUTE).await;
    assert_eq!(log.lines(), ["3 began", "60 began", "3 ended"]);
}
