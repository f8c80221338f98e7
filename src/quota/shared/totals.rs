//! What the namespaces of a SharedQuota use. Nothing here does I/O.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;

use crate::quota::{
    census::Census,
    evaluators::Registry,
    values::{Limits, Quantity, Unknown},
};

pub(crate) struct SharedCensus {
    pub namespaces: BTreeMap<String, Census>,
    /// All of them together. A key is unknown here if it is in any of them.
    pub whole: Census,
}

impl SharedCensus {
    pub fn new(registry: &Registry, keys: &[&str], namespaces: BTreeMap<String, Census>) -> Self {
        Self {
            whole: Census::joined(registry, keys, &namespaces),
            namespaces,
        }
    }

    /// The total of a key, in the notation of its limit.
    pub fn used(&self, limits: &Limits, key: &str) -> Result<Quantity, Unknown> {
        self.whole.amount(limits, key)
    }

    /// The next time at which a total changes by itself.
    pub fn changes_at(&self, limits: &Limits) -> Option<Timestamp> {
        self.whole.changes_at(limits)
    }
}
