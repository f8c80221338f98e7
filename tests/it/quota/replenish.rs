//! The failures of Kubernetes' own quota controller, and ours beside it or in its place.

use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, sleep};

use crate::{operator::owners::TEMPLATE, support::*};

pub const SIZED_POD: &str =
    "spec: {containers: [{name: c, image: i, resources: {requests: {cpu: 250m, memory: 1Gi}}}]}";
const REPLENISHED: &str = "watchkeeper_quota_replenishments_total";

pub async fn follow(home: &Admin, name: &str, pattern: &str, quota: &str) {
    home.declare(
        "followsets",
        name,
        json!({"namespaces": {"include": [pattern]}, "quota": yaml(quota)}),
    )
    .await;
    home.set_is(name, "Synced").await;
}

pub async fn quota(admin: &Admin, hard: &str) {
    admin
        .put("resourcequotas", "q", format!("spec: {{hard: {{{hard}}}}}"))
        .await;
    admin.comes_to_use("pods", "0").await;
    // Admission reads quotas through a cache of its own.
    sleep(seconds(2)).await;
}

/// One pod, and two failed tries at its name.
pub async fn leak(admin: &Admin) {
    for attempt in 0..3 {
        assert_eq!(
            admin.create("pods", "twin", SIZED_POD).await.is_ok(),
            attempt == 0
        );
    }
}

#[tokio::test]
async fn beside_the_built_in_controller_a_leak_is_reported_or_released_and_nothing_else_is_written()
{
    let (plane, home) = (managed().await, Admin::new(managed().await, "beside").await);
    let proxy = Proxy::start(plane).await;
    let operator = Operator::through(plane, proxy.endpoint(), &home, "").await;
    follow(&home, "beside-all", "beside-*", "{grace: 2s}").await;
    follow(
        &home,
        "beside-mend",
        "beside-m*",
        "{mode: Replenish, grace: 1s}",
    )
    .await;
    // On a busy machine the built-in controller can be seconds late, and we would rightly step in.
    follow(
        &home,
        "beside-patient",
        "beside-mend-healthy",
        "{grace: 15s}",
    )
    .await;
    let admins = join_all(
        [
            "beside-report",
            "beside-mend",
            "beside-mend-busy",
            "beside-mend-healthy",
        ]
        .map(|name| home.within(name)),
    )
    .await;
    let [report, mend, busy, healthy] = &admins[..] else {
        panic!()
    };
    join_all(
        admins
            .iter()
            .zip([3, 3, 99, 99])
            .map(async |(admin, pods)| {
                quota(admin, &format!("pods: {pods}, cpu: 99, memory: 99Gi")).await
            }),
    )
    .await;
    mend.patch(
        "resourcequotas",
        "q/status",
        "status: {used: {other.io/key: 7}}",
    )
    .await
    .unwrap();
    join_all([report, mend, busy].map(leak)).await;
    let leaked = Instant::now();
    assert!(
        mend.create("pods", "locked-out", SIZED_POD)
            .await
            .unwrap_err()
            .contains("exceeded quota")
    );
    for (family, value) in [("hard", 99.0), ("recorded", 0.75), ("actual", 0.25)] {
        operator
            .shows(
                &format!("watchkeeper_quota_{family}"),
                &["namespace='beside-report',resourcequota='q',resource='cpu'"],
                &[value],
            )
            .await;
    }

    let churn = async {
        for number in 0.. {
            busy.put("pods", &format!("p{number}"), SIZED_POD).await;
            healthy.put("pods", &format!("p{number}"), SIZED_POD).await;
            let _ = healthy
                .try_delete("pods", &format!("p{}", number - 1))
                .await;
            sleep(seconds(3)).await;
        }
    };
    let released = async {
        mend.comes_to_use("pods", "1").await;
        let quiet = leaked.elapsed();
        eventually("the busy namespace is mended", async || {
            equal(
                busy.used("pods").await,
                busy.list("pods").await.len().to_string(),
            )
        })
        .await;
        eprintln!(
            "measured: a leak was released after {quiet:?}, and amid creates after {:?}",
            leaked.elapsed()
        );
        assert!(
            quiet > seconds(35),
            "a write might still have been in flight"
        );
    };
    tokio::select! { () = churn => {}, () = released => {} }
    mend.create("pods", "let-in", SIZED_POD).await.unwrap();
    assert_eq!(mend.used("other.io/key").await, "7");
    // On a slow machine the two leaks may be far enough apart to be released one by one.
    let events = eventually("the last Event is there", async || {
        Some(mend.events("Replenished").await).filter(|events| events.concat().contains("to 250m"))
    })
    .await;
    assert!(
        ["cpu from 750m", "to 1Gi", "pods from 3"]
            .iter()
            .all(|part| events.concat().contains(part)),
        "{events:?}"
    );
    operator
        .shows(
            REPLENISHED,
            &["namespace='beside-mend',", "resource='pods'"],
            &[events.len() as f64],
        )
        .await;

    eventually("the drift is reported", async || {
        report
            .events("QuotaDrift")
            .await
            .concat()
            .contains("pods has 3 recorded and 1 in use")
    })
    .await;
    assert_eq!(report.used("pods").await, "3");
    assert_eq!(
        ["beside-report/", "healthy/"].map(|namespace| proxy.count(&["PUT", namespace])),
        [0, 0]
    );
}

#[tokio::test]
async fn a_frozen_controller_and_a_late_crd_are_mended() {
    let plane = own(Some("resourcequota")).await;
    let home = Admin::new(&plane, "frozen").await;
    let operator = Operator::start(&plane, &home, "").await;
    follow(&home, "frozen", "frozen", "{}").await;
    quota(&home, "pods: 1, count/lates.frozen.test: 1").await;
    home.put("pods", "p", POD).await;
    operator
        .shows("watchkeeper_quota_actual", &[], &[1.0])
        .await;
    operator
        .shows("watchkeeper_quota_hard", &[], &[1.0, 1.0])
        .await;

    home.crd("brokens.frozen.test", "").await;
    home.put("brokens.frozen.test", "stored", "{}").await;
    let mut broken = Admin::definition("brokens.frozen.test", "v2");
    broken["spec"]["conversion"] = yaml(
        "{strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {service: {namespace: frozen, name: absent}}}}",
    );
    home.put("crds", "brokens.frozen.test", broken).await;
    plane
        .start_controller_manager(&["--controllers=resourcequota"])
        .unwrap();
    home.delete("pods", "p").await;
    within(2 * MINUTE, "the drift is reported", async || {
        !home.events("QuotaDrift").await.is_empty()
    })
    .await;
    assert!(
        home.create("pods", "p", POD)
            .await
            .unwrap_err()
            .contains("exceeded quota")
    );

    follow(&home, "frozen", "frozen", "{mode: Replenish}").await;
    home.comes_to_use("pods", "0").await;
    eventually("a pod is let in", async || {
        home.create("pods", "p", POD).await
    })
    .await;
    home.delete("pods", "p").await;
    let deleted = Instant::now();
    // Far less than the wait for a write in flight, so the pod's arrival was credited.
    within(seconds(20), "its quota is back", async || {
        equal(home.used("pods").await, "0")
    })
    .await;
    let (back, installed) = (deleted.elapsed(), Instant::now());
    home.crd("lates.frozen.test", "").await;
    home.comes_to_use("count/lates.frozen.test", "0").await;
    assert!(
        operator
            .process
            .log()
            .contains(r#"reconcile{controller="quota" cluster="" key="frozen/q" cause="#)
    );
    eprintln!(
        "measured: with a grace of 2 s, a deleted pod's quota was back after {back:?}, a new CRD was counted after {:?}",
        installed.elapsed()
    );

    follow(&home, "patient", "frozen", "{grace: 6s}").await;
    home.put("pods", "p", POD).await;
    let deleted = Instant::now();
    home.delete("pods", "p").await;
    home.comes_to_use("pods", "0").await;
    assert!(
        deleted.elapsed() >= seconds(6),
        "the longer grace has to win"
    );
}

#[tokio::test]
async fn nothing_is_lowered_soon_after_a_relist_of_quotas() {
    let (plane, home) = (shared().await, Admin::new(shared().await, "relisted").await);
    let proxy = Proxy::start(plane).await;
    let _operator = Operator::through(plane, proxy.endpoint(), &home, "").await;
    follow(&home, "relisted", "relisted", "{mode: Replenish}").await;
    quota(&home, "pods: 3").await;
    leak(&home).await;
    steadily(seconds(10), "the leak stays", async || {
        home.used("pods").await == "3"
    })
    .await;
    let relisted = Instant::now();
    proxy.strike(Blow::Expire);
    home.comes_to_use("pods", "1").await;
    assert!(
        relisted.elapsed() >= seconds(40),
        "{:?}",
        relisted.elapsed()
    );
}

#[tokio::test]
async fn in_its_place_each_key_stands_alone_and_only_changes_of_usage_cost_a_recount() {
    let (plane, home, proxy) = (
        shared().await,
        Admin::new(shared().await, "alone").await,
        Proxy::start(shared().await).await,
    );
    proxy.fail("/services", Fault::Status(403), usize::MAX);
    let operator = Operator::through(plane, proxy.endpoint(), &home, "").await;
    home.declare(
        "followsets",
        "alone",
        "{namespaces: {include: [alone]}, quota: {mode: Replenish, grace: 500ms}, excludeResources: [pvc], \
         resources: [{resource: pods, labelSelector: matches-none}]}",
    )
    .await;
    let set = home
        .put(
            "replicasets",
            "web-1",
            under(
                reference(
                    &home
                        .put("deployments", "web", TEMPLATE.replace("NAME", "x"))
                        .await,
                ),
                &TEMPLATE.replace("NAME", "x"),
            ),
        )
        .await;
    for name in ["a", "b"] {
        home.put(
            "pods",
            name,
            under(
                reference(&set),
                &SIZED_POD.replace("{containers", "{nodeName: node, containers"),
            ),
        )
        .await;
    }
    home.put(
        "resourcequotas",
        "q",
        "spec: {hard: {cpu: 2, services: 1, requests.storage: 1Gi, count/nothings.x.test: 1, secrets: 3}}",
    )
    .await;
    home.put("resourcequotas", "other", "spec: {hard: {configmaps: 9}}")
        .await;
    let status = async || home.get("resourcequotas", "q").await["status"].clone();
    eventually("known keys are filled in", async || {
        equal(
            status().await,
            yaml("{hard: {cpu: '2', secrets: '3'}, used: {cpu: 500m, secrets: '0'}}"),
        )
    })
    .await;
    operator
        .shows(
            "watchkeeper_workload_usage",
            &["workload_group='apps',workload_kind='Deployment',workload_name='web',resource='cpu'"],
            &[0.5],
        )
        .await;
    proxy.heal();
    home.comes_to_use("services", "0").await;
    home.put("resourcequotas", "q", "spec: {hard: {cpu: 3, pods: 4}}")
        .await;
    eventually("the status follows the spec", async || {
        equal(
            status().await,
            yaml("{hard: {cpu: '3', pods: '4'}, used: {cpu: 500m, pods: '2'}}"),
        )
    })
    .await;

    for number in 0..20 {
        home.put(
            "resourcequotas",
            &format!("unconcerned-{number}"),
            "spec: {hard: {configmaps: 9}}",
        )
        .await;
    }
    let recounts = async || {
        operator
            .series(
                "controller_runtime_reconcile_total",
                &["controller='quota'"],
            )
            .await
            .iter()
            .sum::<f64>()
    };
    let before = eventually("it is at rest", async || {
        let before = recounts().await;
        sleep(seconds(2)).await;
        (recounts().await == before).then_some(before)
    })
    .await;
    for round in 0..20 {
        home.patch(
            "pods",
            "a",
            json!({"metadata": {"labels": {"round": round.to_string()}}}),
        )
        .await
        .unwrap();
    }
    steadily(seconds(1), "nothing is recounted", async || {
        recounts().await == before
    })
    .await;

    home.put("pods", "c", SIZED_POD).await;
    eventually("the new pod is counted", async || recounts().await > before).await;
    steadily(
        seconds(1),
        "quotas that count no pods are left alone",
        async || recounts().await < before + 20.0,
    )
    .await;

    // With no kubelet the pod stays, and stops counting only because time passes.
    run(
        "kubectl",
        plane.kubeconfig(),
        &words("-n alone delete pod a --grace-period=1 --wait=false"),
    )
    .await
    .ok();
    home.comes_to_use("pods", "2").await;
    assert!(!home.get("pods", "a").await.is_null());
}

#[tokio::test]
async fn late_watches_and_racing_writes_at_the_limit_never_overshoot() {
    const LIMIT: usize = 5;
    let (plane, home, proxy) = (
        shared().await,
        Admin::new(shared().await, "racing").await,
        Proxy::start(shared().await).await,
    );
    let operator = Operator::through(plane, proxy.endpoint(), &home, "").await;
    follow(&home, "racing", "racing", "{mode: Replenish, grace: 0s}").await;
    quota(&home, &format!("pods: {LIMIT}")).await;
    let pods = home.cluster.cache().follow_resource(
        "pods".parse().unwrap(),
        watchkeeper::cache::Scope::namespace("racing"),
    );
    let (mut changes, until) = (pods.changes(), Instant::now() + seconds(60));
    let race = async |seed: u64| {
        let mut rng = fastrand::Rng::with_seed(seed);
        while Instant::now() < until {
            let name = format!("p{}", rng.usize(..2 * LIMIT));
            match rng.u8(..10) {
                0 => proxy.delay(
                    ["/pods", "/resourcequotas"][rng.usize(..2)],
                    Duration::from_millis(rng.u64(..2000)),
                ),
                1..4 => drop(home.try_delete("pods", &name).await),
                // Most names are new, so that the quota does not fill up with leaks.
                _ if rng.u8(..20) == 0 || home.get("pods", &name).await.is_null() => {
                    drop(home.create("pods", &name, POD).await)
                }
                _ => {}
            }
            sleep(Duration::from_millis(rng.u64(..400))).await;
        }
    };
    join_all((0..4).map(race)).await;
    proxy.heal();
    let (mut stored, mut most, mut created) = (0, 0, 0);
    while !changes.is_caught_up() {
        match words(&next(&mut changes, 1).await[0])[0] {
            "Added" => (stored, created) = (stored + 1, created + 1),
            "Deleted" => stored -= 1,
            _ => {}
        }
        most = most.max(stored);
    }
    assert_eq!(most, LIMIT);
    assert!(
        created > LIMIT && operator.series(REPLENISHED, &[]).await[0] > 1.0,
        "{created} pods"
    );
    home.comes_to_use("pods", &home.list("pods").await.len().to_string())
        .await;
}
