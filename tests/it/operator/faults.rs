//! A seeded run of faults under steady churn, after which everything has to be true again.
//!
//! `FAULTS` sets how many there are, and `SEED` which.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use fastrand::Rng;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;
use watchkeeper::{
    cache::{Cache, Change, Query, Scope, View},
    connection::Connection,
    controller::{Action, Controller, Key, Runtime},
};

use crate::support::*;

const GROUPS: &str = "groups.faults.test";
const LIMIT: usize = 12;
const RIGHTS: [&str; 5] = [
    "*:*.watchkeeper.dev",
    "*:leases.coordination.k8s.io",
    "*:events.events.k8s.io",
    "*:*",
    "*:*.faults.test",
];

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// By UID, the resourceVersion.
type Versions = BTreeMap<String, u64>;

/// Replays a view's changes, and fails on one that does not follow from those before.
fn replay(view: &View) -> (Arc<Mutex<Versions>>, AbortOnDropHandle<()>) {
    let (state, mut changes) = (Arc::<Mutex<Versions>>::default(), view.changes());
    let known = state.clone();
    let task = tokio::spawn(async move {
        while let Some(change) = changes.next().await {
            let (uid, version) = (
                change.entry().uid().to_owned(),
                change.entry().resource_version(),
            );
            match &change {
                Change::Added(_) => assert_eq!(known.lock().insert(uid, version), None),
                Change::Updated { old, .. } => {
                    assert_eq!(
                        known.lock().insert(uid, version),
                        Some(old.resource_version())
                    )
                }
                _ => assert!(known.lock().remove(&uid).is_some()),
            }
        }
    });
    (state, AbortOnDropHandle::new(task))
}

/// Requests fail while the API server is away, which is part of the churn.
async fn churn(admin: Admin, mut rng: Rng, most: Arc<Mutex<usize>>) {
    let client = admin.cluster.client();
    let send = async |method: &str, path: &str, body: Value| {
        let kind = if method == "PATCH" {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let reply = fetch(
            &client,
            http::Request::builder()
                .method(method)
                .uri(path)
                .header("content-type", kind),
            &body.to_string(),
        )
        .await;
        reply
            .ok()
            .filter(|(code, _)| *code < 300)
            .and_then(|(_, body)| serde_json::from_slice::<Value>(&body).ok())
    };
    let (pods, groups) = (
        "/api/v1/namespaces/faults/pods",
        "/apis/faults.test/v1/namespaces/faults/groups",
    );
    loop {
        let (pod, group) = (
            format!("p{}", rng.usize(..2 * LIMIT)),
            format!("g{}", rng.usize(..4)),
        );
        let object = |name: &str| json!({"apiVersion": "faults.test/v1", "kind": "Group", "metadata": {"name": name}});
        match rng.u8(..12) {
            0 => send("DELETE", &format!("{groups}/{group}"), json!({})).await,
            1 | 2 => send("POST", groups, object(&group)).await,
            3 | 4 => send("DELETE", &format!("{pods}/{pod}"), json!({})).await,
            5 | 6 => {
                send(
                    "PATCH",
                    &format!("{pods}/{pod}"),
                    json!({"metadata": {"labels": {"n": rng.u32(..).to_string()}}}),
                )
                .await
            }
            _ if rng.u8(..30) > 0
                && send("GET", &format!("{pods}/{pod}"), Value::Null)
                    .await
                    .is_some() =>
            {
                None
            }
            _ => {
                let owner = send("GET", &format!("{groups}/{group}"), Value::Null).await;
                let mut body =
                    owner.map_or_else(|| yaml(POD), |owner| under(reference(&owner), POD));
                body["metadata"]["name"] = pod.into();
                send("POST", pods, body).await
            }
        };
        if let Some(list) = send("GET", pods, Value::Null).await {
            let mut most = most.lock();
            *most = list["items"].as_array().unwrap().len().max(*most);
        }
        sleep(Duration::from_millis(100)).await;
    }
}

/// Its tasks, its file descriptors, and its own memory in MiB.
async fn usage(operator: &Operator) -> [f64; 3] {
    let at = format!("/proc/{}", operator.process.id());
    let status = std::fs::read_to_string(format!("{at}/status")).unwrap();
    let resident: f64 = words(
        status
            .lines()
            .find(|line| line.starts_with("RssAnon"))
            .unwrap(),
    )[1]
    .parse()
    .unwrap();
    let files = std::fs::read_dir(format!("{at}/fd")).unwrap().count();
    [
        operator.series("watchkeeper_tasks", &[]).await[0],
        files as f64,
        (resident / 1024.0).round(),
    ]
}

/// Waits until it is back at `baseline`, but for a few idle connections and what the allocator keeps.
async fn returns_to(baseline: [f64; 3], operator: &Operator) {
    let now = within(
        3 * MINUTE,
        &format!("usage is back at {baseline:?}"),
        async || {
            let now = usage(operator).await;
            let is_back = now
                .iter()
                .zip(baseline)
                .all(|(now, before)| *now <= before + 10.0);
            if is_back { Ok(now) } else { Err(now) }
        },
    )
    .await;
    eprintln!("measured: tasks, file descriptors and MiB went from {baseline:?} to {now:?}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn everything_is_true_again_after_a_run_of_faults() {
    let (count, mut rng, plane) = (
        setting("FAULTS", 60),
        Rng::with_seed(setting("SEED", 1)),
        own(None).await,
    );
    let (home, proxy) = (
        Admin::new(&plane, "faults").await,
        Proxy::start(&plane).await,
    );
    let servers_own = home.watches("pods").await;
    home.crd(GROUPS, "").await;
    home.grant(true, &RIGHTS).await;
    home.declare(
        "followsets",
        "faults",
        "{namespaces: {include: [faults]}, owners: {}, quota: {mode: Replenish}}",
    )
    .await;
    let endpoint = proxy.endpoint().token(&home.token(&plane, &[]).await);
    let replica =
        async || Operator::through(&plane, endpoint.clone(), &home, "--leader-elect").await;
    let mut replicas = <[_; 2]>::from(tokio::join!(replica(), replica()));
    crate::quota::replenish::quota(&home, &format!("pods: {LIMIT}")).await;

    home.set_is("faults", "Synced").await;
    let baseline = usage(&replicas[0]).await;

    let cache = Cache::with_patience(
        Connection::open(endpoint.clone().into()).await.unwrap(),
        seconds(10),
    );
    let scopes = [
        ("pods", Scope::namespace("faults")),
        ("pods", Scope::all().labels("n".parse().unwrap())),
        (GROUPS, Scope::all()),
    ];
    let views =
        scopes.map(|(resource, scope)| cache.follow_resource(resource.parse().unwrap(), scope));
    let mut replays = views.each_ref().map(replay);
    let (runtime, running) = (
        Runtime::builder(&home.cluster).start().await.unwrap(),
        Arc::<Mutex<(BTreeSet<Key>, usize, usize)>>::default(),
    );
    let reconcile = async |key: Key, running: Arc<Mutex<(BTreeSet<Key>, usize, usize)>>| {
        let is_alone = running.lock().0.insert(key.clone());
        sleep(Duration::from_millis(50)).await;
        let (keys, runs, overlaps) = &mut *running.lock();
        (_, *runs, *overlaps) = (
            keys.remove(&key),
            *runs + 1,
            *overlaps + usize::from(!is_alone),
        );
        Ok::<_, Infallible>(Action::await_change())
    };
    runtime
        .add(
            Controller::new("overlap", &views[0])
                .resync(seconds(1))
                .reconcile_keys(reconcile, running.clone()),
        )
        .unwrap();
    let (most, began) = (Arc::<Mutex<usize>>::default(), Instant::now());
    let churning =
        AbortOnDropHandle::new(tokio::spawn(churn(home.clone(), rng.fork(), most.clone())));

    // The slow faults each come once in a short run, and once in every 250 of a long one.
    let period = count.clamp(5, 250) / 5;
    for number in 1..=count {
        let target = *rng
            .choice(&["pods", "groups", "resourcequotas", "leases", "/apis", ""])
            .unwrap();
        match (
            (number % period == 0).then_some(number / period % 5),
            rng.u8(..10),
        ) {
            (Some(0), _) => plane.start_api_server().await.unwrap(),
            (Some(1), _) => {
                home.delete("crds", GROUPS).await;
                eventually("the CRD is gone", async || {
                    home.get("crds", GROUPS).await.is_null()
                })
                .await;
                home.crd(GROUPS, "").await;
            }
            (Some(2), _) => {
                let revision = home
                    .put(
                        "configmaps",
                        "now",
                        json!({"data": {"n": number.to_string()}}),
                    )
                    .await["metadata"]["resourceVersion"]
                    .clone();
                let etcd = plain(
                    plane
                        .etcd_url()
                        .rsplit(':')
                        .next()
                        .unwrap()
                        .parse()
                        .unwrap(),
                );
                assert_eq!(
                    fetch(
                        &etcd,
                        http::Request::post("/v3/kv/compaction"),
                        &json!({"revision": revision}).to_string()
                    )
                    .await
                    .unwrap()
                    .0,
                    200
                );
            }
            (Some(kind), _) => {
                proxy.heal();
                home.grant(true, &RIGHTS).await;
                let leads = async |replica: &Operator| {
                    replica.series("leader_election_master_status", &[]).await == [1.0]
                };
                let leader = eventually("one leads", async || {
                    if leads(&replicas[0]).await {
                        Some(0)
                    } else {
                        leads(&replicas[1]).await.then_some(1)
                    }
                })
                .await;
                if kind == 3 {
                    replicas[leader].process.signal("KILL").unwrap();
                    replicas[leader] = replica().await;
                } else {
                    replicas[leader].process.signal("STOP").unwrap();
                    within(3 * MINUTE, "the other takes over", async || {
                        leads(&replicas[1 - leader]).await
                    })
                    .await;
                    replicas[leader].process.signal("CONT").unwrap();
                    assert!(!leads(&replicas[leader]).await, "a deposed leader went on");
                }
            }
            (_, 0) => proxy.delay(target, Duration::from_millis(rng.u64(..3000))),
            (_, 1) => proxy.strike(Blow::Cut),
            (_, 2) => proxy.strike(Blow::Freeze),
            (_, 3) => proxy.strike(Blow::Expire),
            (_, kind @ 4..=7) => {
                proxy.fail(
                    target,
                    [
                        Fault::Status(429),
                        Fault::Status(500),
                        Fault::Truncate,
                        Fault::Silence,
                    ][usize::from(kind - 4)],
                    rng.usize(1..4),
                );
                proxy.strike(Blow::Cut);
            }
            // An open watch outlives both its token and its rights.
            (_, 8) => {
                proxy.spoil_tokens();
                proxy.strike(Blow::Cut);
            }
            _ => {
                home.grant(true, &RIGHTS[..3]).await;
                proxy.strike(Blow::Cut);
            }
        }
        sleep(Duration::from_millis(rng.u64(..400))).await;
        // Without a lull now and then, every fault would meet views that are already stale.
        let is_lull = number % 20 == 0;
        if rng.bool() || is_lull {
            proxy.heal();
            home.grant(true, &RIGHTS).await;
        }
        if is_lull {
            cache.synced(3 * MINUTE).await.unwrap();
            sleep(seconds(1)).await;
        }
    }
    proxy.heal();
    home.grant(true, &RIGHTS).await;
    drop(churning);
    let (lasted, requests) = (began.elapsed(), proxy.count(&[]));

    for (view, (replayed, listener)) in views.iter().zip(&mut replays) {
        let versions = async |view: &View| {
            view.read(&Query::all()).await.map(|all| {
                all.iter()
                    .map(|entry| (entry.uid().into(), entry.resource_version()))
                    .collect::<Versions>()
            })
        };
        within(
            3 * MINUTE,
            "the view and its replay equal a live list",
            async || {
                assert!(
                    (&mut *listener).now_or_never().is_none(),
                    "a change did not follow from those before"
                );
                let (live, cached) = (versions(&view.live()).await, versions(view).await);
                equal(
                    (live.is_ok(), &cached, &Ok(replayed.lock().clone())),
                    (true, &live, &live),
                )
            },
        )
        .await;
    }
    let (pods, groups) = (home.list("pods").await, home.list(GROUPS).await);
    let walk = |pod: &Value| {
        let (name, owner) = (
            &pod["metadata"]["name"],
            &pod["metadata"]["ownerReferences"][0],
        );
        let state = if owner.is_null()
            || groups
                .iter()
                .any(|group| group["metadata"]["uid"] == owner["uid"])
        {
            "resolved"
        } else {
            "missing_owner"
        };
        [
            format!("pod={name},state='{state}'"),
            format!(
                "owner_name={}",
                if owner.is_null() {
                    name
                } else {
                    &owner["name"]
                }
            ),
        ]
    };
    for replica in &replicas {
        within(
            4 * MINUTE,
            "owner series and usage equal an independent count",
            async || {
                let metrics = replica.get("/metrics").await;
                let owners =
                    |parts: &[&str]| series(&metrics, "watchkeeper_pod_owner_info", parts).len();
                let wrong: Vec<_> = pods
                    .iter()
                    .map(walk)
                    .filter(|[state, owner]| owners(&[state, owner]) != 1)
                    .collect();
                equal(
                    (
                        wrong,
                        owners(&[]),
                        series(&metrics, "watchkeeper_quota_actual", &[]),
                    ),
                    (Vec::new(), pods.len(), vec![pods.len() as f64]),
                )
            },
        )
        .await;
    }
    within(4 * MINUTE, "recorded usage is right", async || {
        equal(home.used("pods").await, pods.len().to_string())
    })
    .await;
    let ((_, runs, overlaps), rate) = (
        running.lock().clone(),
        requests as f64 / lasted.as_secs_f64(),
    );
    assert!(
        *most.lock() <= LIMIT && runs > 0 && overlaps == 0 && rate < 60.0,
        "{most:?} pods, {overlaps} overlaps, {rate} requests a second"
    );
    runtime.shutdown().await;
    drop((replays, views));
    eventually("only the replicas watch", async || {
        equal(home.watches("pods").await, servers_own + 2.0)
    })
    .await;
    for replica in &replicas {
        returns_to(baseline, replica).await;
    }
    eprintln!(
        "measured: {count} faults in {lasted:?}, {rate:.1} requests a second from three clients, {runs} reconciles, at most {} pods",
        most.lock()
    );
}

#[tokio::test]
async fn two_hundred_rounds_of_follow_sets_leave_nothing_behind() {
    let (plane, home, things) = (
        shared().await,
        Admin::new(shared().await, "rounds").await,
        "things.rounds.test",
    );
    home.crd(things, "").await;
    home.put(things, "t", "{}").await;
    let operator = Operator::start(plane, &home, "").await;
    let spec = json!({"namespaces": {"include": ["round?"]}, "resources": [{"resource": things}], "owners": {}, "quota": {}});
    let rounds = async |count: usize| {
        for _ in 0..count {
            home.declare("followsets", "rounds", &spec).await;
            operator
                .shows("watchkeeper_cache_objects", &[things], &[1.0])
                .await;
            home.delete("followsets.watchkeeper.dev", "rounds").await;
            operator
                .shows("watchkeeper_cache_objects", &[things], &[])
                .await;
        }
        eventually("two watches are left", async || {
            equal(
                operator
                    .series("watchkeeper_cache_watches", &[])
                    .await
                    .iter()
                    .sum::<f64>(),
                2.0,
            )
        })
        .await;
    };
    rounds(20).await;
    let baseline = usage(&operator).await;
    rounds(200).await;
    returns_to(baseline, &operator).await;
    eventually("its watch has ended", async || {
        equal(home.watches(things).await, 0.0)
    })
    .await;
}
