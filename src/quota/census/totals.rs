//! What the objects of one namespace use, at one moment.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, HashMap, hash_map},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use k8s_openapi::jiff::Timestamp;

use crate::cache::{self, Cache, Entry, Mode, Query, Scope, View};
use crate::quota::{
    Evaluator, Limits, Quantity, Registry, Total, Usage,
    evaluators::extended::{DeviceClasses, share_of_claims},
    is_kubernetes_key,
};

/// Why a usage cannot be told.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unknown(Arc<String>);

impl Unknown {
    pub(in crate::quota) fn because(cause: impl ToString) -> Self {
        Self(cause.to_string().into())
    }
}

/// One object, and what one evaluator makes of it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Charge {
    /// The object.
    pub object: Entry,
    /// What it uses, or why that cannot be told.
    pub usage: Result<Arc<Usage>, Unknown>,
}

impl Charge {
    pub(in crate::quota) fn new(evaluator: &dyn Evaluator, object: Entry, now: Timestamp) -> Self {
        let usage = catch_unwind(AssertUnwindSafe(|| evaluator.usage(&object, now)))
            .unwrap_or_else(|_| Err("its evaluator panicked".into()));
        Self {
            usage: usage.map(Arc::new).map_err(Unknown::because),
            object,
        }
    }
}

/// One key of one quota.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Balance {
    /// The key.
    pub key: String,
    /// Its limit in `spec.hard`.
    pub hard: Quantity,
    /// Its value in `status.used`.
    pub recorded: Option<Quantity>,
    /// What the objects add up to, or why that is unknown.
    pub actual: Result<Quantity, Unknown>,
}

impl Balance {
    /// Whether the actual usage is known and something else is recorded.
    pub fn drifts(&self) -> bool {
        self.actual
            .as_ref()
            .is_ok_and(|actual| self.recorded != Some(actual.recordable(&self.key)))
    }
}

impl Quantity {
    /// For keys that are not Kubernetes' own a status takes only whole numbers, and its test for
    /// that overflows past about 8Pi.
    pub(in crate::quota) fn recordable(self, key: &str) -> Self {
        if is_kubernetes_key(key) {
            self
        } else {
            self.ceil().min(Self::from(i64::MAX / 1000))
        }
    }
}

/// One evaluator's charges in a namespace, or why they are unknown.
pub(in crate::quota) type Count = Result<Arc<[Charge]>, cache::Error>;

/// The charges behind some keys in one namespace. Each key stands alone.
#[derive(Debug, Clone, Default)]
pub struct Census(BTreeMap<String, Vec<Count>>);

/// Tells one evaluator from another.
pub(in crate::quota) fn identity(evaluator: &Arc<dyn Evaluator>) -> usize {
    Arc::as_ptr(evaluator).cast::<()>().addr()
}

impl Census {
    /// Reads from the server what these keys count. It starts no watch.
    pub async fn live(cache: &Cache, registry: &Registry, namespace: &str, keys: &[&str]) -> Self {
        let evaluators: Vec<_> = keys.iter().flat_map(|key| registry.for_key(key)).collect();
        let mut counts = HashMap::<usize, Count>::new();
        for evaluator in &evaluators {
            if let hash_map::Entry::Vacant(slot) = counts.entry(identity(evaluator)) {
                let mode = if evaluator.needs_body() {
                    Mode::Full
                } else {
                    Mode::Metadata
                };
                let view = cache
                    .live_resource(evaluator.resource(), Scope::namespace(namespace).mode(mode));
                let (entries, now) = (
                    view.read(&Query::namespace(namespace)).await,
                    Timestamp::now(),
                );
                let charges = |entries: Vec<Entry>| {
                    entries
                        .into_iter()
                        .map(|entry| Charge::new(&**evaluator, entry, now))
                        .collect()
                };
                let count = entries.and_then(|entries| countable(&view).map(|()| charges(entries)));
                slot.insert(count);
            }
        }
        let mut classes = Ok(Arc::default());
        let claims = counts
            .get(&identity(&registry.builtin.devices))
            .and_then(|count| count.as_ref().ok());
        if claims.is_some_and(|claims| !claims.is_empty())
            && keys
                .iter()
                .any(|key| registry.builtin.is_fed_by_claims(key))
        {
            let entries = cache
                .live_resource(DeviceClasses::resource(), Scope::all())
                .read(&Query::all())
                .await;
            classes = entries.and_then(|entries| DeviceClasses::decode(&entries));
        }
        Self::take(
            registry,
            keys.iter().copied(),
            |evaluator| counts[&identity(evaluator)].clone(),
            || classes,
        )
    }

    /// Asks `count` once for each evaluator of these keys. It asks for the device classes only if
    /// there are claims, so that a namespace without any does not depend on the right to read them.
    pub(in crate::quota) fn take<'a>(
        registry: &Registry,
        keys: impl IntoIterator<Item = &'a str>,
        mut count: impl FnMut(&Arc<dyn Evaluator>) -> Count,
        device_classes: impl FnOnce() -> Result<Arc<DeviceClasses>, cache::Error>,
    ) -> Self {
        let builtin = &registry.builtin;
        let device_classes = LazyCell::new(device_classes);
        // Each evaluator is held here, or a later one could get its address.
        let mut known = HashMap::new();
        let mut count_once = |evaluator: &Arc<dyn Evaluator>| {
            known
                .entry(identity(evaluator))
                .or_insert_with(|| (count(evaluator), evaluator.clone()))
                .0
                .clone()
        };
        let mut census = Self::default();
        for key in keys {
            let mut counts = Vec::new();
            for evaluator in registry.for_key(key) {
                let is_share = identity(&evaluator) == identity(&builtin.devices)
                    && builtin.is_fed_by_claims(key);
                counts.push(match count_once(&evaluator) {
                    Ok(claims) if is_share && !claims.is_empty() => count_once(&builtin.pods)
                        .and_then(|pods| {
                            Ok(share_of_claims(
                                key,
                                &claims,
                                &pods,
                                &device_classes.clone()?,
                            ))
                        }),
                    count => count,
                });
            }
            census.0.insert(key.into(), counts);
        }
        census
    }

    /// The objects that may use a key.
    ///
    /// # Errors
    /// Why they are unknown: nothing counts the key, or its resource cannot be read.
    pub fn charges(&self, key: &str) -> Result<impl Iterator<Item = &Charge> + use<'_>, Unknown> {
        let counts = self.0.get(key).filter(|counts| !counts.is_empty());
        let counts = counts.ok_or_else(|| Unknown::because("nothing counts this key"))?;
        // A resource that is not installed has no objects, and must not stop a key that others feed too.
        let is_absent = |count: &&Count| {
            matches!(count, Err(cache::Error::NotServed { .. })) && counts.iter().any(Result::is_ok)
        };
        let counts = counts.iter().filter(|count| !is_absent(count));
        let counts: Vec<_> = counts
            .map(|count| count.as_ref().map_err(Unknown::because))
            .collect::<Result<_, _>>()?;
        Ok(counts.into_iter().flat_map(|charges| charges.iter()))
    }

    /// What the objects within a quota's scopes use of a key.
    ///
    /// # Errors
    /// As for [`charges`](Self::charges). An object that cannot be evaluated makes a key of
    /// Kubernetes' own unknown too. For any other key it is left out, so that it stops no other.
    pub fn total(&self, quota: &Limits, key: &str) -> Result<Total<'_>, Unknown> {
        if let Some(scope) = quota.unknown_scope()
            && is_kubernetes_key(key)
        {
            return Err(Unknown::because(format_args!(
                "the scope {scope} is not known to this release"
            )));
        }
        let mut total = Total::default();
        for charge in self.charges(key)? {
            match &charge.usage {
                Ok(usage) if quota.covers(usage) => total.add(usage, key),
                Err(error) if is_kubernetes_key(key) => {
                    return Err(Unknown::because(format_args!("{}: {error}", charge.object)));
                }
                _ => {}
            }
        }
        Ok(total)
    }

    /// Every key of a quota.
    pub fn balances(&self, quota: &Limits) -> Vec<Balance> {
        let balance = |(key, hard): (&String, &Quantity)| {
            let actual = self
                .total(quota, key)
                .map(|total| total.quantity().like(*hard));
            Balance {
                key: key.clone(),
                hard: *hard,
                recorded: quota.recorded.get(key).copied(),
                actual,
            }
        };
        quota.hard.iter().map(balance).collect()
    }

    /// The next time at which a usage changes by itself.
    pub(in crate::quota) fn changes_at(&self) -> Option<Timestamp> {
        let charges = self
            .0
            .values()
            .flatten()
            .flatten()
            .flat_map(|charges| charges.iter());
        charges
            .filter_map(|charge| charge.usage.as_ref().ok()?.changes_at)
            .min()
    }
}

pub(in crate::quota) fn countable(view: &View) -> Result<(), cache::Error> {
    let is_cluster_scoped = view.served().is_some_and(|served| !served.namespaced);
    if is_cluster_scoped {
        Err(cache::Error::NotServed {
            resource: view.resource().clone(),
            cause: format!("{} is not namespaced", view.resource()),
        })
    } else {
        Ok(())
    }
}
