//! The series of webhooks, under controller-runtime's names.

use prometheus::{
    HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGaugeVec, Opts, Registry,
    core::Collector,
};

const LATENCY_BUCKETS: [f64; 12] = [
    0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.5, 1.0, 5.0, 10.0,
];

/// Clones share them.
#[derive(Clone)]
pub(crate) struct Metrics {
    pub(super) requests: IntCounterVec,
    pub(super) in_flight: IntGaugeVec,
    pub(super) latency: HistogramVec,
    pub(super) admission_panics: IntCounter,
    pub(super) conversion_panics: IntCounter,
}

impl Metrics {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let requests = Opts::new(
            "controller_runtime_webhook_requests_total",
            "Calls of a webhook, by the HTTP status of the reply.",
        );
        let in_flight = Opts::new(
            "controller_runtime_webhook_requests_in_flight",
            "Calls of a webhook that are being answered.",
        );
        let latency = HistogramOpts::new(
            "controller_runtime_webhook_latency_seconds",
            "How long a webhook takes to answer.",
        );
        let latency = latency.buckets(LATENCY_BUCKETS.into());
        let admission_panics = IntCounter::new(
            "controller_runtime_webhook_panics_total",
            "Panics of validators and mutators.",
        )?;
        let conversion_panics = IntCounter::new(
            "controller_runtime_conversion_webhook_panics_total",
            "Panics of conversions.",
        )?;
        Ok(Self {
            requests: added(
                registry,
                IntCounterVec::new(requests, &["webhook", "code"])?,
            )?,
            in_flight: added(registry, IntGaugeVec::new(in_flight, &["webhook"])?)?,
            latency: added(registry, HistogramVec::new(latency, &["webhook"])?)?,
            admission_panics: added(registry, admission_panics)?,
            conversion_panics: added(registry, conversion_panics)?,
        })
    }
}

fn added<C: Collector + Clone + 'static>(registry: &Registry, one: C) -> prometheus::Result<C> {
    registry.register(Box::new(one.clone()))?;
    Ok(one)
}
