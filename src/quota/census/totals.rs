//! What the objects of one namespace use at one moment, and their totals. Nothing here does I/O.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use k8s_openapi::jiff::Timestamp;

use super::tally::Tally;
use crate::{
    cache::{self, View},
    quota::{
        evaluators::{Charge, Evaluator, EvaluatorId, Registry, share_of_claims},
        values::{
            ClaimLink, DeviceClasses, ExactSum, Limits, Quantity, Total, Unknown,
            is_kubernetes_key, keys::recordable,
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
pub(super) type Count = Result<Tally, cache::Error>;

/// What one evaluator adds to one key.
#[derive(Debug, Clone)]
struct Part {
    count: Count,
    /// Whether this is what device claims add to an extended key.
    is_share_of_claims: bool,
    /// Its namespace, in a census of several.
    namespace: Option<Arc<str>>,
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
                let tally = count(evaluator)?;
                if !is_share_of_claims || tally.is_empty() {
                    return Ok(tally);
                }
                let pods = count(&builtin.pods)?;
                Ok(shares(key, &tally, &pods, &device_classes.clone()?))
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
                    namespace: None,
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
        let tallies = self.tallies(key, |_| true)?;
        Ok(tallies.into_iter().flat_map(Tally::charges))
    }

    /// The objects that count towards a key of one quota, and those that might but cannot be
    /// evaluated. It fails as [`charges`](Self::charges) does.
    pub(crate) fn charges_within<'a, 'q>(
        &'a self,
        quota: &'q Limits,
        key: &str,
    ) -> Result<impl Iterator<Item = &'a Charge> + use<'a, 'q>, Unknown> {
        let tallies = self.tallies_for(quota, key)?;
        // All shares of a census have the same classes, so this is worked out once.
        let mut looks_at_claims = None;
        let charges = tallies.into_iter().flat_map(Tally::charges);
        Ok(charges.filter(move |charge| {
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
    /// Likewise a total beyond the largest [`Quantity`] is unknown for a key of Kubernetes' own, and
    /// saturates for any other.
    pub fn total(&self, quota: &Limits, key: &str) -> Result<Total<'_>, Unknown> {
        let mut total = self.sum(quota, key)?;
        // A sum has the notation of its first part that is not zero.
        total.write_like(|| {
            self.charges_within(quota, key)
                .ok()?
                .filter_map(|charge| Some(charge.usage.as_ref().ok()?.amount(key)))
                .find(|amount| *amount != Quantity::ZERO)
        });
        Ok(total)
    }

    /// Like [`total`](Self::total), in no particular notation. It looks at no object.
    pub(in crate::quota) fn sum(&self, quota: &Limits, key: &str) -> Result<Total<'_>, Unknown> {
        if let Some(scope) = quota.unknown_scope()
            && is_kubernetes_key(key)
        {
            return Err(Unknown::because(format_args!(
                "the scope {scope} is not known to this release"
            )));
        }
        let mut amount = ExactSum::default();
        let mut distinct = Vec::new();
        for tally in self.tallies_for(quota, key)? {
            if let Some(charge) = tally.any_late()
                && let Err(error) = &charge.usage
            {
                return Err(Unknown::because(format_args!("{}: {error}", charge.object)));
            }
            if let Some(charge) = tally.unreadable().next()
                && let Err(error) = &charge.usage
                && is_kubernetes_key(key)
            {
                return Err(Unknown::because(format_args!("{}: {error}", charge.object)));
            }
            for sums in tally.sums_within(quota) {
                amount.merge(sums.amount(key));
                distinct.extend(sums.holders(key));
            }
        }
        let amount = amount.quantity();
        if amount.is_saturated() && is_kubernetes_key(key) {
            return Err(Unknown::because("it adds up to more than 1e29"));
        }
        Ok(Total::of(amount, distinct))
    }

    /// Every key of a quota.
    pub fn balances(&self, quota: &Limits) -> Vec<Balance> {
        let balance = |(key, hard): (&String, &Quantity)| Balance {
            key: key.clone(),
            hard: *hard,
            recorded: quota.recorded.get(key).copied(),
            actual: self
                .sum(quota, key)
                .map(|total| total.quantity().like(*hard)),
        };
        quota.hard.iter().map(balance).collect()
    }

    /// The next time at which a usage behind a quota's keys changes by itself.
    pub(in crate::quota) fn changes_at(&self, quota: &Limits) -> Option<Timestamp> {
        let parts = quota.hard.keys().filter_map(|key| self.0.get(key));
        parts
            .flatten()
            .filter_map(|part| part.count.as_ref().ok()?.changes_at())
            .min()
    }

    fn tallies_for(&self, quota: &Limits, key: &str) -> Result<Vec<&Tally>, Unknown> {
        // No scope applies to device claims, so nothing about them matters to a ResourceQuota with scopes.
        self.tallies(key, |part| {
            !part.is_share_of_claims || quota.scopes.is_empty() || quota.spares_other_kinds
        })
    }

    /// Those parts of a key that matter, if they are all known.
    fn tallies(&self, key: &str, matters: impl Fn(&Part) -> bool) -> Result<Vec<&Tally>, Unknown> {
        let parts = self.0.get(key).map(Vec::as_slice).unwrap_or_default();
        if parts.is_empty() {
            return Err(Unknown::because("nothing counts this key"));
        }
        let parts = parts.iter().filter(|part| matters(part));
        let is_any_readable = parts.clone().any(|part| part.count.is_ok());
        let mut tallies = Vec::new();
        for part in parts {
            match &part.count {
                Ok(tally) => tallies.push(tally),
                // A resource that is not installed has no objects, and must not stop a key that
                // others feed too.
                Err(cache::Error::NotServed { .. }) if is_any_readable => {}
                Err(error) => return Err(part.unknown(error)),
            }
        }
        Ok(tallies)
    }
}

#[cfg(feature = "operator")]
impl Census {
    /// One over all of these namespaces. With none, a key that anything counts is at zero.
    pub(in crate::quota) fn joined(
        registry: &Registry,
        keys: &[&str],
        namespaces: &BTreeMap<String, Self>,
    ) -> Self {
        if namespaces.is_empty() {
            let nothing = |_: &Arc<dyn Evaluator>| Ok(Tally::default());
            return Self::take(registry, keys.iter().copied(), nothing, || {
                Ok(Arc::default())
            });
        }
        let mut joined = Self(
            keys.iter()
                .map(|key| (key.to_string(), Vec::new()))
                .collect(),
        );
        for (namespace, census) in namespaces {
            let namespace = Arc::<str>::from(&**namespace);
            for (key, parts) in &mut joined.0 {
                for part in census.0.get(key).into_iter().flatten() {
                    parts.push(Part {
                        namespace: Some(namespace.clone()),
                        ..part.clone()
                    });
                }
            }
        }
        joined
    }

    /// Takes the keys of another in place of its own.
    pub(in crate::quota) fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub(in crate::quota) fn set_unknown(&mut self, key: &str, cause: cache::Error) {
        let part = Part {
            count: Err(cause),
            is_share_of_claims: false,
            namespace: None,
        };
        self.0.insert(key.into(), vec![part]);
    }

    /// The total of one of a quota's keys, in the notation of its limit.
    pub(crate) fn amount(&self, quota: &Limits, key: &str) -> Result<Quantity, Unknown> {
        let total = self.sum(quota, key)?.quantity();
        Ok(quota.hard.get(key).map_or(total, |hard| total.like(*hard)))
    }
}

impl Part {
    fn unknown(&self, error: &cache::Error) -> Unknown {
        match (&self.namespace, error) {
            (None, _) => Unknown::because(error),
            (Some(namespace), cache::Error::NotFollowed { resource, .. }) => {
                Unknown::because(format_args!(
                    "no FollowSet with quota covers {resource} in the namespace {namespace}"
                ))
            }
            (Some(namespace), _) => {
                Unknown::because(format_args!("in the namespace {namespace}, {error}"))
            }
        }
    }
}

/// What claims add to an extended key. A share depends on other objects, so these are worked out
/// anew for each census, from the claims and just the pods that they name.
fn shares(key: &str, claims: &Tally, pods: &Tally, classes: &Arc<DeviceClasses>) -> Tally {
    let named_pod = |claim: &Charge| match claim.usage.as_ref().ok()?.claim_link.as_deref()? {
        ClaimLink::MadeFor { pod, .. } => pods.get(pod).cloned(),
        ClaimLink::Names { .. } => None,
    };
    let pods: Vec<Charge> = claims.charges().filter_map(named_pod).collect();
    let claims: Vec<Charge> = claims.charges().cloned().collect();
    let shares = share_of_claims(key, &claims, &pods, classes);
    shares.iter().cloned().collect()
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
        Ok(Tally::from_iter([charge::<ResourceClaim>(
            &*evaluator,
            &yaml,
        )]))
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
            "pods" => Ok(Tally::from_iter([charge::<Pod>(&**evaluator, pod)])),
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
    fn a_claim_that_was_made_for_a_pod_finds_that_pod() {
        let yaml = "
metadata:
  annotations: {resource.kubernetes.io/extended-resource-claim: 'true'}
  ownerReferences: [{apiVersion: v1, kind: Pod, name: x, uid: x, controller: true}]
spec: {devices: {requests: [{exactly: {deviceClassName: new, allocationMode: ExactCount, count: 3}}]}}";
        let claim = charge::<ResourceClaim>(&*Registry::builtin(36).builtin.devices, yaml);
        let census = census(GPU, Ok(Tally::from_iter([claim])), classes());
        assert_eq!(total(&census, UNSCOPED, GPU), Some(3.into()));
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
        let census = census(GPU, Ok(Tally::default()), Err(forbidden()));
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
