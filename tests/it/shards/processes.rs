//! Three real processes of `examples/shards.rs`, which are paused, killed and replaced under load.

use std::{collections::BTreeMap, sync::Arc};

use futures::{StreamExt, TryStreamExt, future::join_all};
use k8s_openapi::{api::core::v1::ConfigMap, jiff::Timestamp};
use kube::{
    Api, ResourceExt,
    runtime::{WatchStreamExt, watcher},
};
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use watchkeeper::{cache::shard_of, testing::Process};

use super::scene::namespace_in;
use crate::support::*;

/// One stored write, from the start of its turn until it was sent.
#[derive(Debug, Clone, PartialEq, PartialOrd, Eq, Ord)]
struct Stamp {
    shard: u32,
    began: Timestamp,
    sent: Timestamp,
    by: String,
}

impl Stamp {
    fn of(map: &ConfigMap) -> Option<Self> {
        let data = map.data.as_ref()?;
        Some(Self {
            shard: shard_of(&map.namespace()?, 8),
            began: data.get("began")?.parse().ok()?,
            sent: data.get("sent")?.parse().ok()?,
            by: data.get("by")?.clone(),
        })
    }
}

/// Every write that the server has stored.
#[derive(Clone, Default)]
struct History(Arc<Mutex<Vec<Stamp>>>);

impl History {
    fn record(&self, admin: &Admin) -> AbortOnDropHandle<()> {
        let maps = Api::<ConfigMap>::all(admin.cluster.client());
        let config = watcher::Config::default().labels("example.com/stamp");
        let history = self.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            let mut maps = watcher(maps, config).applied_objects().boxed();
            while let Some(map) = maps.try_next().await.unwrap() {
                history.0.lock().extend(Stamp::of(&map));
            }
        }))
    }

    /// Waits until each shard has had a new turn, and the latest are evenly by these replicas.
    async fn comes_to_be_shared(&self, replicas: &[&str]) {
        let since = Timestamp::now();
        eventually(&format!("{replicas:?} share the work"), async || {
            let stamps = self.0.lock();
            let recent = stamps.iter().filter(|stamp| stamp.began > since);
            let holders = BTreeMap::from_iter(recent.map(|stamp| (stamp.shard, &stamp.by)));
            let shares = replicas
                .iter()
                .map(|name| holders.values().filter(|by| **by == name).count());
            let shares = Vec::from_iter(shares);
            let is_even = shares.iter().sum::<usize>() == 8
                && shares.iter().all(|share| *share >= 8 / replicas.len());
            is_even.then_some(()).ok_or(format!("{holders:?}"))
        })
        .await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_two_processes_work_in_one_shard_and_no_change_is_lost() {
    let plane = shared().await;
    let home = Admin::new(plane, "stamped").await;
    let tenants =
        join_all((0..8).map(async |shard| home.within(&namespace_in("stamped", shard, 8)).await))
            .await;
    for tenant in &tenants {
        tenant
            .put(
                "configmaps",
                "job",
                "metadata: {labels: {example.com/stamp: 'yes'}}",
            )
            .await;
    }
    let history = History::default();
    let _recorder = history.record(&home);
    let kubeconfig = kubeconfig_in(plane, plane.endpoint(), "stamped");
    let start = |name: &str| start_example("shards", &kubeconfig, &[name]);
    let stop = async |process: &mut Process| {
        process.signal("TERM").unwrap();
        assert_eq!(
            eventually("it has exited", async || process.exit_code()).await,
            0
        );
    };
    let want = async |value: String| {
        let patch = json!({"data": {"wanted": value}});
        join_all(
            tenants
                .iter()
                .map(|tenant| tenant.merge("configmaps", "job", &patch)),
        )
        .await;
    };
    let load = async {
        for number in 0_u64.. {
            want(number.to_string()).await;
            sleep(seconds(1) / 8).await;
        }
    };
    let faults = async {
        let [mut a, mut b, mut c] = ["a", "b", "c"].map(start);
        history.comes_to_be_shared(&["a", "b", "c"]).await;
        a.signal("STOP").unwrap();
        history.comes_to_be_shared(&["b", "c"]).await;
        a.signal("CONT").unwrap();
        history.comes_to_be_shared(&["a", "b", "c"]).await;
        b.signal("KILL").unwrap();
        history.comes_to_be_shared(&["a", "c"]).await;

        // A rolling update.
        let d = start("d");
        stop(&mut a).await;
        let e = start("e");
        history.comes_to_be_shared(&["c", "d", "e"]).await;
        c.signal("TERM").unwrap();
        [c, d, e]
    };
    let _running = tokio::select! {
        () = load => unreachable!(),
        running = faults => running,
    };
    // The last change comes while shards are moving.
    want("last".into()).await;
    for tenant in &tenants {
        tenant
            .comes_to_have("configmaps", "job", "/data/done", "last")
            .await;
    }

    let mut stamps = history.0.lock().clone();
    stamps.sort();
    stamps.dedup();
    let handovers = stamps
        .windows(2)
        .filter(|pair| pair[0].shard == pair[1].shard && pair[0].by != pair[1].by);
    assert!(handovers.clone().count() >= 8);
    for pair in handovers {
        assert!(pair[0].sent < pair[1].began, "{pair:#?}");
    }
}
