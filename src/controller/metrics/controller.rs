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
    Gauge, Histogram, HistogramOpts, IntCounter, IntGauge, Opts, Registry, core::Collector,
};
use tokio::time::Instant;

use crate::controller::reconcile::queue::Outcome;

const RECONCILE_BUCKETS: &[f64] = &[
    0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0,
];
const QUEUE_BUCKETS: &[f64] = &[1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0, 100.0, 1000.0];

/// The metrics of one controller, over all of its clusters. They leave the registry with it.
pub(crate) struct Report {
    pub success: IntCounter,
    pub requeue_after: IntCounter,
    pub terminal_errors: IntCounter,
    pub panics: IntCounter,
    pub timeouts: IntCounter,
    failed: IntCounter,
    errors: IntCounter,
    time: Histogram,
    max_workers: IntGauge,
    active_workers: IntGauge,
    depth: IntGauge,
    adds: IntCounter,
    retries: IntCounter,
    queue_time: Histogram,
    work_time: Histogram,
    unfinished: Gauge,
    longest: Gauge,
    serial: AtomicU64,
    /// When each reconcile under way began.
    began: Mutex<HashMap<u64, Instant>>,
    /// What each of the controller's loops waits for.
    waiting: Mutex<BTreeMap<u64, String>>,
    _registration: Registration,
}

struct Registration {
    registry: Registry,
    collectors: Mutex<Vec<Box<dyn Collector>>>,
}

impl Registration {
    fn add<C: Collector + Clone + 'static>(
        &self,
        collector: prometheus::Result<C>,
    ) -> prometheus::Result<C> {
        let collector = collector?;
        self.registry.register(Box::new(collector.clone()))?;
        self.collectors.lock().push(Box::new(collector.clone()));
        Ok(collector)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        for collector in self.collectors.get_mut().drain(..) {
            let _ = self.registry.unregister(collector);
        }
    }
}

impl Report {
    pub fn register(registry: &Registry, controller: &str) -> prometheus::Result<Self> {
        let all = Registration {
            registry: registry.clone(),
            collectors: Mutex::default(),
        };
        let opts =
            |name: &str, help: &str| Opts::new(name, help).const_label("controller", controller);
        let own = |name, help| opts(&format!("controller_runtime_{name}"), help);
        let queue =
            |name, help| opts(&format!("workqueue_{name}"), help).const_label("name", controller);
        let counter = |opts| all.add(IntCounter::with_opts(opts));
        let gauge = |opts| all.add(IntGauge::with_opts(opts));
        let histogram = |opts, buckets: &[f64]| {
            all.add(Histogram::with_opts(
                HistogramOpts::from(opts).buckets(buckets.into()),
            ))
        };
        let result = |result| {
            counter(own("reconcile_total", "Reconciles, by result.").const_label("result", result))
        };
        // No action here is a rate-limited requeue, but dashboards expect the series.
        result("requeue")?;
        Ok(Self {
            success: result("success")?,
            requeue_after: result("requeue_after")?,
            failed: result("error")?,
            errors: counter(own("reconcile_errors_total", "Reconciles that failed."))?,
            terminal_errors: counter(own(
                "terminal_reconcile_errors_total",
                "Failures that are not retried.",
            ))?,
            panics: counter(own("reconcile_panics_total", "Reconciles that panicked."))?,
            timeouts: counter(own(
                "reconcile_timeouts_total",
                "Reconciles that timed out.",
            ))?,
            time: histogram(
                own("reconcile_time_seconds", "How long reconciles take."),
                RECONCILE_BUCKETS,
            )?,
            max_workers: gauge(own(
                "max_concurrent_reconciles",
                "Reconciles that may run at once.",
            ))?,
            active_workers: gauge(own("active_workers", "Reconciles under way."))?,
            depth: gauge(queue("depth", "Keys waiting in the queue."))?,
            adds: counter(queue("adds_total", "Keys added to the queue."))?,
            retries: counter(queue("retries_total", "Retries after a failure."))?,
            queue_time: histogram(
                queue("queue_duration_seconds", "How long keys wait."),
                QUEUE_BUCKETS,
            )?,
            work_time: histogram(
                queue("work_duration_seconds", "How long keys are worked on."),
                QUEUE_BUCKETS,
            )?,
            unfinished: all.add(Gauge::with_opts(queue(
                "unfinished_work_seconds",
                "Total age of reconciles under way.",
            )))?,
            longest: all.add(Gauge::with_opts(queue(
                "longest_running_processor_seconds",
                "Age of the oldest reconcile.",
            )))?,
            serial: AtomicU64::new(0),
            began: Mutex::default(),
            waiting: Mutex::default(),
            _registration: all,
        })
    }

    pub fn fail(&self, kind: Option<&IntCounter>, cause: &str) -> Outcome {
        tracing::warn!(cause, "the reconcile failed");
        [&self.failed, &self.errors]
            .into_iter()
            .chain(kind)
            .for_each(IntCounter::inc);
        Outcome::Failed
    }

    /// Brings the gauges that grow with time up to date.
    pub fn refresh(&self) {
        let ages: Vec<f64> = self
            .began
            .lock()
            .values()
            .map(|began| began.elapsed().as_secs_f64())
            .collect();
        self.active_workers.set(ages.len() as i64);
        self.unfinished
            .set(ages.iter().fold(0.0, |sum, age| sum + age));
        self.longest.set(ages.into_iter().fold(0.0, f64::max));
    }

    pub fn waiting_for(&self) -> Option<String> {
        self.waiting.lock().values().next().cloned()
    }
}

/// One loop's share of its controller's metrics.
pub(crate) struct Gauges {
    report: Arc<Report>,
    id: u64,
    concurrency: i64,
    depth: i64,
    adds: u64,
}

impl Gauges {
    pub fn new(report: Arc<Report>, concurrency: usize) -> Self {
        let concurrency = concurrency.min(i32::MAX as usize) as i64;
        report.max_workers.add(concurrency);
        Self {
            id: report.serial.fetch_add(1, Ordering::Relaxed),
            report,
            concurrency,
            depth: 0,
            adds: 0,
        }
    }

    pub fn set_queue(&mut self, depth: usize, adds: u64) {
        self.report
            .depth
            .add(depth as i64 - std::mem::replace(&mut self.depth, depth as i64));
        self.report
            .adds
            .inc_by(adds - std::mem::replace(&mut self.adds, adds));
    }

    pub fn set_waiting(&self, cause: Option<String>) {
        let mut waiting = self.report.waiting.lock();
        waiting.remove(&self.id);
        waiting.extend(cause.map(|cause| (self.id, cause)));
    }

    pub fn count_retry(&self, is_retry: bool) {
        self.report.retries.inc_by(is_retry.into());
    }

    pub fn start(&self, waited: Duration) -> Timer {
        let id = self.report.serial.fetch_add(1, Ordering::Relaxed);
        self.report.queue_time.observe(waited.as_secs_f64());
        self.report.began.lock().insert(id, Instant::now());
        Timer {
            report: self.report.clone(),
            id,
        }
    }
}

impl Drop for Gauges {
    fn drop(&mut self) {
        self.report.max_workers.sub(self.concurrency);
        self.set_queue(0, self.adds);
        self.set_waiting(None);
    }
}

/// One reconcile under way.
pub(crate) struct Timer {
    report: Arc<Report>,
    id: u64,
}

impl Timer {
    pub fn report(&self) -> &Report {
        &self.report
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        let seconds = self
            .report
            .began
            .lock()
            .remove(&self.id)
            .map_or(0.0, |began| began.elapsed().as_secs_f64());
        self.report.time.observe(seconds);
        self.report.work_time.observe(seconds);
    }
}
