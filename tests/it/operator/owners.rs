//! Owner chains, from the real controller manager and from CRDs shaped like well-known operators'.

use std::io::Read;

use watchkeeper::{
    cache::Namespaces,
    cluster::Cluster,
    owners::{ObjectId, ResolveOwner, Resolver, State},
};

use crate::support::*;

const INFO: &str = "watchkeeper_pod_owner_info";
pub const TEMPLATE: &str = "spec: {selector: {matchLabels: {app: NAME}}, template: {metadata: {labels: {app: NAME}}, spec: {containers: [{name: c, image: i}]}}}";

/// Waits for a pod's one series. `expected` is its state, owner and workload, the last two as Kind/name.
async fn resolves(operator: &Operator, pod: &str, expected: &str) {
    let [state, owner, workload] = words(expected)[..] else {
        panic!()
    };
    let label = |role: &str, id: &str| {
        format!(
            "{role}_kind='{}'",
            id.replace('/', &format!("',{role}_name='"))
        )
    };
    operator
        .shows(
            INFO,
            &[
                &format!("pod='{pod}"),
                &format!("state='{state}'"),
                &label("owner", owner),
                &label("workload", workload),
            ],
            &[1.0],
        )
        .await;
}

#[tokio::test]
async fn pods_of_the_real_controllers_get_their_owner_and_workload() {
    let (plane, home) = (managed().await, Admin::new(managed().await, "chains").await);
    home.crd("prometheuses.chains.test", "").await;
    home.crd("rollouts.chains.test", "scale").await;
    let node = home.put("nodes", "chains", "{}").await;
    let (prometheus, rollout) = (
        home.put("prometheuses.chains.test", "main", "{}").await,
        home.put("rollouts.chains.test", "canary", "{}").await,
    );
    let template = |name| TEMPLATE.replace("NAME", name);
    home.put("deployments", "web", template("web")).await;
    home.put(
        "daemonsets",
        "agent",
        template("agent").replace(
            "spec: {containers",
            "spec: {tolerations: [{operator: Exists}], containers",
        ),
    )
    .await;
    home.put("statefulsets", "db", template("db")).await;
    home.put(
        "statefulsets",
        "prom",
        under(reference(&prometheus), &template("prom")),
    )
    .await;
    home.put(
        "replicasets",
        "roll",
        under(reference(&rollout), &template("roll")),
    )
    .await;
    let job = "{template: {spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}";
    home.put(
        "cronjobs",
        "report",
        format!("spec: {{schedule: '* * * * *', concurrencyPolicy: Forbid, jobTemplate: {{spec: {job}}}}}"),
    )
    .await;
    home.put("pods", "mirror", under(reference(&node), POD))
        .await;
    home.put("pods", "bare", POD).await;
    home.declare(
        "followsets",
        "chains",
        "{namespaces: {include: [chains]}, owners: {}}",
    )
    .await;
    let proxy = Proxy::start(plane).await;
    let operator = Operator::through(plane, proxy.endpoint(), &home, "").await;

    resolves(&operator, "web-", "resolved Deployment/web Deployment/web").await;
    resolves(
        &operator,
        "agent-",
        "resolved DaemonSet/agent DaemonSet/agent",
    )
    .await;
    resolves(&operator, "db-0", "resolved StatefulSet/db StatefulSet/db").await;
    resolves(
        &operator,
        "prom-0",
        "resolved Prometheuse/main StatefulSet/prom",
    )
    .await;
    resolves(&operator, "roll-", "resolved Rollout/canary Rollout/canary").await;
    resolves(&operator, "mirror", "resolved Node/chains Pod/mirror").await;
    resolves(&operator, "bare", "resolved Pod/bare Pod/bare").await;
    within(2 * MINUTE, "the CronJob has run", async || {
        home.list("pods").await.len() == 8
    })
    .await;
    resolves(
        &operator,
        "report-",
        "resolved CronJob/report CronJob/report",
    )
    .await;

    // The write of the new count would be taken for a request of a scrape.
    eventually("the set's status counts every pod", async || {
        home.get("followsets", "chains").await["status"]["resources"][0]["objects"] == 8
    })
    .await;
    let reads = || proxy.count(&["/chains/"]);
    let before = reads();
    steadily(seconds(3), "scrapes cost no request", async || {
        operator.series(INFO, &[]).await.len() == 8 && reads() == before
    })
    .await;
    assert_eq!(
        proxy.count(&["/chains/replicasets/"]),
        0,
        "an owner that is watched was asked for"
    );
    let (_, zipped) = fetch(
        &plain(operator.port),
        http::Request::get("/metrics").header("accept-encoding", "gzip"),
        "",
    )
    .await
    .unwrap();
    let mut unzipped = String::new();
    flate2::read::GzDecoder::new(&zipped[..])
        .read_to_string(&mut unzipped)
        .unwrap();
    assert_eq!(series(&unzipped, INFO, &[]).len(), 8);

    run(
        "kubectl",
        plane.kubeconfig(),
        &words("-n chains delete deployment web --cascade=orphan"),
    )
    .await
    .ok();
    operator
        .shows(
            INFO,
            &["pod='web-", "owner_kind='ReplicaSet'", "state='resolved'"],
            &[1.0],
        )
        .await;
    home.put("deployments", "heir", template("web")).await;
    resolves(
        &operator,
        "web-",
        "resolved Deployment/heir Deployment/heir",
    )
    .await;
    home.delete("replicasets", "roll").await;
    operator.shows(INFO, &["pod='roll-"], &[]).await;
    eventually("the kind is let go", async || {
        equal(home.watches("rollouts.chains.test").await, 1.0)
    })
    .await;
    operator
        .shows("watchkeeper_cache_watches", &["rollouts"], &[])
        .await;
    home.put("resourcequotas", "q", "spec: {hard: {pods: 99}}")
        .await;
    home.declare(
        "followsets",
        "chains",
        "{namespaces: {include: [chains]}, owners: {}, quota: {}}",
    )
    .await;
    operator
        .shows(
            "watchkeeper_workload_usage",
            &["workload_name='db'"],
            &[1.0],
        )
        .await;
    let quiet = Operator::start(plane, &home, "--pod-metrics=false --workload-metrics=false").await;
    eventually("it has counted", async || {
        !quiet
            .series("watchkeeper_quota_actual", &[])
            .await
            .is_empty()
    })
    .await;
    assert!(
        quiet
            .series("watchkeeper_workload_usage", &[])
            .await
            .is_empty()
    );
    assert!(quiet.series(INFO, &[]).await.is_empty());
    home.declare(
        "followsets",
        "chains",
        "{namespaces: {include: [chains]}, owners: {enabled: false}}",
    )
    .await;
    operator.shows(INFO, &[], &[]).await;
}

#[tokio::test]
async fn broken_chains_give_their_state_and_heal() {
    let (plane, home) = (shared().await, Admin::new(shared().await, "broken").await);
    let (proxy, link) = (Proxy::start(plane).await, "links.broken.test");
    home.crd(link, "").await;
    let edited = |owner: &Value, field: &str, value: Value| {
        let mut edited = reference(owner);
        edited[field] = value;
        under(edited, POD)
    };
    let (a, secret) = (
        home.put(link, "a", "{}").await,
        home.put("secrets", "s", "{}").await,
    );
    let b = home.put(link, "b", under(reference(&a), "{}")).await;
    let solo = home.put(link, "solo", "{}").await;
    home.put(link, "a", under(reference(&b), "{}")).await;
    home.put("pods", "ring", under(reference(&a), POD)).await;
    home.put(
        "pods",
        "old-version",
        edited(&solo, "apiVersion", "broken.test/v1alpha1".into()),
    )
    .await;
    home.put("pods", "other-uid", edited(&solo, "uid", "another".into()))
        .await;
    home.put(
        "pods",
        "other-group",
        edited(&solo, "apiVersion", "later.test/v1".into()),
    )
    .await;
    home.put("pods", "sole", edited(&solo, "controller", false.into()))
        .await;
    home.put("pods", "secretive", under(reference(&secret), POD))
        .await;
    home.put(
        "pods",
        "hostile",
        edited(
            &solo,
            "name",
            format!("../x\"\\\n{}", "é".repeat(300_000)).into(),
        ),
    )
    .await;
    let event = json!({"apiVersion": "events.k8s.io/v1", "kind": "Event", "metadata": {"name": "e", "uid": "e"}});
    home.put("pods", "eventful", under(reference(&event), POD))
        .await;
    let operator = Operator::through(plane, proxy.endpoint(), &home, "").await;
    proxy.fail("/broken-too/pods", Fault::Status(500), usize::MAX);
    home.declare(
        "followsets",
        "broken",
        "{namespaces: {include: [broken, broken-too]}, owners: {}}",
    )
    .await;
    operator
        .shows("watchkeeper_cache_objects", &["resource='pods'"], &[8.0])
        .await;
    steadily(seconds(1), "no part of the pods is shown", async || {
        operator.series(INFO, &[]).await.is_empty()
    })
    .await;
    proxy.heal();

    resolves(&operator, "ring", "cycle Link/b Link/b").await;
    resolves(&operator, "old-version", "resolved Link/solo Link/solo").await;
    resolves(&operator, "other-uid", "missing_owner Link/solo Link/solo").await;
    resolves(&operator, "other-group", "unknown_kind Link/solo Link/solo").await;
    resolves(&operator, "sole", "resolved Pod/sole Pod/sole").await;
    resolves(&operator, "secretive", "forbidden Secret/s Secret/s").await;
    resolves(&operator, "eventful", "forbidden Event/e Event/e").await;
    operator
        .shows(
            INFO,
            &[
                "pod='hostile'",
                "missing_owner",
                r#"owner_name='../x\'\\\né"#,
            ],
            &[1.0],
        )
        .await;
    assert!(
        operator
            .get("/metrics")
            .await
            .lines()
            .all(|line| line.len() < 1000)
    );
    assert_eq!(proxy.count(&["secrets"]) + proxy.count(&[".."]), 0);

    home.put(link, "b", "{}").await;
    resolves(&operator, "ring", "resolved Link/b Link/b").await;
    home.crd("links.later.test", "").await;
    resolves(
        &operator,
        "other-group",
        "missing_owner Link/solo Link/solo",
    )
    .await;
    home.declare(
        "followsets",
        "broken",
        "{namespaces: {include: [broken]}, owners: {followSoleOwner: true}}",
    )
    .await;
    resolves(&operator, "sole", "resolved Link/solo Link/solo").await;

    proxy.delay("links", seconds(15));
    home.put(
        "pods",
        "early",
        under(reference(&home.put(link, "late", "{}").await), POD),
    )
    .await;
    resolves(&operator, "early", "pending Link/late Link/late").await;
    steadily(seconds(3), "it is not missing", async || {
        operator
            .series(INFO, &["pod='early'", "missing"])
            .await
            .is_empty()
    })
    .await;
    resolves(&operator, "early", "resolved Link/late Link/late").await;
    home.declare(
        "followsets",
        "broken",
        json!({"namespaces": {"include": ["broken"]}, "owners": {}, "excludeResources": [link]}),
    )
    .await;
    resolves(&operator, "early", "forbidden Link/late Link/late").await;
}

#[tokio::test]
async fn without_the_right_to_list_a_kind_gets_and_then_scale_take_over() {
    let (plane, admin) = (shared().await, Admin::new(shared().await, "fallback").await);
    admin.crd("pools.fallback.test", "scale").await;
    admin.crd("fleets.fallback.test", "Cluster").await;
    let fleet = admin.put("fleets.fallback.test", "fleet", "{}").await;
    let pool = admin
        .put(
            "pools.fallback.test",
            "pool",
            under(reference(&fleet), "spec: {instances: 1}"),
        )
        .await;
    let set = admin
        .put(
            "replicasets",
            "set",
            under(reference(&pool), &TEMPLATE.replace("NAME", "x")),
        )
        .await;
    admin.put("pods", "p", under(reference(&set), POD)).await;
    let proxy = Proxy::start(plane).await;
    let cluster = Cluster::connect(proxy.endpoint().token(&admin.token(plane, &[]).await))
        .await
        .unwrap();
    let limited = Resolver::new(cluster.cache(), Namespaces::named(["fallback"]).into());
    let (pod, base) = (
        ObjectId::new("v1", "Pod", "fallback", "p"),
        ["get,list,watch:pods", "list,watch:replicasets.apps"],
    );

    for (more, state, owner, workload) in [
        (&[][..], State::Forbidden, "Pool", "ReplicaSet"),
        (
            &["get:pools.fallback.test/scale"],
            State::Forbidden,
            "Pool",
            "Pool",
        ),
        (
            &["get:pools.fallback.test", "get:fleets.fallback.test"],
            State::Resolved,
            "Fleet",
            "Pool",
        ),
    ] {
        admin.grant(true, &[&base[..], more].concat()).await;
        within(
            2 * MINUTE,
            "the chain goes as far as the rights",
            async || {
                let answer = limited
                    .resolve(&pod)
                    .await
                    .map_err(|error| error.to_string())?;
                equal(
                    (answer.state, &*answer.owner.kind, &*answer.workload.kind),
                    (state, owner, workload),
                )
            },
        )
        .await;
    }

    let gets = proxy.count(&["/pools/pool"]);
    for _ in 0..50 {
        limited.resolve(&pod).await.unwrap();
    }
    assert!(
        proxy.count(&["/pools/pool"]) <= gets + 1,
        "the gets are not remembered"
    );

    let resolver = Resolver::new(
        admin.cluster.cache(),
        Namespaces::named(["fallback"]).into(),
    );
    resolver.keep_resolved(&admin.cluster.cache().follow_resource(
        "pods".parse().unwrap(),
        watchkeeper::cache::Scope::namespace("fallback"),
    ));
    let top = ObjectId::new("fallback.test/v9", "Fleet", "", "fleet");
    let kinds = async || {
        resolver
            .dependents(&top)
            .await
            .unwrap_or_default()
            .into_iter()
            .map(|id| id.kind)
            .collect::<Vec<_>>()
    };
    eventually("all dependents are found", async || {
        equal(kinds().await, ["Pool", "ReplicaSet", "Pod"])
    })
    .await;
}
