//! What a runtime shows to scrapers and probes.

use std::{
    collections::BTreeMap,
    io,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use prometheus::{Encoder, Registry, TextEncoder};
use tokio_util::sync::CancellationToken;

use crate::controller::{Exposition, Leadership, metrics::controller::Report};
use crate::{
    cache::Stats,
    cluster::{Cluster, Clusters},
    connection::Health,
};

type Collect = dyn Fn(&mut Exposition<'_>) + Send + Sync;

/// What the server sees of the runtime.
pub(crate) struct Shared {
    pub leadership: Leadership,
    pub lease: Option<String>,
    pub registry: Registry,
    pub cluster: Cluster,
    /// By the controller that runs across them.
    pub maps: Mutex<BTreeMap<String, Clusters>>,
    pub reports: Mutex<Vec<Weak<Report>>>,
    pub collectors: Mutex<Vec<Arc<Collect>>>,
    pub health: Checks,
    pub readiness: Checks,
    pub resign: CancellationToken,
}

type Check = dyn Fn() -> Result<(), String> + Send + Sync;

#[derive(Default)]
pub(crate) struct Checks(pub Mutex<BTreeMap<String, Arc<Check>>>);

impl Checks {
    pub fn failures(&self) -> Vec<String> {
        let checks = self.0.lock().clone();
        checks
            .iter()
            .filter_map(|(name, check)| check().err().map(|cause| format!("{name}: {cause}")))
            .collect()
    }
}

impl Shared {
    pub fn scrape(&self, mut sink: &mut dyn io::Write) {
        self.reports.lock().retain(|report| {
            report
                .upgrade()
                .inspect(|report| report.refresh())
                .is_some()
        });
        let mut text = Vec::new();
        let _ = TextEncoder::new().encode(&self.registry.gather(), &mut text);
        let _ = sink.write_all(&text);

        let mut out = Exposition::new(&mut sink);
        if let Some(lease) = &self.lease {
            out.gauge(
                "leader_election_master_status",
                "Whether this replica is the leader.",
            );
            out.sample(&[("name", lease)], u8::from(self.leadership.is_leader()));
        }
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            out.gauge("watchkeeper_tasks", "Asynchronous tasks that are alive.");
            out.sample(&[], runtime.metrics().num_alive_tasks());
        }
        let others: Vec<_> = self
            .maps
            .lock()
            .values()
            .flat_map(Clusters::all)
            .map(|(_, cluster)| cluster)
            .collect();
        let by_name: BTreeMap<_, _> = others
            .iter()
            .chain([&self.cluster])
            .map(|cluster| (cluster.name(), cluster))
            .collect();
        write_clusters(
            &by_name.into_values().cloned().collect::<Vec<_>>(),
            &mut out,
        );
        let collectors = self.collectors.lock().clone();
        collectors.iter().for_each(|collect| collect(&mut out));
    }
}

fn write_clusters(clusters: &[Cluster], out: &mut Exposition<'_>) {
    out.gauge(
        "watchkeeper_cluster_up",
        "Whether the cluster's API server answers.",
    );
    for cluster in clusters {
        out.sample(
            &[("cluster", cluster.name())],
            u8::from(cluster.connection().health() == Health::Up),
        );
    }

    let stats: Vec<_> = clusters
        .iter()
        .map(|cluster| (cluster.name(), cluster.cache().stats()))
        .collect();
    let mut family = |name: &str, help, value: fn(&Stats) -> u64| {
        let name = format!("watchkeeper_cache_{name}");
        if name.ends_with("_total") {
            out.counter(&name, help)
        } else {
            out.gauge(&name, help)
        }
        for (cluster, (resource, stats)) in stats
            .iter()
            .flat_map(|(name, all)| all.iter().map(move |one| (name, one)))
        {
            out.sample(
                &[("cluster", cluster), ("resource", resource.as_str())],
                value(stats),
            );
        }
    };
    family("objects", "Objects in the cache.", |stats| {
        stats.objects as u64
    });
    family(
        "bytes",
        "Packed size of the objects in the cache.",
        |stats| stats.bytes as u64,
    );
    family(
        "synced",
        "Whether every view of the resource can be read.",
        |stats| stats.synced.into(),
    );
    family(
        "watches",
        "Watches that are open or being retried.",
        |stats| stats.watches as u64,
    );
    family("relists_total", "Lists after the first.", |stats| {
        stats.relists
    });
    family("errors_total", "Lists and watches that failed.", |stats| {
        stats.errors
    });

    let mut requests = BTreeMap::<_, u64>::new();
    for (labels, count) in clusters
        .iter()
        .flat_map(|cluster| cluster.connection().transport().requests())
    {
        *requests.entry(labels).or_default() += count;
    }
    out.counter("rest_client_requests_total", "Requests to API servers.");
    for ([code, method, host], count) in &requests {
        out.sample(&[("code", code), ("method", method), ("host", host)], count);
    }
}
