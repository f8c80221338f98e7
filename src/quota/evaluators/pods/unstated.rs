//! The values that a quota makes every container state, and which containers do not.

use std::collections::BTreeMap;

use super::fields::{Pod, Resources};
use crate::cache::{self, Entry};

/// By quota key, the names of containers.
pub(in crate::quota::evaluators) type Unstated = BTreeMap<String, Vec<String>>;

/// Kubernetes asks this of no other resource.
const REQUIRED: [&str; 2] = ["cpu", "memory"];

pub(in crate::quota::evaluators) fn unstated(pod: &Entry) -> Result<Unstated, cache::Error> {
    let spec = pod.decode::<Pod>()?.spec;
    let mut unstated = Unstated::new();
    if !spec.resources.requests.is_empty() || !spec.resources.limits.is_empty() {
        return Ok(unstated);
    }
    for container in spec.containers.into_iter().chain(spec.init_containers) {
        let Resources { requests, limits } = container.resources.unwrap_or_default();
        for name in REQUIRED {
            let mut keys = Vec::new();
            if !requests.contains_key(name) {
                keys.extend([name.to_owned(), format!("requests.{name}")]);
            }
            if !limits.contains_key(name) {
                keys.push(format!("limits.{name}"));
            }
            for key in keys {
                unstated
                    .entry(key)
                    .or_default()
                    .push(container.name.clone());
            }
        }
    }
    for containers in unstated.values_mut() {
        containers.sort();
    }
    Ok(unstated)
}
