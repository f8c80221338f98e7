//! The named checks behind `/healthz` and `/readyz`.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;

/// Its error is the text that the probe answers with.
type Check = dyn Fn() -> Result<(), String> + Send + Sync;

/// The checks of one probe. Clones share them. The lock is never held while a check runs.
#[derive(Clone, Default)]
pub(in crate::controller::runtime) struct Probe(Arc<Mutex<BTreeMap<String, Arc<Check>>>>);

impl Probe {
    /// Adds a check, or replaces the one of that name.
    pub fn set(&self, name: &str, check: impl Fn() -> Result<(), String> + Send + Sync + 'static) {
        self.0.lock().insert(name.into(), Arc::new(check));
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }

    pub fn keep_only(&self, name: &str) {
        self.0.lock().retain(|other, _| other == name);
    }

    /// One line for each check that fails.
    pub fn failures(&self) -> Vec<String> {
        let checks = self.0.lock().clone();
        let mut failures = Vec::new();
        for (name, check) in checks {
            if let Err(cause) = check() {
                failures.push(format!("{name}: {cause}"));
            }
        }
        failures
    }
}
