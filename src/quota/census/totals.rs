//! What the objects of one namespace use at one moment, and their totals. Nothing here does I/O.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use k8s_openapi::jiff::Timestamp;

use crate::{
    cache::{self, View},
    quota::{
        evaluators::{Charge, Evaluator, EvaluatorId, Registry, share_of_claims},
        values::{
            DeviceClasses, Limits, Quantity, Total, Unknown, is_kubernetes_key, keys::recordable,
        },
    },
};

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
        match self.actual {
            Ok(actual) => self.recorded != Some(recordable(&self.key, actual)),
            Err(_) => false,
        }
    }
}

/// One evaluator's charges in a namespace, or why they are unknown.
pub(super) type Count = Result<Arc<[Charge]>, cache::Error>;

/// What one evaluator adds to one key.
#[derive(Debug, Clone)]
struct Part {
    count: Count,
    /// Whether this is what device claims add to an extended key.
    is_share_of_claims: bool,
}

/// The charges behind some keys in one namespace. Each key stands alone.
///
/// ```no_run
/// use watchkeeper::{cache::Cache, quota::{Census, Limits, Registry}};
///
/// # async fn demo(cache: Cache, quota: Limits) -> Result<(), watchkeeper::BoxError> {
/// let census = Census::live(&cache, &Registry::builtin(34), &quota.namespace, &["cpu"]).await;
/// println!("{} CPUs are in use", census.total(&quota, "cpu")?.quantity());
/// # Ok(()) }
/// ```
#[derive(Debug, Clone, Default)]
pub struct Census(BTreeMap<String, Vec<Part>>);

impl Census {
    /// Asks `count` once for each evaluator of these keys. It asks for the device classes only if
    /// there are claims, so that a namespace without any does not depend on the right to read them.
    pub(in crate::quota) fn take<'a>(
        registry: &Registry,
        keys: impl IntoIterator<Item = &'a str>,
        count: impl FnMut(&Arc<dyn Evaluator>) -> Count,
        device_classes: impl FnOnce() -> Result<Arc<DeviceClasses>, cache::Error>,
    ) -> Self {
        let builtin = &registry.builtin;
        let device_classes = LazyCell::new(device_classes);
        let mut count = once_for_each_evaluator(count);
        let mut count_part =
            |key: &str, evaluator: &Arc<dyn Evaluator>, is_share_of_claims: bool| {
                let charges = count(evaluator)?;
                if !is_share_of_claims || charges.is_empty() {
                    return Ok(charges);
                }
                let pods = count(&builtin.pods)?;
                Ok(share_of_claims(
                    key,
                    &charges,
                    &pods,
                    &device_classes.clone()?,
                ))
            };

        let mut census = Self::default();
        for key in keys {
            let mut parts = Vec::new();
            for evaluator in registry.for_key(key) {
                let is_share_of_claims =
                    Arc::ptr_eq(&evaluator, &builtin.devices) && builtin.is_fed_by_claims(key);
                let count = count_part(key, &evaluator, is_share_of_claims);
                parts.push(Part {
                    count,
                    is_share_of_claims,
                });
            }
            census.0.insert(key.into(), parts);
        }
        census
    }

    /// The objects that may use a key.
    ///
    /// # Errors
    /// Why they are unknown: nothing counts the key, or its resource cannot be read.
    pub fn charges(&self, key: &str) -> Result<impl Iterator<Item = &Charge> + use<'_>, Unknown> {
        Ok(self.counts(key, |_| true)?.into_iter().flatten())
    }

    /// The objects that count towards a key of one quota, and those that might but cannot be
    /// evaluated. It fails as [`charges`](Self::charges) does.
    pub(crate) fn charges_within<'a, 'q>(
        &'a self,
        quota: &'q Limits,
        key: &str,
    ) -> Result<impl Iterator<Item = &'a Charge> + use<'a, 'q>, Unknown> {
        // No scope applies to device claims, so nothing about them matters to a quota with scopes.
        let counts = self.counts(key, |part| {
            !part.is_share_of_claims || quota.scopes.is_empty()
        })?;
        // All shares of a census have the same classes, so this is worked out once.
        let mut looks_at_claims = None;
        Ok(counts.into_iter().flatten().filter(move |charge| {
            let Ok(usage) = &charge.usage else {
                return true;
            };
            match &usage.device_classes {
                Some(classes) => {
                    *looks_at_claims.get_or_insert_with(|| quota.looks_at_claims(classes))
                }
                None => quota.is_in_scope(usage),
            }
        }))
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
        for charge in self.charges_within(quota, key)? {
            match &charge.usage {
                Ok(usage) => total.add(usage, key),
                Err(error) if is_kubernetes_key(key) => {
                    return Err(Unknown::because(format_args!("{}: {error}", charge.object)));
                }
                Err(_) => {}
            }
        }
        Ok(total)
    }

    /// Every key of a quota.
    pub fn balances(&self, quota: &Limits) -> Vec<Balance> {
        let balance = |(key, hard): (&String, &Quantity)| Balance {
            key: key.clone(),
            hard: *hard,
            recorded: quota.recorded.get(key).copied(),
            actual: self
                .total(quota, key)
                .map(|total| total.quantity().like(*hard)),
        };
        quota.hard.iter().map(balance).collect()
    }

    /// The next time at which a usage changes by itself.
    pub(in crate::quota) fn changes_at(&self) -> Option<Timestamp> {
        let parts = self.0.values().flatten();
        parts
            .filter_map(|part| part.count.as_deref().ok())
            .flatten()
            .filter_map(|charge| charge.usage.as_ref().ok()?.changes_at)
            .min()
    }

    /// The charges of those parts of a key that matter, if they are all known.
    fn counts(
        &self,
        key: &str,
        matters: impl Fn(&Part) -> bool,
    ) -> Result<Vec<&[Charge]>, Unknown> {
        let parts = self.0.get(key).map(Vec::as_slice).unwrap_or_default();
        if parts.is_empty() {
            return Err(Unknown::because("nothing counts this key"));
        }
        let parts = parts.iter().filter(|part| matters(part));
        let is_any_readable = parts.clone().any(|part| part.count.is_ok());
        let mut counts = Vec::new();
        for part in parts {
            match &part.count {
                Ok(charges) => counts.push(&**charges),
                // A resource that is not installed has no objects, and must not stop a key that
                // others feed too.
                Err(cache::Error::NotServed { .. }) if is_any_readable => {}
                Err(error) => return Err(Unknown::because(error)),
            }
        }
        Ok(counts)
    }
}

/// Remembers the answers of `count`, so that all keys of an evaluator see the same objects.
fn once_for_each_evaluator(
    mut count: impl FnMut(&Arc<dyn Evaluator>) -> Count,
) -> impl FnMut(&Arc<dyn Evaluator>) -> Count {
    let mut answers = HashMap::new();
    move |evaluator| {
        let (answer, _held_for_its_id) = answers
            .entry(EvaluatorId::of(evaluator))
            .or_insert_with(|| (count(evaluator), evaluator.clone()));
        answer.clone()
    }
}

/// A quota counts only what is in its namespace.
pub(super) fn require_namespaced(view: &View) -> Result<(), cache::Error> {
    match view.served() {
        Some(served) if !served.namespaced => Err(cache::Error::NotServed {
            resource: view.resource().clone(),
            cause: format!("{} is not namespaced", view.resource()),
        }),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::{
        core::v1::Pod,
        resource::v1::{DeviceClass, ResourceClaim},
    };

    use super::*;
    use crate::quota::tests::{charge, entry, limits};

    const GPU: &str = "requests.x.io/gpu";
    const SCOPED: &str = "spec: {hard: {requests.x.io/gpu: '9'}, scopes: [NotTerminating]}";
    const UNSCOPED: &str = "spec: {hard: {requests.x.io/gpu: '9'}}";

    fn forbidden() -> cache::Error {
        cache::Error::Forbidden {
            resource: DeviceClasses::resource(),
            cause: "no".into(),
        }
    }

    /// The classes `old` and `new`, which both stand behind [`GPU`].
    fn classes() -> Result<Arc<DeviceClasses>, cache::Error> {
        DeviceClasses::decode(&["old", "new"].map(|name| {
            entry::<DeviceClass>(&format!(
                "{{metadata: {{name: {name}, namespace: ''}}, spec: {{extendedResourceName: x.io/gpu}}}}"
            ))
        }))
    }

    /// One claim, for these numbers of devices by class.
    fn claim(devices: &[(&str, u32)]) -> Count {
        let request = |(class, count): &(&str, u32)| {
            format!(
                "{{exactly: {{deviceClassName: {class}, allocationMode: ExactCount, count: {count}}}}}"
            )
        };
        let requests: Vec<_> = devices.iter().map(request).collect();
        let yaml = format!("spec: {{devices: {{requests: [{}]}}}}", requests.join(", "));
        let evaluator = Registry::builtin(36).builtin.devices;
        Ok([charge::<ResourceClaim>(&*evaluator, &yaml)].into())
    }

    /// A key of a namespace with these claims, and one pod that requests two GPUs.
    fn census(
        key: &str,
        claims: Count,
        classes: Result<Arc<DeviceClasses>, cache::Error>,
    ) -> Census {
        let registry = Registry::builtin(36);
        let pod = "spec: {containers: [{resources: {requests: {x.io/gpu: 2}}}]}";
        let count = |evaluator: &Arc<dyn Evaluator>| match evaluator.resource().as_str() {
            "pods" => Ok([charge::<Pod>(&**evaluator, pod)].into()),
            _ => claims.clone(),
        };
        Census::take(&registry, [key], count, || classes)
    }

    fn total(census: &Census, quota: &str, key: &str) -> Option<Quantity> {
        Some(census.total(&limits(quota), key).ok()?.quantity())
    }

    #[track_caller]
    fn assert_known_only_with_scopes(census: &Census) {
        assert_eq!(total(census, SCOPED, GPU), Some(2.into()));
        assert_eq!(total(census, UNSCOPED, GPU), None);
    }

    #[test]
    fn claims_count_only_in_a_quota_without_scopes() {
        let census = census(GPU, claim(&[("new", 3)]), classes());
        assert_eq!(total(&census, UNSCOPED, GPU), Some(5.into()));
        assert_eq!(total(&census, SCOPED, GPU), Some(2.into()));
    }

    #[test]
    fn a_quota_with_scopes_does_not_depend_on_reading_claims() {
        assert_known_only_with_scopes(&census(GPU, Err(forbidden()), classes()));
    }

    #[test]
    fn a_quota_with_scopes_does_not_depend_on_reading_device_classes() {
        assert_known_only_with_scopes(&census(GPU, claim(&[("new", 3)]), Err(forbidden())));
    }

    #[test]
    fn a_quota_with_scopes_is_known_beside_a_claim_on_two_classes_of_one_name() {
        assert_known_only_with_scopes(&census(GPU, claim(&[("old", 1), ("new", 2)]), classes()));
    }

    #[test]
    fn each_quota_decides_for_itself_whether_claims_count() {
        let key = "requests.deviceclass.resource.kubernetes.io/gone";
        let census = census(key, claim(&[("gone", 3)]), classes());
        for (other_key, expected) in [("cpu", 0), (GPU, 3)] {
            let quota = format!("spec: {{hard: {{{key}: '9', {other_key}: '9'}}}}");
            assert_eq!(total(&census, &quota, key), Some(expected.into()));

            let share = census.charges(key).unwrap().last().unwrap();
            assert_eq!(
                limits(&quota).covers(share.usage.as_ref().unwrap()),
                expected > 0
            );
        }
    }

    #[test]
    fn a_namespace_without_claims_does_not_depend_on_reading_device_classes() {
        let census = census(GPU, Ok([].into()), Err(forbidden()));
        assert_eq!(total(&census, UNSCOPED, GPU), Some(2.into()));
    }

    #[test]
    fn a_resource_that_is_not_served_stops_only_a_key_that_nothing_else_feeds() {
        let absent = || {
            Err(cache::Error::NotServed {
                resource: DeviceClasses::resource(),
                cause: "no".into(),
            })
        };
        assert_eq!(
            total(&census(GPU, absent(), classes()), UNSCOPED, GPU),
            Some(2.into())
        );
        let key = "new.deviceclass.resource.k8s.io/devices";
        assert_eq!(
            total(&census(key, absent(), classes()), UNSCOPED, key),
            None
        );
    }
}
