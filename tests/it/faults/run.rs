//! A seeded run of faults under steady churn, after which everything has to be true again.
//!
//! `FAULTS` sets how many there are, and `SEED` which.

use std::time::Duration;

use fastrand::Rng;
use http::StatusCode;
use tokio::time::{Instant, sleep};
use watchkeeper::{
    cache::{Cache, FieldSelector, Scope},
    connection::{Connection, Endpoint},
};

use super::{
    GROUPS, LIMIT,
    churn::Churn,
    footprint::Footprint,
    observers::{Overlaps, Replay},
};
use crate::support::*;

/// The first four are what a replica needs to stay the leader. The Lease is allowed by name, as in the chart.
const RIGHTS: [&str; 9] = [
    "*:*.watchkeeper.dev",
    "create:leases.coordination.k8s.io",
    "*:leases.coordination.k8s.io=watchkeeper",
    "*:events.events.k8s.io",
    "*:*",
    "*:*.faults.test",
    "*:*.apps",
    "*:*.batch",
    "*:*.admissionregistration.k8s.io",
];
const TARGETS: [&str; 6] = ["pods", "groups", "resourcequotas", "leases", "/apis", ""];
const SLOW_FAULTS: u64 = 6;
const LEADS: &str = "leader_election_master_status";

pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// Two replicas and a library's cache, all behind one proxy and under one account.
pub struct Scene {
    pub home: Admin,
    /// With one, the replicas serve their webhook behind it.
    service: Option<Service>,
    proxy: Proxy,
    endpoint: Endpoint,
    replicas: Vec<Operator>,
    cache: Cache,
    /// How many watches of pods the API server has for itself.
    own_watches: u32,
    pub plane: ControlPlane,
}

impl Scene {
    pub async fn new(service: Option<Service>) -> Self {
        let plane = own(None).await;
        let home = Admin::new(&plane, "faults").await;
        let proxy = Proxy::start(&plane).await;
        let own_watches = home.watches("pods").await as u32;
        home.crd(GROUPS, "").await;
        home.grant(true, &RIGHTS).await;
        home.declare_here("owners: {}, quota: {mode: Replenish}")
            .await;
        let endpoint = proxy.endpoint().token(&home.token(&plane, &[]).await);
        let connection = Connection::open(endpoint.clone().into()).await.unwrap();
        let cache = Cache::with_patience(connection, seconds(10));
        let mut scene = Self {
            home,
            service,
            proxy,
            endpoint,
            replicas: Vec::new(),
            cache,
            own_watches,
            plane,
        };
        let (first, second) = tokio::join!(scene.start_replica(), scene.start_replica());
        scene.replicas = vec![first, second];
        scene.home.enforce(&format!("pods: {LIMIT}")).await;
        scene.home.set_is("faults", "Synced").await;
        scene
    }

    async fn start_replica(&self) -> Operator {
        let endpoint = self.endpoint.clone();
        let flags = "--leader-elect";
        match &self.service {
            Some(service) => {
                service
                    .replica(&self.plane, endpoint, &self.home, flags)
                    .await
            }
            None => Operator::through(&self.plane, endpoint, &self.home, flags).await,
        }
    }

    fn start_replays(&self) -> [Replay; 4] {
        let lease = self.home.here().fields(FieldSelector::name("watchkeeper"));
        let scopes = [
            ("pods", self.home.here()),
            ("pods", Scope::all().labels("n".parse().unwrap())),
            (GROUPS, Scope::all()),
            ("leases.coordination.k8s.io", lease),
        ];
        scopes.map(|(resource, scope)| {
            Replay::start(self.cache.follow_resource(resource.parse().unwrap(), scope))
        })
    }

    async fn heal(&self) {
        self.proxy.heal();
        self.home.grant(true, &RIGHTS).await;
    }

    pub async fn inject_faults(&mut self, count: u64, rng: &mut Rng) {
        // The slow faults each come once in a short run, and once in every 250 of a long one.
        let period = count.clamp(SLOW_FAULTS, 250) / SLOW_FAULTS;
        for number in 1..=count {
            if number % period == 0 {
                self.inject_slow_fault(number / period).await;
            } else {
                self.inject_quick_fault(rng).await;
            }
            sleep(Duration::from_millis(rng.u64(..400))).await;
            // Without a lull now and then, every fault would meet views that are already stale.
            let is_lull = number % 20 == 0;
            if rng.bool() || is_lull {
                self.heal().await;
            }
            if is_lull {
                self.cache.synced(3 * MINUTE).await.unwrap();
                sleep(seconds(1)).await;
            }
        }
        self.heal().await;
    }

    async fn inject_quick_fault(&self, rng: &mut Rng) {
        let proxy = &self.proxy;
        let target = rng.choice(TARGETS).unwrap();
        let blow = match rng.u8(..11) {
            0 => return proxy.delay(target, Duration::from_millis(rng.u64(..3000))),
            1 => Blow::Cut,
            2 => Blow::Freeze,
            3 => Blow::Expire,
            4..=7 => {
                let faults = [
                    Fault::Status(429),
                    Fault::Status(500),
                    Fault::Truncate,
                    Fault::Silence,
                ];
                proxy.fail(target, rng.choice(faults).unwrap(), rng.usize(1..4));
                Blow::Cut
            }
            // An open watch outlives both its token and its rights.
            8 => {
                proxy.spoil_tokens();
                Blow::Cut
            }
            9 => return proxy.strike_only(rng.choice(&TARGETS[..4]).unwrap(), Blow::Freeze),
            _ => {
                self.home.grant(true, &RIGHTS[..4]).await;
                Blow::Cut
            }
        };
        proxy.strike(blow);
    }

    async fn inject_slow_fault(&mut self, turn: u64) {
        match turn % SLOW_FAULTS {
            0 => self.plane.start_api_server().await.unwrap(),
            1 => self.reinstall_the_crd().await,
            2 => self.compact_etcd(turn).await,
            3 => self.kill_the_leader().await,
            4 => self.restore_etcd().await,
            _ => self.pause_the_leader().await,
        }
    }

    /// The churn goes on, so the server soon gives out the versions that the caches have seen.
    async fn restore_etcd(&self) {
        self.heal().await;
        self.cache.synced(3 * MINUTE).await.unwrap();
        self.plane.back_up_etcd().unwrap();
        sleep(seconds(3)).await;
        self.proxy.hide_outage(&self.plane).await;
        self.plane.restore_etcd().await.unwrap();
        self.home.write_revisions(50).await;
        self.proxy.heal();
    }

    async fn reinstall_the_crd(&self) {
        self.home.delete("crds", GROUPS).await;
        eventually("the CRD is gone", async || {
            self.home.get("crds", GROUPS).await.is_null()
        })
        .await;
        self.home.crd(GROUPS, "").await;
    }

    async fn compact_etcd(&self, turn: u64) {
        let body = json!({"data": {"n": turn.to_string()}});
        let latest = self.home.put("configmaps", "now", body).await;
        let body = json!({"revision": latest["metadata"]["resourceVersion"]}).to_string();
        let url: http::Uri = self.plane.etcd_url().parse().unwrap();
        let request = http::Request::post("/v3/kv/compaction");
        let (code, _) = fetch(&plain(url.port_u16().unwrap()), request, &body)
            .await
            .unwrap();
        assert_eq!(code, StatusCode::OK);
    }

    /// Ends the faults, without which there may be no leader, and returns its index.
    async fn heal_until_one_leads(&self) -> usize {
        self.heal().await;
        eventually("one leads", async || {
            for (index, replica) in self.replicas.iter().enumerate() {
                if replica.series(LEADS, &[]).await == [1.0] {
                    return Some(index);
                }
            }
            None
        })
        .await
    }

    async fn kill_the_leader(&mut self) {
        let leader = self.heal_until_one_leads().await;
        self.replicas[leader].process.signal("KILL").unwrap();
        self.replicas[leader] = self.start_replica().await;
    }

    async fn pause_the_leader(&mut self) {
        let leader = self.heal_until_one_leads().await;
        self.replicas[leader].process.signal("STOP").unwrap();
        let standby = &self.replicas[1 - leader];
        within(3 * MINUTE, "the other takes over", async || {
            equal(standby.series(LEADS, &[]).await, [1.0])
        })
        .await;
        self.replicas[leader].process.signal("CONT").unwrap();
        let leads = self.replicas[leader].series(LEADS, &[]).await;
        assert_eq!(leads, [0.0], "a deposed leader went on");
    }

    /// Compares each replica's series of owners and usage, and the quota, with our own count.
    async fn comes_to_count_right(&self) {
        const INFO: &str = "watchkeeper_pod_owner_info";
        let pods = self.home.list("pods").await;
        let groups = self.home.list(GROUPS).await;
        for replica in &self.replicas {
            within(4 * MINUTE, "the series equal our own count", async || {
                let metrics = replica.get("/metrics").await;
                for pod in &pods {
                    let [state, owner] = expected_labels(pod, &groups);
                    if series(&metrics, INFO, &[&state, &owner]).len() != 1 {
                        return Err(format!("no series has {state} and {owner}"));
                    }
                }
                equal(series(&metrics, INFO, &[]).len(), pods.len())?;
                equal(
                    series(&metrics, "watchkeeper_quota_actual", &[]),
                    [pods.len() as f64],
                )
            })
            .await;
        }
        within(4 * MINUTE, "recorded usage is right", async || {
            equal(self.home.used("pods").await, pods.len().to_string())
        })
        .await;
    }
}

/// The labels of a pod's state and of its owner, from a walk of our own.
fn expected_labels(pod: &Value, groups: &[Value]) -> [String; 2] {
    let name = &pod["metadata"]["name"];
    let labels = |state: &str, owner: &Value| {
        [
            format!("pod={name},state='{state}'"),
            format!("owner_name={owner}"),
        ]
    };
    let Some(owner) = pod["metadata"]["ownerReferences"].get(0) else {
        return labels("resolved", name);
    };
    if groups
        .iter()
        .any(|group| group["metadata"]["uid"] == owner["uid"])
    {
        labels("resolved", &owner["name"])
    } else {
        labels("missing_owner", &owner["name"])
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn everything_is_true_again_after_a_run_of_faults() {
    let count = setting("FAULTS", 60);
    let mut rng = Rng::with_seed(setting("SEED", 1));
    let mut scene = Scene::new(None).await;
    let baseline = Footprint::of(&scene.replicas[0]).await;
    let replays = scene.start_replays();
    let overlaps = Overlaps::start(&scene.home.cluster, &replays[0].view).await;

    let began = Instant::now();
    let churn = Churn::start(scene.home.cluster.client(), rng.fork());
    scene.inject_faults(count, &mut rng).await;
    let most_pods = churn.stop();
    let lasted = began.elapsed();
    let rate = scene.proxy.count(&[]) as f64 / lasted.as_secs_f64();
    assert!((1..=LIMIT).contains(&most_pods), "{most_pods} pods");
    assert!(rate < 60.0, "{rate} requests a second");

    for replay in &replays {
        replay.comes_to_equal_a_live_list().await;
    }
    scene.comes_to_count_right().await;
    let reconciles = overlaps.assert_none().await;

    drop(replays);
    scene
        .home
        .comes_to_watch("pods", scene.own_watches + 2)
        .await;
    for replica in &scene.replicas {
        baseline.is_regained_by(replica).await;
    }
    eprintln!(
        "measured: {count} faults in {lasted:?}, {rate:.1} requests a second from three clients, \
         {reconciles} reconciles, at most {most_pods} pods"
    );
}
