//! A census that is read from the server.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::jiff::Timestamp;

use super::totals::{Census, Count, require_namespaced};
use crate::{
    cache::{self, Cache, Query, Scope},
    quota::{
        evaluators::{Charge, Evaluator, EvaluatorId, Registry, cache_mode},
        values::DeviceClasses,
    },
};

impl Census {
    /// Reads from the server what these keys count. It starts no watch.
    pub async fn live(cache: &Cache, registry: &Registry, namespace: &str, keys: &[&str]) -> Self {
        // They are held to the end, which keeps their IDs valid.
        let evaluators: Vec<_> = keys.iter().flat_map(|key| registry.for_key(key)).collect();
        let mut counts = HashMap::new();
        for evaluator in &evaluators {
            let id = EvaluatorId::of(evaluator);
            if let std::collections::hash_map::Entry::Vacant(slot) = counts.entry(id) {
                slot.insert(read_charges(cache, &**evaluator, namespace).await);
            }
        }

        let builtin = &registry.builtin;
        let claims = counts.get(&EvaluatorId::of(&builtin.devices));
        let has_claims = matches!(claims, Some(Ok(claims)) if !claims.is_empty());
        let classes = if has_claims && keys.iter().any(|key| builtin.is_fed_by_claims(key)) {
            read_device_classes(cache).await
        } else {
            Ok(Arc::default())
        };
        Self::take(
            registry,
            keys.iter().copied(),
            |evaluator| counts[&EvaluatorId::of(evaluator)].clone(),
            || classes,
        )
    }
}

async fn read_charges(cache: &Cache, evaluator: &dyn Evaluator, namespace: &str) -> Count {
    let scope = Scope::namespace(namespace).mode(cache_mode(evaluator));
    let view = cache.live_resource(evaluator.resource(), scope);
    let entries = view.read(&Query::namespace(namespace)).await?;
    require_namespaced(&view)?;
    let now = Timestamp::now();
    Ok(entries
        .into_iter()
        .map(|entry| Charge::new(evaluator, entry, now))
        .collect())
}

async fn read_device_classes(cache: &Cache) -> Result<Arc<DeviceClasses>, cache::Error> {
    let view = cache.live_resource(DeviceClasses::resource(), Scope::all());
    DeviceClasses::decode(&view.read(&Query::all()).await?)
}
