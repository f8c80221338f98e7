//! What wakes a controller, and what happens around a reconcile.

use std::{convert::Infallible, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret, Service};
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use watchkeeper::{
    BoxError,
    cache::{Namespaces, Query, Scope, State, View},
    cluster::{Cluster, condition},
    controller::{Action, Controller, Key, Runnable, Runtime, Terminal, predicate},
    testing::Memory,
};

use crate::support::*;

/// The names that were reconciled.
#[derive(Default)]
pub struct Log(Mutex<Vec<String>>);

impl Log {
    pub fn job<K: 'static>(self: &Arc<Self>, controller: Controller<K>) -> Runnable {
        let note = async |key: Key, log: Arc<Log>| {
            log.0.lock().push(key.name);
            Ok::<_, Infallible>(Action::await_change())
        };
        controller.reconcile_keys(note, self.clone())
    }

    pub fn count(&self, name: &str) -> usize {
        self.0.lock().iter().filter(|seen| *seen == name).count()
    }

    /// Waits until `cause` has led to a reconcile of `name`.
    pub async fn wakes(&self, name: &str, cause: impl Future) {
        let before = self.count(name);
        cause.await;
        eventually(&format!("{name} is reconciled"), async || {
            self.count(name) > before
        })
        .await;
    }

    /// Waits until there has been no reconcile for a second.
    async fn settles(&self) {
        eventually("reconciles have stopped", async || {
            let before = self.0.lock().len();
            tokio::time::sleep(seconds(1)).await;
            before > 0 && self.0.lock().len() == before
        })
        .await;
    }
}

async fn runtime(cluster: &Cluster) -> Runtime {
    Runtime::builder(cluster)
        .serve("127.0.0.1:0")
        .shutdown_deadline(seconds(2))
        .start()
        .await
        .unwrap()
}

async fn get(runtime: &Runtime, path: &str) -> String {
    text(&plain(runtime.address().unwrap().port()), path).await
}

#[tokio::test]
async fn every_source_wakes_the_right_key_and_no_predicate_swallows_a_delete() {
    let (admin, log) = (
        Admin::new(shared().await, "sources").await,
        Arc::<Log>::default(),
    );
    let (cache, here, (trigger, triggers)) = (
        admin.cluster.cache(),
        || Scope::namespace("sources"),
        futures::channel::mpsc::unbounded(),
    );
    let parent = admin
        .put(
            "configmaps",
            "parent",
            "metadata: {finalizers: [x.io/hold]}",
        )
        .await;
    let controller = Controller::new(
        "sources",
        predicate::when(
            &cache.follow::<ConfigMap>(here()),
            predicate::labels_changed,
        ),
    )
    .owns(&cache.follow::<Secret>(here()))
    .watches(&cache.follow::<Service>(here()), |service| {
        service
            .label("for")
            .map(|name| Key::new(service.namespace(), name))
    })
    .triggers(triggers);
    let runtime = runtime(&admin.cluster).await;
    log.wakes("parent", async {
        runtime.add(log.job(controller)).unwrap()
    })
    .await;

    log.wakes(
        "parent",
        admin.put("secrets", "child", under(reference(&parent), "{}")),
    )
    .await;
    log.wakes("parent", admin.delete("secrets", "child")).await;
    let service =
        |target| json!({"metadata": {"labels": {"for": target}}, "spec": {"ports": [{"port": 1}]}});
    log.wakes("before", admin.put("services", "s", service("before")))
        .await;
    log.wakes(
        "before",
        log.wakes("after", admin.put("services", "s", service("after"))),
    )
    .await;
    log.wakes("outside", async {
        trigger.unbounded_send(Key::new("sources", "outside"))
    })
    .await;

    let before = log.count("parent");
    admin
        .patch("configmaps", "parent", "data: {k: v}")
        .await
        .unwrap();
    log.wakes("marker", admin.put("configmaps", "marker", "{}"))
        .await;
    assert_eq!(log.count("parent"), before);
    log.wakes("parent", admin.delete("configmaps", "parent"))
        .await;
    log.wakes(
        "parent",
        admin.patch("configmaps", "parent", "metadata: {finalizers: null}"),
    )
    .await;

    runtime.remove("sources").await;
    eventually("its watches have ended", async || cache.stats().is_empty()).await;
    runtime
        .add(
            log.job(
                Controller::new("sources", &cache.follow::<ConfigMap>(here()))
                    .resync(Duration::from_millis(100)),
            ),
        )
        .unwrap();
    eventually("it resyncs", async || log.count("marker") > 5).await;
    assert!(
        runtime
            .add(log.job(Controller::new(
                "sources",
                &cache.follow::<ConfigMap>(here())
            )))
            .is_err()
    );
}

#[tokio::test]
async fn a_change_at_any_depth_below_an_object_wakes_it() {
    let (admin, log) = (
        Admin::new(managed().await, "descendants").await,
        Arc::<Log>::default(),
    );
    let top = admin.put("configmaps", "top", "{}").await;
    let deployment = "spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}]}}}";
    admin
        .put("deployments", "web", under(reference(&top), deployment))
        .await;
    let pod = eventually("there is a pod", async || admin.list("pods").await.pop()).await;
    let (cache, here) = (admin.cluster.cache(), || Scope::namespace("descendants"));
    let runtime = runtime(&admin.cluster).await;
    runtime
        .add(
            log.job(
                Controller::new("deep", &cache.follow::<ConfigMap>(here()))
                    .descendants(&cache.follow::<Pod>(here())),
            ),
        )
        .unwrap();
    eventually("the kinds between are followed", async || {
        cache.stats().values().filter(|stats| stats.synced).count() == 4
    })
    .await;
    log.settles().await;
    let touch = admin.patch(
        "pods",
        pod["metadata"]["name"].as_str().unwrap(),
        "metadata: {annotations: {a: b}}",
    );
    log.wakes("top", async { touch.await.unwrap() }).await;
}

#[tokio::test]
async fn a_controller_takes_its_namespaces_from_a_follow_set() {
    let (admin, log) = (
        Admin::new(shared().await, "steered-a").await,
        Arc::<Log>::default(),
    );
    admin.put("configmaps", "in-a", "{}").await;
    admin
        .within("steered-b")
        .await
        .put("configmaps", "in-b", "{}")
        .await;
    let (maps, runtime) = (
        admin
            .cluster
            .cache()
            .follow::<ConfigMap>(Scope::namespaces(Namespaces::none())),
        runtime(&admin.cluster).await,
    );
    runtime
        .add(log.job(Controller::new("steered", &maps).namespaces_from("steering")))
        .unwrap();
    log.wakes(
        "in-a",
        admin.declare(
            "followsets",
            "steering",
            "namespaces: {include: [steered-a]}",
        ),
    )
    .await;
    assert_eq!(log.count("in-b"), 0);
    log.wakes(
        "in-b",
        admin.declare(
            "followsets",
            "steering",
            "namespaces: {include: [steered-b]}",
        ),
    )
    .await;
    admin.delete("followsets.watchkeeper.dev", "steering").await;
    eventually("nothing is followed", async || names(&maps).is_empty()).await;
}

#[tokio::test]
async fn a_controller_waits_for_its_views_says_why_and_stops_no_other() {
    let (admin, proxy) = (
        Admin::new(shared().await, "gated").await,
        Proxy::start(shared().await).await,
    );
    let (cluster, [blocked, free]) = (
        proxy.cluster().await,
        [(); 2].map(|()| Arc::<Log>::default()),
    );
    proxy.fail("/gated-out/", Fault::Status(403), usize::MAX);
    let maps = cluster
        .cache()
        .follow::<ConfigMap>(Scope::namespaces(Namespaces::named(["gated", "gated-out"])));
    let (late, runtime) = (
        cluster
            .cache()
            .follow_resource("lates.gated.test".parse().unwrap(), Scope::all()),
        runtime(&cluster).await,
    );
    runtime
        .add(blocked.job(Controller::new("blocked", &maps).reads(&late)))
        .unwrap();
    runtime
        .add(free.job(Controller::new("free", &maps).resync(Duration::from_millis(50))))
        .unwrap();
    free.wakes("a", admin.put("configmaps", "a", "{}")).await;
    eventually("it says why", async || {
        runtime
            .waiting_for("blocked")
            .is_some_and(|why| why.contains("lates.gated.test is NotFound"))
    })
    .await;
    assert_eq!(blocked.count("a"), 0);
    proxy.heal();
    blocked.wakes("a", admin.crd("lates.gated.test", "")).await;

    cluster.cache().stop().await;
    reaches(&maps, State::Stale).await;
    free.settles().await;
    free.wakes("a", async { cluster.cache().start() }).await;
    assert_eq!(
        series(
            &get(&runtime, "/metrics").await,
            "workqueue_retries_total",
            &[]
        ),
        [0.0, 0.0]
    );
}

#[tokio::test]
async fn failures_stay_with_their_key_and_show_in_controller_runtimes_metrics() {
    let (memory, log) = (Memory::new(), Arc::<Log>::default());
    let map = |name| {
        serde_json::from_value::<ConfigMap>(json!({"metadata": {"name": name, "namespace": "n"}}))
            .unwrap()
    };
    let maps = memory.view(&["fails", "fine", "hangs", "later", "panics", "terminal"].map(map));
    let reconcile = async |map: Arc<ConfigMap>, log: Arc<Log>| -> Result<Action, BoxError> {
        log.0.lock().push(map.name_any());
        match (&*map.name_any(), log.count(&map.name_any())) {
            ("fails", 1) => Err("no".into()),
            ("hangs", 1) => std::future::pending().await,
            ("later", 1) => Ok(Action::requeue(Duration::from_millis(10))),
            ("panics", 1) => std::panic::resume_unwind(Box::new("on purpose")),
            ("terminal", _) => Err(Terminal::new("never").into()),
            _ => Ok(Action::await_change()),
        }
    };
    let runtime = runtime(memory.cluster()).await;
    let own = watchkeeper::prometheus::IntCounter::new("own_total", "The author's.").unwrap();
    runtime.registry().register(Box::new(own)).unwrap();
    runtime
        .add(
            Controller::new("mixed", &maps)
                .timeout(Duration::from_millis(300))
                .reconcile(reconcile, log.clone()),
        )
        .unwrap();
    let total =
        async |family: &str, part| series(&get(&runtime, "/metrics").await, family, &[part]);
    eventually("all have ended", async || {
        equal(
            total("controller_runtime_reconcile_total", "'success'").await,
            [5.0],
        )
    })
    .await;

    for (family, part, expected) in [
        ("controller_runtime_reconcile_total", "'error'", 4.0),
        ("controller_runtime_reconcile_total", "'requeue_after'", 1.0),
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
        ("own_total", "", 0.0),
    ] {
        assert_eq!(total(family, part).await, [expected], "{family} {part}");
    }
    runtime.health_check("disk", || Err("full".into()));
    assert_eq!(
        [
            get(&runtime, "/healthz").await,
            get(&runtime, "/readyz").await
        ],
        ["disk: full\n", "ok\n"]
    );
    runtime.readiness_check("warm", || Err("not yet".into()));
    assert_eq!(get(&runtime, "/readyz").await, "warm: not yet\n");
}

#[tokio::test(start_paused = true)]
async fn concurrency_is_bounded_and_shutdown_waits_only_until_its_deadline() {
    let (memory, log) = (Memory::new(), Arc::<Log>::default());
    let map = |name| {
        serde_json::from_value::<ConfigMap>(json!({"metadata": {"name": name, "namespace": "n"}}))
            .unwrap()
    };
    let reconcile = async |key: Key, log: Arc<Log>| {
        log.0.lock().push(format!("{} began", key.name));
        tokio::time::sleep(seconds(key.name.parse().unwrap())).await;
        log.0.lock().push(format!("{} ended", key.name));
        Ok::<_, Infallible>(Action::await_change())
    };
    let runtime = Runtime::builder(memory.cluster())
        .shutdown_deadline(seconds(10))
        .start()
        .await
        .unwrap();
    runtime
        .add(
            Controller::new("slow", &memory.view(&["3", "60", "7"].map(map)))
                .concurrency(2)
                .reconcile_keys(reconcile, log.clone()),
        )
        .unwrap();
    tokio::time::sleep(seconds(1)).await;
    runtime.shutdown().await;
    tokio::time::sleep(10 * MINUTE).await;
    assert_eq!(*log.0.lock(), ["3 began", "60 began", "3 ended"]);
}

#[tokio::test]
async fn with_a_late_watch_a_controller_sees_its_own_writes_and_makes_no_duplicates() {
    struct Context(Api<Secret>, Api<Secret>, View<Secret>, Arc<Log>);
    let (admin, proxy, log) = (
        Admin::new(shared().await, "own-writes").await,
        Proxy::start(shared().await).await,
        Arc::<Log>::default(),
    );
    admin.within("own-writes-elsewhere").await;
    proxy.delay("secrets", seconds(2));
    let (cluster, here) = (proxy.cluster().await, || Scope::namespace("own-writes"));
    // Creates three children one by one, then deletes them one by one, as fast as it may.
    let reconcile = async |_: Arc<ConfigMap>, context: Arc<Context>| -> Result<Action, BoxError> {
        let Context(api, elsewhere, children, log) = &*context;
        let (found, turn) = (children.list(&Query::all()).await?, log.0.lock().len());
        log.0.lock().push(found.len().to_string());
        let child = serde_json::from_value(json!({"metadata": {"generateName": "child-"}}))?;
        elsewhere.create(&Default::default(), &child).await?;
        match turn {
            0..3 => drop(api.create(&Default::default(), &child).await?),
            3..6 => drop(
                api.delete(&found[0].name_any(), &Default::default())
                    .await?,
            ),
            _ => return Ok(Action::await_change()),
        }
        Ok(Action::requeue(Duration::ZERO))
    };
    let ([api, elsewhere], secrets) = (
        ["own-writes", "own-writes-elsewhere"].map(|name| Api::namespaced(cluster.client(), name)),
        cluster.cache().follow(here()),
    );
    let (runtime, controller) = (
        runtime(&cluster).await,
        Controller::new("own", &cluster.cache().follow::<ConfigMap>(here())).reads(&secrets),
    );
    runtime
        .add(controller.reconcile(
            reconcile,
            Arc::new(Context(api, elsewhere, secrets, log.clone())),
        ))
        .unwrap();
    admin.put("configmaps", "parent", "{}").await;
    eventually("it has finished", async || log.0.lock().len() == 7).await;
    assert_eq!(log.0.lock().concat(), "0123210");
}

#[tokio::test]
async fn a_patch_is_seen_by_the_next_reconcile_and_the_wait_for_it_is_bounded() {
    let (admin, proxy, log) = (
        Admin::new(shared().await, "own-patch").await,
        Proxy::start(shared().await).await,
        Arc::<Log>::default(),
    );
    admin
        .put("configmaps", "counter", "data: {turns: ''}")
        .await;
    let cluster = proxy.cluster().await;
    let maps = cluster
        .cache()
        .follow::<ConfigMap>(Scope::namespace("own-patch"));
    maps.synced(MINUTE).await.unwrap();
    proxy.delay("configmaps", seconds(2));
    let reconcile = async |map: Arc<ConfigMap>, context: Arc<(Api<ConfigMap>, Proxy, Arc<Log>)>| {
        let ((api, proxy, log), turns) = (&*context, &map.data.as_ref().unwrap()["turns"]);
        log.0.lock().push(turns.clone());
        if turns.len() == 2 {
            proxy.delay("configmaps", 10 * MINUTE);
        }
        let patch = kube::api::Patch::Merge(json!({"data": {"turns": format!("{turns}x")}}));
        api.patch("counter", &Default::default(), &patch)
            .await
            .map(|_| Action::requeue(Duration::ZERO))
    };
    let (runtime, context) = (
        runtime(&cluster).await,
        (
            Api::namespaced(cluster.client(), "own-patch"),
            proxy,
            log.clone(),
        ),
    );
    runtime
        .add(Controller::new("patch", &maps).reconcile(reconcile, Arc::new(context)))
        .unwrap();
    eventually("it went on without the last patch", async || {
        log.0.lock().len() >= 4
    })
    .await;
    assert_eq!(log.0.lock()[..4], ["", "x", "xx", "xx"]);
}

#[tokio::test]
async fn the_writer_sets_a_condition_only_when_it_changes_and_deletes_only_its_own_object() {
    let admin = Admin::new(shared().await, "writer").await;
    let writer = admin.cluster.writer("test");
    let service: Service = serde_json::from_value(
        json!({"metadata": {"name": "s", "namespace": "writer"}, "spec": {"ports": [{"port": 1}]}}),
    )
    .unwrap();
    let first = writer.create(&service).await.unwrap();
    let set = async |service: &Service, kind| {
        writer
            .set_condition(service, condition(service, kind, true, "Because", ""))
            .await
    };
    let ready = set(&first, "Ready").await.unwrap();
    assert_eq!(
        set(&ready, "Ready").await.unwrap().resource_version(),
        ready.resource_version()
    );
    assert!(
        matches!(set(&first, "Other").await, Err(kube::Error::Api(status)) if status.is_conflict())
    );

    writer.delete(&first).await.unwrap();
    writer.apply(&service).await.unwrap();
    writer.delete(&first).await.unwrap();
    assert!(!admin.get("services", "s").await.is_null());
}
