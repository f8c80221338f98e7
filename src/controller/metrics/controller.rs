//! Reconcile and queue metrics, under controller-runtime's names.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use prometheus::{
    Gauge, Histogram, IntCounter, IntGauge, Opts, Registry,
    core::{Collector, Desc},
    proto::MetricFamily,
};
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::registration::Registration;

const RECONCILE_BUCKETS: &[f64] = &[
    0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0,
];
const QUEUE_BUCKETS: &[f64] = &[1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0, 100.0, 1000.0];

/// How a reconcile ended, as the counters tell it.
#[derive(Debug, Clone, Copy)]
pub(in crate::controller) enum ReconcileResult {
    Success,
    RequeueAfter,
    Error,
    TerminalError,
    Panic,
    Timeout,
}

/// The metrics of one controller, over all of its clusters.
///
/// Each worker and each reconcile holds them, and they stay in the registry until the last of
/// those is gone. Until then no other controller can take the name.
pub(in crate::controller) struct ControllerMetrics {
    reconciles: ReconcileSeries,
    queue: QueueSeries,
    under_way: UnderWay,
    /// Tells workers apart, and reconciles.
    next_id: AtomicU64,
    /// What each worker waits for. No other lock is taken under it.
    waiting_for: Mutex<BTreeMap<u64, String>>,
    // Dropped in this order, so that the name is free when `released` says so.
    _registration: Registration,
    _release: DropGuard,
    released: CancellationToken,
}

impl ControllerMetrics {
    /// Fails if a controller of this name has its metrics in the registry.
    pub fn register(registry: &Registry, controller: &str) -> prometheus::Result<Self> {
        let names = Names { controller };
        let mut registration = Registration::new(registry);
        let released = CancellationToken::new();
        Ok(Self {
            reconciles: ReconcileSeries::register(&names, &mut registration)?,
            queue: QueueSeries::register(&names, &mut registration)?,
            under_way: registration.add(UnderWay::new(&names)?)?,
            next_id: AtomicU64::new(0),
            waiting_for: Mutex::default(),
            _registration: registration,
            _release: released.clone().drop_guard(),
            released,
        })
    }

    /// What the oldest of the workers that wait for a view says about it.
    pub fn waiting_for(&self) -> Option<String> {
        let by_worker = self.waiting_for.lock();
        by_worker.values().next().cloned()
    }

    /// Lets go of the metrics, and resolves once every worker and reconcile has.
    pub async fn released(self: Arc<Self>) {
        let released = self.released.clone();
        drop(self);
        released.cancelled().await;
    }

    fn new_id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }
}

/// Gives a controller's series their prefixes and labels.
struct Names<'a> {
    controller: &'a str,
}

impl Names<'_> {
    fn reconcile(&self, name: &str, help: &str) -> Opts {
        Opts::new(format!("controller_runtime_{name}"), help)
            .const_label("controller", self.controller)
    }

    /// For a series that controller-runtime does not have.
    fn own(&self, name: &str, help: &str) -> Opts {
        Opts::new(format!("watchkeeper_reconcile_{name}"), help)
            .const_label("controller", self.controller)
    }

    fn result(&self, result: &str) -> Opts {
        self.reconcile("reconcile_total", "Reconciles, by result.")
            .const_label("result", result)
    }

    fn queue(&self, name: &str, help: &str) -> Opts {
        Opts::new(format!("workqueue_{name}"), help)
            .const_label("controller", self.controller)
            .const_label("name", self.controller)
    }
}

struct ReconcileSeries {
    result_success: IntCounter,
    result_requeue_after: IntCounter,
    result_error: IntCounter,
    errors: IntCounter,
    terminal_errors: IntCounter,
    panics: IntCounter,
    timeouts: IntCounter,
    loops: IntCounter,
    hangs: IntCounter,
    time: Histogram,
    max_concurrent: IntGauge,
}

impl ReconcileSeries {
    fn register(names: &Names<'_>, registration: &mut Registration) -> prometheus::Result<Self> {
        // No action here is a rate-limited requeue, but dashboards expect the series.
        registration.counter(names.result("requeue"))?;
        let time = names.reconcile("reconcile_time_seconds", "How long reconciles take.");
        let max_concurrent = names.reconcile(
            "max_concurrent_reconciles",
            "Reconciles that may run at once.",
        );
        let mut counter = |name, help| registration.counter(names.reconcile(name, help));
        Ok(Self {
            errors: counter("reconcile_errors_total", "Reconciles that failed.")?,
            terminal_errors: counter(
                "terminal_reconcile_errors_total",
                "Failures that are not retried.",
            )?,
            panics: counter("reconcile_panics_total", "Reconciles that panicked.")?,
            timeouts: counter("reconcile_timeouts_total", "Reconciles that timed out.")?,
            loops: registration
                .counter(names.own("loops_total", "Keys that kept waking themselves."))?,
            hangs: registration
                .counter(names.own("hangs_total", "Reconciles that took too long."))?,
            result_success: registration.counter(names.result("success"))?,
            result_requeue_after: registration.counter(names.result("requeue_after"))?,
            result_error: registration.counter(names.result("error"))?,
            time: registration.histogram(time, RECONCILE_BUCKETS)?,
            max_concurrent: registration.gauge(max_concurrent)?,
        })
    }

    fn count(&self, result: ReconcileResult) {
        let counters: &[&IntCounter] = match result {
            ReconcileResult::Success => &[&self.result_success],
            ReconcileResult::RequeueAfter => &[&self.result_requeue_after],
            ReconcileResult::Error => &[&self.result_error, &self.errors],
            ReconcileResult::TerminalError => {
                &[&self.result_error, &self.errors, &self.terminal_errors]
            }
            ReconcileResult::Panic => &[&self.result_error, &self.errors, &self.panics],
            ReconcileResult::Timeout => &[&self.result_error, &self.errors, &self.timeouts],
        };
        for counter in counters {
            counter.inc();
        }
    }
}

struct QueueSeries {
    depth: IntGauge,
    adds: IntCounter,
    retries: IntCounter,
    wait_time: Histogram,
    work_time: Histogram,
}

impl QueueSeries {
    fn register(names: &Names<'_>, registration: &mut Registration) -> prometheus::Result<Self> {
        let depth = names.queue("depth", "Keys waiting in the queue.");
        let adds = names.queue("adds_total", "Keys added to the queue.");
        let retries = names.queue("retries_total", "Retries after a failure.");
        let wait_time = names.queue("queue_duration_seconds", "How long keys wait.");
        let work_time = names.queue("work_duration_seconds", "How long keys are worked on.");
        Ok(Self {
            depth: registration.gauge(depth)?,
            adds: registration.counter(adds)?,
            retries: registration.counter(retries)?,
            wait_time: registration.histogram(wait_time, QUEUE_BUCKETS)?,
            work_time: registration.histogram(work_time, QUEUE_BUCKETS)?,
        })
    }
}

/// The reconciles under way. Their ages are worked out when they are collected, so nothing ticks.
#[derive(Clone)]
struct UnderWay {
    /// When each began. Taken under the registry's lock; no other lock is taken under it.
    began: Arc<Mutex<HashMap<u64, Instant>>>,
    count: Gauge,
    total_age: Gauge,
    oldest_age: Gauge,
}

impl UnderWay {
    fn new(names: &Names<'_>) -> prometheus::Result<Self> {
        Ok(Self {
            began: Arc::default(),
            count: Gauge::with_opts(names.reconcile("active_workers", "Reconciles under way."))?,
            total_age: Gauge::with_opts(names.queue(
                "unfinished_work_seconds",
                "Total age of reconciles under way.",
            ))?,
            oldest_age: Gauge::with_opts(names.queue(
                "longest_running_processor_seconds",
                "Age of the oldest reconcile.",
            ))?,
        })
    }

    fn gauges(&self) -> [&Gauge; 3] {
        [&self.count, &self.total_age, &self.oldest_age]
    }

    fn ages(&self) -> Vec<Duration> {
        let began = self.began.lock();
        began.values().map(Instant::elapsed).collect()
    }
}

impl Collector for UnderWay {
    fn desc(&self) -> Vec<&Desc> {
        self.gauges().into_iter().flat_map(Gauge::desc).collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let ages = self.ages();
        let total: Duration = ages.iter().sum();
        let oldest = ages.iter().max().unwrap_or(&Duration::ZERO);
        self.count.set(ages.len() as f64);
        self.total_age.set(total.as_secs_f64());
        self.oldest_age.set(oldest.as_secs_f64());
        self.gauges().into_iter().flat_map(Gauge::collect).collect()
    }
}

/// One worker's share of its controller's metrics. Dropping it takes that share out of the gauges.
pub(in crate::controller) struct WorkerMetrics {
    controller: Arc<ControllerMetrics>,
    id: u64,
    // What it has added to the controller's series.
    concurrency: i64,
    depth: i64,
    adds: u64,
}

impl WorkerMetrics {
    pub fn new(controller: Arc<ControllerMetrics>, concurrency: usize) -> Self {
        // Capped, so that the sum over clusters cannot overflow.
        let concurrency = i32::try_from(concurrency).unwrap_or(i32::MAX).into();
        controller.reconciles.max_concurrent.add(concurrency);
        Self {
            id: controller.new_id(),
            controller,
            concurrency,
            depth: 0,
            adds: 0,
        }
    }

    /// Takes the present figures of this worker's queue.
    pub fn set_queue(&mut self, depth: usize, adds: u64) {
        let depth = depth as i64;
        self.controller.queue.depth.add(depth - self.depth);
        self.controller.queue.adds.inc_by(adds - self.adds);
        self.depth = depth;
        self.adds = adds;
    }

    pub fn set_waiting_for(&self, cause: Option<String>) {
        let mut by_worker = self.controller.waiting_for.lock();
        match cause {
            Some(cause) => by_worker.insert(self.id, cause),
            None => by_worker.remove(&self.id),
        };
    }

    pub fn count_loop(&self) {
        self.controller.reconciles.loops.inc();
    }

    pub fn count_hang(&self) {
        self.controller.reconciles.hangs.inc();
    }

    pub fn count_retry(&self) {
        self.controller.queue.retries.inc();
    }

    /// Notes the start of a reconcile whose key has been in the queue for `waited`.
    pub fn start_reconcile(&self, waited: Duration) -> ActiveReconcile {
        let controller = self.controller.clone();
        let id = controller.new_id();
        let began = Instant::now();
        controller.queue.wait_time.observe(waited.as_secs_f64());
        controller.under_way.began.lock().insert(id, began);
        ActiveReconcile {
            controller,
            id,
            began,
        }
    }
}

impl Drop for WorkerMetrics {
    fn drop(&mut self) {
        let controller = &self.controller;
        controller.reconciles.max_concurrent.sub(self.concurrency);
        controller.queue.depth.sub(self.depth);
        self.set_waiting_for(None);
    }
}

/// One reconcile under way. Dropping it records the time, so a cancelled one counts too.
pub(in crate::controller) struct ActiveReconcile {
    controller: Arc<ControllerMetrics>,
    id: u64,
    began: Instant,
}

impl ActiveReconcile {
    pub fn count(&self, result: ReconcileResult) {
        self.controller.reconciles.count(result);
    }
}

impl Drop for ActiveReconcile {
    fn drop(&mut self) {
        self.controller.under_way.began.lock().remove(&self.id);
        let seconds = self.began.elapsed().as_secs_f64();
        self.controller.reconciles.time.observe(seconds);
        self.controller.queue.work_time.observe(seconds);
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::FutureExt;
    use prometheus::TextEncoder;

    use super::*;

    fn register(registry: &Registry) -> Arc<ControllerMetrics> {
        Arc::new(ControllerMetrics::register(registry, "c").unwrap())
    }

    fn value(registry: &Registry, family: &str) -> f64 {
        let text = TextEncoder.encode_to_string(&registry.gather()).unwrap();
        let line = text.lines().find(|line| line.starts_with(family)).unwrap();
        line.rsplit(' ').next().unwrap().parse().unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn the_registry_has_the_present_ages_of_reconciles() {
        let registry = Registry::new();
        let worker = WorkerMetrics::new(register(&registry), 4);
        let _older = worker.start_reconcile(Duration::ZERO);
        tokio::time::advance(Duration::from_secs(2)).await;
        let _newer = worker.start_reconcile(Duration::ZERO);
        tokio::time::advance(Duration::from_secs(3)).await;
        assert_eq!(value(&registry, "controller_runtime_active_workers"), 2.0);
        assert_eq!(value(&registry, "workqueue_unfinished_work_seconds"), 8.0);
        assert_eq!(value(&registry, "workqueue_longest_running"), 5.0);
    }

    #[test]
    fn a_worker_that_ends_takes_only_its_own_keys_out_of_the_depth() {
        let registry = Registry::new();
        let controller = register(&registry);
        let mut staying = WorkerMetrics::new(controller.clone(), 4);
        let mut ending = WorkerMetrics::new(controller, 4);
        staying.set_queue(2, 2);
        ending.set_queue(5, 5);
        assert_eq!(value(&registry, "workqueue_depth"), 7.0);
        drop(ending);
        assert_eq!(value(&registry, "workqueue_depth"), 2.0);
    }

    #[tokio::test]
    async fn the_name_is_released_with_the_last_reconcile() {
        let registry = Registry::new();
        let controller = register(&registry);
        let reconcile = WorkerMetrics::new(controller.clone(), 4).start_reconcile(Duration::ZERO);
        let mut released = pin!(controller.released());
        assert_eq!(released.as_mut().now_or_never(), None);
        assert!(ControllerMetrics::register(&registry, "c").is_err());
        drop(reconcile);
        assert_eq!(released.now_or_never(), Some(()));
        assert!(ControllerMetrics::register(&registry, "c").is_ok());
    }
}
