//! What this replica has decided, and how long that took.

use std::{collections::HashSet, time::Duration};

use parking_lot::Mutex;
use prometheus::{Histogram, HistogramOpts, IntCounterVec, Opts, Registry};

use crate::quota::enforce::{Decision, Ground};

const DECISIONS: [&str; 4] = ["allowed", "warned", "denied", "error"];
const BUCKETS: [f64; 13] = [
    0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 8.0,
];

/// Where a write went. The default stands for every place that has no series of its own.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Place {
    pub namespace: String,
    pub resource: String,
}

/// There are four series for each of `places`, and no others. That lock is held while they change.
pub(super) struct Metrics {
    decisions: IntCounterVec,
    duration: Histogram,
    places: Mutex<HashSet<Place>>,
}

impl Metrics {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let decisions = Opts::new(
            "watchkeeper_admission_decisions_total",
            "Writes that the webhook has answered",
        );
        let duration = HistogramOpts::new(
            "watchkeeper_admission_duration_seconds",
            "Time from the arrival of a write at the webhook to its decision",
        );
        let metrics = Self {
            decisions: IntCounterVec::new(decisions, &["decision", "namespace", "resource"])?,
            duration: Histogram::with_opts(duration.buckets(BUCKETS.into()))?,
            places: Mutex::default(),
        };
        metrics.add(&mut metrics.places.lock(), &Place::default());
        registry.register(Box::new(metrics.decisions.clone()))?;
        registry.register(Box::new(metrics.duration.clone()))?;
        Ok(metrics)
    }

    pub fn record(&self, place: &Place, decision: &Decision, took: Duration) {
        self.duration.observe(took.as_secs_f64());
        let mut places = self.places.lock();
        self.add(&mut places, place);
        let labels = place.labels(label(decision));
        self.decisions.with_label_values(&labels).inc();
    }

    /// For a write that is left to the failure policy before it has been read.
    pub fn record_unanswered(&self, took: Duration) {
        let unchecked = Decision {
            ground: Some(Ground::Unchecked),
            ..Decision::default()
        };
        self.record(&Place::default(), &unchecked, took);
    }

    /// Drops the series of the other places, but for the default. `keep` runs with no lock held.
    pub fn retain(&self, keep: impl Fn(&Place) -> bool) {
        let mut gone = self.places.lock().clone();
        gone.retain(|place| *place != Place::default() && !keep(place));
        let mut places = self.places.lock();
        for place in &gone {
            places.remove(place);
            for decision in DECISIONS {
                // This fails only for a series that is gone already.
                let _ = self.decisions.remove_label_values(&place.labels(decision));
            }
        }
    }

    /// All four series begin together, so that `increase()` sees a first denial.
    fn add(&self, places: &mut HashSet<Place>, place: &Place) {
        if places.contains(place) {
            return;
        }
        places.insert(place.clone());
        for decision in DECISIONS {
            self.decisions.with_label_values(&place.labels(decision));
        }
    }
}

impl Place {
    fn labels<'a>(&'a self, decision: &'a str) -> [&'a str; 3] {
        [decision, &self.namespace, &self.resource]
    }
}

fn label(decision: &Decision) -> &'static str {
    if decision.ground == Some(Ground::Unchecked) {
        "error"
    } else if decision.refusal.is_some() {
        "denied"
    } else if decision.warnings.is_empty() {
        "allowed"
    } else {
        "warned"
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::crds::Enforcement::{Deny, Warn};

    #[test]
    fn a_failed_check_is_an_error_whether_or_not_it_refuses() {
        let exceeded = || Ground::Exceeded { quota: "q".into() };
        for (enforcement, ground, expected) in [
            (Warn, exceeded(), "warned"),
            (Deny, exceeded(), "denied"),
            (Warn, Ground::Unchecked, "error"),
            (Deny, Ground::Unchecked, "error"),
        ] {
            let mut decision = Decision::default();
            decision.add_objection(enforcement, ground, "no".into());
            assert_eq!(label(&decision), expected);
        }
    }
}
