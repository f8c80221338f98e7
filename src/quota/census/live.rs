//! A census that is read from the server.

use std::{collections::HashMap, sync::Arc, time::Instant};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;

use super::{
    tally::Tally,
    totals::{Census, Count, require_namespaced},
};
use crate::{
    cache::{self, Cache, Query, Scope},
    quota::{
        evaluators::{Charge, Evaluator, EvaluatorId, Registry, cache_mode},
        values::DeviceClasses,
        workers::{SLICE, Workers},
    },
};

impl Census {
    /// Reads from the server what these keys count. It starts no watch.
    pub async fn live(cache: &Cache, registry: &Registry, namespace: &str, keys: &[&str]) -> Self {
        let read = LiveRead::new(cache, registry.clone(), Workers::default(), namespace);
        read.census(keys).await
    }
}

type Reading<'a, T> = Shared<BoxFuture<'a, T>>;

/// One namespace as the server has it, for any number of askers.
///
/// Each evaluator's objects are listed once, when the first asks for them, and so never before this
/// was made. An asker waits only for the lists behind its own keys.
///
/// Nothing else is locked while `counts` is held.
pub(in crate::quota) struct LiveRead<'a> {
    cache: &'a Cache,
    registry: Registry,
    workers: Workers,
    namespace: &'a str,
    counts: Mutex<HashMap<EvaluatorId, Counting<'a>>>,
    device_classes: Reading<'a, Result<Arc<DeviceClasses>, cache::Error>>,
}

struct Counting<'a> {
    count: Reading<'a, Count>,
    _held_for_its_id: Arc<dyn Evaluator>,
}

impl<'a> LiveRead<'a> {
    pub(super) fn new(
        cache: &'a Cache,
        registry: Registry,
        workers: Workers,
        namespace: &'a str,
    ) -> Self {
        Self {
            cache,
            registry,
            workers,
            namespace,
            counts: Mutex::default(),
            device_classes: read_device_classes(cache).boxed().shared(),
        }
    }

    /// What these keys count.
    pub async fn census(&self, keys: &[&str]) -> Census {
        let mut counts = HashMap::new();
        for key in keys {
            for evaluator in self.registry.for_key(key) {
                counts.insert(EvaluatorId::of(&evaluator), self.count(&evaluator).await);
            }
        }

        let builtin = &self.registry.builtin;
        let claims = counts.get(&EvaluatorId::of(&builtin.devices));
        let has_claims = matches!(claims, Some(Ok(claims)) if !claims.is_empty());
        let classes = if has_claims && keys.iter().any(|key| builtin.is_fed_by_claims(key)) {
            self.device_classes.clone().await
        } else {
            Ok(Arc::default())
        };
        Census::take(
            &self.registry,
            keys.iter().copied(),
            |evaluator| counts[&EvaluatorId::of(evaluator)].clone(),
            || classes,
        )
    }

    fn count(&self, evaluator: &Arc<dyn Evaluator>) -> Reading<'a, Count> {
        let start = || Counting {
            count: read_charges(
                self.cache,
                self.workers.clone(),
                evaluator.clone(),
                self.namespace,
            )
            .boxed()
            .shared(),
            _held_for_its_id: evaluator.clone(),
        };
        let mut counts = self.counts.lock();
        let counting = counts
            .entry(EvaluatorId::of(evaluator))
            .or_insert_with(start);
        counting.count.clone()
    }
}

async fn read_charges(
    cache: &Cache,
    workers: Workers,
    evaluator: Arc<dyn Evaluator>,
    namespace: &str,
) -> Count {
    let scope = Scope::namespace(namespace).mode(cache_mode(&*evaluator));
    let view = cache.live_resource(evaluator.resource(), scope);
    let entries = view.read(&Query::namespace(namespace)).await?;
    require_namespaced(&view)?;
    let now = Timestamp::now();
    let mut tally = Tally::default();
    let mut entries = entries.into_iter();
    while entries.len() > 0 {
        let evaluator = evaluator.clone();
        let slice = move || {
            let began = Instant::now();
            for entry in entries.by_ref() {
                tally.put(Charge::new(&*evaluator, entry, now));
                if began.elapsed() > SLICE {
                    break;
                }
            }
            (tally, entries)
        };
        (tally, entries) = workers.run(namespace, slice).await;
    }
    Ok(tally)
}

async fn read_device_classes(cache: &Cache) -> Result<Arc<DeviceClasses>, cache::Error> {
    let view = cache.live_resource(DeviceClasses::resource(), Scope::all());
    DeviceClasses::decode(&view.read(&Query::all()).await?)
}
