//! Metrics that leave their registry when their owner is dropped.

use prometheus::{Histogram, HistogramOpts, IntCounter, IntGauge, Opts, Registry, core::Collector};

/// Registers collectors, and unregisters all of them when it is dropped.
pub(super) struct Registration {
    registry: Registry,
    collectors: Vec<Box<dyn Collector>>,
}

impl Registration {
    pub fn new(registry: &Registry) -> Self {
        Self {
            registry: registry.clone(),
            collectors: Vec::new(),
        }
    }

    pub fn add<C: Collector + Clone + 'static>(&mut self, collector: C) -> prometheus::Result<C> {
        self.registry.register(Box::new(collector.clone()))?;
        self.collectors.push(Box::new(collector.clone()));
        Ok(collector)
    }

    pub fn counter(&mut self, opts: Opts) -> prometheus::Result<IntCounter> {
        self.add(IntCounter::with_opts(opts)?)
    }

    pub fn gauge(&mut self, opts: Opts) -> prometheus::Result<IntGauge> {
        self.add(IntGauge::with_opts(opts)?)
    }

    pub fn histogram(&mut self, opts: Opts, buckets: &[f64]) -> prometheus::Result<Histogram> {
        let opts = HistogramOpts::from(opts).buckets(buckets.into());
        self.add(Histogram::with_opts(opts)?)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        for collector in self.collectors.drain(..) {
            // This fails only if the author has unregistered it already.
            let _ = self.registry.unregister(collector);
        }
    }
}
