//! A runtime's registry together with its computed series, and the two ways to read them.
//!
//! The computed series are a collector in the registry, so `Registry::gather` returns them. A
//! scrape makes that collector yield nothing, and streams them after the rest instead. Some of an
//! author's series are for scrapes alone.

use std::{
    cell::Cell,
    collections::{BTreeMap, HashMap},
    io,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use prometheus::{
    Encoder, Registry, TextEncoder,
    core::{Collector, Desc},
    proto::MetricFamily,
};
use tokio::runtime::Handle;

use super::{clusters, exposition::Exposition};
use crate::{
    cluster::{Cluster, Clusters},
    controller::leader::gate::Duties,
};

const TASKS: &str = "watchkeeper_tasks";
const TASKS_HELP: &str = "Asynchronous tasks that are alive.";

type WriteSeries = dyn Fn(&mut Exposition<'_>) + Send + Sync;

/// Who reads the series that an author exposes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::controller) enum Readers {
    /// The author's code then runs with no lock held, on a thread that may block.
    Scrapes,
    ScrapesAndRegistry,
}

#[derive(Clone)]
struct Exposed {
    readers: Readers,
    write: Arc<WriteSeries>,
}

/// Every metric of one runtime.
///
/// Lock order: the registry's own lock, which a `gather` holds throughout, and then one of the
/// two here. Each of those is held only to change or copy its list, and never while series are written.
pub(in crate::controller) struct Metrics {
    registry: Registry,
    cluster: Cluster,
    /// The name of the Lease, if there is an election.
    lease: Option<String>,
    duties: Duties,
    /// Kept because a `gather` may come from any thread.
    tokio: Option<Handle>,
    /// By the controller that runs across them.
    cluster_maps: Mutex<BTreeMap<String, Clusters>>,
    exposed: Mutex<Vec<Exposed>>,
}

impl Metrics {
    pub fn new(cluster: Cluster, lease: Option<String>, duties: Duties) -> Arc<Self> {
        let metrics = Arc::new(Self {
            registry: Registry::new(),
            cluster,
            lease,
            duties,
            tokio: Handle::try_current().ok(),
            cluster_maps: Mutex::default(),
            exposed: Mutex::default(),
        });
        let collectors: [Box<dyn Collector>; _] = [
            Box::new(ComputedSeries::of(&metrics)),
            #[cfg(target_os = "linux")]
            Box::new(prometheus::process_collector::ProcessCollector::for_self()),
        ];
        for collector in collectors {
            let registered = metrics.registry.register(collector);
            registered.expect("no name is taken in a new registry");
        }
        metrics
    }

    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    /// Reports on the clusters of a map for as long as `controller` runs across them.
    pub fn add_clusters(&self, controller: &str, clusters: Clusters) {
        self.cluster_maps.lock().insert(controller.into(), clusters);
    }

    pub fn remove_clusters(&self, controller: &str) {
        self.cluster_maps.lock().remove(controller);
    }

    pub fn expose(
        &self,
        readers: Readers,
        write: impl Fn(&mut Exposition<'_>) + Send + Sync + 'static,
    ) {
        let write = Arc::new(write);
        self.exposed.lock().push(Exposed { readers, write });
    }

    pub fn clear_exposed(&self) {
        self.exposed.lock().clear();
    }

    /// Writes every series as text, with only the kept ones in memory at once. It may block.
    pub fn scrape(&self, sink: &mut dyn io::Write) {
        let _computing = Computing::begin();
        // The encoder makes many small writes, each of which would be a piece of the response.
        let mut kept = Vec::new();
        if let Err(error) = TextEncoder::new().encode(&self.registry.gather(), &mut kept) {
            tracing::warn!(%error, "cannot encode all of the registry's metrics");
        }
        // This fails when the scraper has gone.
        if sink.write_all(&kept).is_ok() {
            let mut out = Exposition::new(sink);
            self.write_computed(&mut out);
            self.write_exposed(Readers::Scrapes, &mut out);
        }
    }

    fn write_computed(&self, out: &mut Exposition<'_>) {
        if let Some(lease) = &self.lease {
            out.gauge(
                "leader_election_master_status",
                "Whether this replica is the leader.",
            );
            out.sample(
                &[("name", lease)],
                u8::from(self.duties.leadership.is_leader()),
            );
            if let Some(holdings) = &self.duties.holdings {
                out.gauge("watchkeeper_shards_held", "Shards that this replica holds.");
                out.sample(&[("name", lease)], holdings.terms().len());
                out.gauge(
                    "watchkeeper_shards_configured",
                    "Shards that this replica takes there to be.",
                );
                out.sample(&[("name", lease)], holdings.count());
            }
        }
        if let Some(tokio) = &self.tokio {
            out.gauge(TASKS, TASKS_HELP);
            out.sample(&[], tokio.metrics().num_alive_tasks());
        }
        clusters::write(&self.clusters(), out);
        self.write_exposed(Readers::ScrapesAndRegistry, out);
    }

    fn write_exposed(&self, readers: Readers, out: &mut Exposition<'_>) {
        let all = self.exposed.lock().clone();
        for exposed in all {
            if exposed.readers == readers {
                (exposed.write)(out);
            }
        }
    }

    /// One cluster of each name, in order. The runtime's own wins over one in a map.
    fn clusters(&self) -> Vec<Cluster> {
        let maps = self.cluster_maps.lock().clone();
        let mut by_name = BTreeMap::new();
        for (_, cluster) in maps.values().flat_map(Clusters::all) {
            by_name.insert(cluster.name().to_owned(), cluster);
        }
        by_name.insert(self.cluster.name().to_owned(), self.cluster.clone());
        by_name.into_values().collect()
    }
}

thread_local! {
    static IS_COMPUTING: Cell<bool> = const { Cell::new(false) };
}

/// While one of these lives, its thread sees to the computed series, and a `gather` there leaves
/// them out. `gather` takes no argument that could say so, but it calls each collector on the
/// caller's thread.
struct Computing;

impl Computing {
    /// `None` if this thread is at it already.
    fn begin() -> Option<Self> {
        let was_computing = IS_COMPUTING.replace(true);
        if was_computing { None } else { Some(Self) }
    }
}

impl Drop for Computing {
    fn drop(&mut self) {
        IS_COMPUTING.set(false);
    }
}

/// The computed series, as the registry sees them.
struct ComputedSeries {
    /// Weak, as the metrics hold the registry.
    metrics: Weak<Metrics>,
    /// A registry knows a collector by its descriptors. Most families are not known in advance,
    /// so one stands for all.
    descriptor: Desc,
}

impl ComputedSeries {
    fn of(metrics: &Arc<Metrics>) -> Self {
        let descriptor = Desc::new(TASKS.into(), TASKS_HELP.into(), Vec::new(), HashMap::new());
        Self {
            metrics: Arc::downgrade(metrics),
            descriptor: descriptor.expect("the name and the help are valid"),
        }
    }
}

impl Collector for ComputedSeries {
    fn desc(&self) -> Vec<&Desc> {
        vec![&self.descriptor]
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let mut families = Vec::new();
        if let Some(_computing) = Computing::begin()
            && let Some(metrics) = self.metrics.upgrade()
        {
            metrics.write_computed(&mut Exposition::gathering(&mut families));
        }
        families
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use k8s_openapi::api::core::v1::Pod;

    use super::*;
    use crate::testing::Memory;

    fn metrics_of(memory: &Memory) -> Arc<Metrics> {
        let lease = Some("lease".into());
        let metrics = Metrics::new(
            memory.cluster().clone(),
            lease,
            Duties::unsharded(crate::controller::Leadership::always()),
        );
        metrics.expose(Readers::ScrapesAndRegistry, |out| {
            out.gauge("watchkeeper_exposed", "The author's.");
            out.sample(&[("a", "b")], 7);
        });
        metrics
    }

    fn gathered(metrics: &Metrics) -> String {
        let families = metrics.registry().gather();
        TextEncoder.encode_to_string(&families).unwrap()
    }

    fn scraped(metrics: &Metrics) -> String {
        let mut text = Vec::new();
        metrics.scrape(&mut text);
        String::from_utf8(text).unwrap()
    }

    /// Each series without its value, in order.
    fn series(text: &str) -> Vec<&str> {
        let samples = text.lines().filter(|line| !line.starts_with('#'));
        let mut all: Vec<_> = samples
            .map(|line| line.rsplit_once(' ').unwrap().0)
            .collect();
        all.sort_unstable();
        all
    }

    #[tokio::test]
    async fn the_registry_has_the_computed_series() {
        let memory = Memory::new();
        let _pods = memory.view::<Pod>(&[]);
        let text = gathered(&metrics_of(&memory));
        for line in [
            r#"leader_election_master_status{name="lease"} 1"#,
            "# TYPE watchkeeper_cluster_up gauge",
            r#"watchkeeper_cache_synced{cluster="",resource="pods"} 1"#,
            r#"watchkeeper_exposed{a="b"} 7"#,
            "# TYPE watchkeeper_cache_relists_total counter",
        ] {
            assert!(text.lines().any(|found| found == line), "{line} in {text}");
        }
    }

    #[tokio::test]
    async fn a_scrape_has_each_series_of_the_registry_once() {
        let memory = Memory::new();
        let _pods = memory.view::<Pod>(&[]);
        let metrics = metrics_of(&memory);
        let scraped = scraped(&metrics);
        assert_eq!(series(&scraped), series(&gathered(&metrics)));
        assert_eq!(scraped.matches("watchkeeper_exposed{").count(), 1);
    }

    #[tokio::test]
    async fn a_gather_does_not_run_code_that_is_for_scrapes() {
        let metrics = metrics_of(&Memory::new());
        metrics.expose(Readers::Scrapes, |out| {
            out.gauge("scraped", "It may block, or use the registry.");
            out.sample(&[], 1);
        });
        assert!(series(&scraped(&metrics)).contains(&"scraped"));
        assert!(!series(&gathered(&metrics)).contains(&"scraped"));
    }

    #[tokio::test]
    async fn a_gather_on_another_thread_is_whole_during_a_scrape() {
        let metrics = metrics_of(&Memory::new());
        let _computing = Computing::begin();
        let text = std::thread::spawn(move || gathered(&metrics))
            .join()
            .unwrap();
        assert!(text.contains("watchkeeper_exposed{"), "{text}");
        assert!(text.contains(TASKS), "{text}");
    }

    #[tokio::test]
    async fn a_scrape_sends_series_while_it_computes_them() {
        const SERIES: usize = 50_000;

        /// Checks at each write that little has been computed since the one before.
        struct Scraper {
            unsent: Arc<AtomicUsize>,
            received: usize,
        }

        impl io::Write for Scraper {
            fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
                assert!(self.unsent.swap(0, Relaxed) < SERIES / 10);
                self.received += memchr::memmem::find_iter(bytes, b"many{").count();
                Ok(bytes.len())
            }

            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }
        }

        let metrics = metrics_of(&Memory::new());
        let unsent = Arc::new(AtomicUsize::new(0));
        let mut scraper = Scraper {
            unsent: unsent.clone(),
            received: 0,
        };
        metrics.expose(Readers::Scrapes, move |out| {
            out.gauge("many", "One series an object.");
            for number in 0..SERIES {
                unsent.fetch_add(1, Relaxed);
                out.sample(&[("name", &number.to_string())], 1);
            }
        });
        metrics.scrape(&mut scraper);
        assert_eq!(scraper.received, SERIES);
    }

    #[tokio::test]
    async fn a_registry_does_not_keep_its_runtimes_series_alive() {
        let registry = metrics_of(&Memory::new()).registry().clone();
        let text = TextEncoder.encode_to_string(&registry.gather()).unwrap();
        assert!(!text.contains("watchkeeper_"), "{text}");
    }
}
