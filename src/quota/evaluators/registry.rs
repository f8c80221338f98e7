//! Who counts which quota key.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;

use crate::quota::{
    Usage,
    evaluators::extended::DeviceClasses,
    evaluators::{self, Builtin, ObjectCount},
};
use crate::{BoxError, cache::Entry, connection::ResourceName};

/// Says what the objects of one resource use.
///
/// ```
/// use watchkeeper::{BoxError, cache::Entry, connection::ResourceName, k8s_openapi::jiff::Timestamp};
/// use watchkeeper::quota::{Evaluator, Registry, Usage};
///
/// struct IngressHosts;
///
/// impl Evaluator for IngressHosts {
///     fn resource(&self) -> ResourceName {
///         ResourceName::new("networking.k8s.io", "ingresses")
///     }
///
///     fn counts(&self, key: &str) -> bool {
///         key == "example.com/hosts"
///     }
///
///     fn usage(&self, object: &Entry, _: Timestamp) -> Result<Usage, BoxError> {
///         let ingress: watchkeeper::k8s_openapi::api::networking::v1::Ingress = object.decode()?;
///         let mut usage = Usage::default();
///         for rule in ingress.spec.and_then(|spec| spec.rules).unwrap_or_default() {
///             usage.add_distinct("example.com/hosts", rule.host.unwrap_or_default());
///         }
///         Ok(usage)
///     }
/// }
///
/// let registry = Registry::builtin(34).with(std::sync::Arc::new(IngressHosts));
/// assert_eq!(registry.for_key("example.com/hosts").len(), 1);
/// ```
pub trait Evaluator: Send + Sync + 'static {
    /// The namespaced resource whose objects it looks at.
    fn resource(&self) -> ResourceName;

    /// Whether it adds to a key. Several evaluators may add to one.
    fn counts(&self, key: &str) -> bool;

    /// What an object uses at the time `now`, which is all that the answer may depend on.
    ///
    /// # Errors
    /// When that cannot be told.
    fn usage(&self, object: &Entry, now: Timestamp) -> Result<Usage, BoxError>;

    /// Whether `usage` reads more than metadata. Default: it does.
    fn needs_body(&self) -> bool {
        true
    }
}

/// No evaluator has been registered for this resource.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(
    "no evaluator is registered for {0}; its objects can only be counted, with the key count/{0}"
)]
pub struct NoEvaluator(ResourceName);

/// Evaluators, built-in and your own. It also has one for every `count/RESOURCE` key.
#[derive(Clone)]
#[must_use]
pub struct Registry {
    pub(in crate::quota) builtin: Builtin,
    pub(in crate::quota) added: Vec<Arc<dyn Evaluator>>,
    /// Kept so that a key always gets the same evaluator, which is what views are shared by.
    counters: Arc<Mutex<BTreeMap<ResourceName, Weak<ObjectCount>>>>,
}

impl Registry {
    /// The newest minor version of Kubernetes whose way of counting is known. It rises with releases.
    pub const NEWEST_MINOR: u32 = evaluators::NEWEST_MINOR;

    /// The evaluators of Kubernetes 1.`minor`. A version after [`NEWEST_MINOR`](Self::NEWEST_MINOR)
    /// gets the evaluators of that one.
    pub fn builtin(minor: u32) -> Self {
        Self {
            builtin: Builtin::new(minor),
            added: Vec::new(),
            counters: Arc::default(),
        }
    }

    /// With one more evaluator.
    pub fn with(mut self, evaluator: Arc<dyn Evaluator>) -> Self {
        self.added.push(evaluator);
        self
    }

    /// The evaluators that add to a key. There may be none.
    pub fn for_key(&self, key: &str) -> Vec<Arc<dyn Evaluator>> {
        let mut found: Vec<_> = self
            .all()
            .filter(|evaluator| evaluator.counts(key))
            .cloned()
            .collect();
        if let Some(resource) = ObjectCount::resource_of(key).filter(|_| found.is_empty()) {
            let mut counters = self.counters.lock();
            counters.retain(|_, counter| counter.strong_count() > 0);
            let known = counters.get(&resource).and_then(Weak::upgrade);
            let counter = known.unwrap_or_else(|| Arc::new(ObjectCount(resource.clone())));
            counters.insert(resource, Arc::downgrade(&counter));
            found.push(counter);
        }
        found
    }

    /// The resources that have to be read to count a key: those of its evaluators, and for an extended
    /// resource perhaps the device classes.
    pub fn resources_for_key(&self, key: &str) -> Vec<ResourceName> {
        let mut resources: Vec<_> = self
            .for_key(key)
            .iter()
            .map(|evaluator| evaluator.resource())
            .collect();
        if self.builtin.is_fed_by_claims(key) {
            resources.push(DeviceClasses::resource());
        }
        resources
    }

    /// The evaluators of a resource.
    ///
    /// # Errors
    /// When there is none.
    pub fn for_resource(
        &self,
        resource: &ResourceName,
    ) -> Result<Vec<Arc<dyn Evaluator>>, NoEvaluator> {
        let found: Vec<_> = self
            .all()
            .filter(|evaluator| evaluator.resource() == *resource)
            .cloned()
            .collect();
        if found.is_empty() {
            Err(NoEvaluator(resource.clone()))
        } else {
            Ok(found)
        }
    }

    fn all(&self) -> impl Iterator<Item = &Arc<dyn Evaluator>> {
        self.builtin.all().chain(&self.added)
    }
}

impl std::fmt::Debug for Registry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list()
            .entries(self.all().map(|evaluator| evaluator.resource()))
            .finish()
    }
}

/// Whether Kubernetes gives a key a meaning of its own, so that its admission may charge it.
pub fn is_kubernetes_key(key: &str) -> bool {
    let Some((domain, _)) = key.split_once('/') else {
        return true;
    };
    domain == "count"
        || domain.starts_with("requests.")
        || domain.ends_with(".storageclass.storage.k8s.io")
        || domain.ends_with(".deviceclass.resource.k8s.io")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_lead_to_the_resource_that_kubernetes_counts_for_them() {
        let resource = |minor, key| {
            Registry::builtin(minor)
                .for_key(key)
                .first()
                .map(|found| found.resource().to_string())
        };
        for (key, expected) in [
            ("limits.cpu", Some("pods")),
            ("requests.example.com/gpu", Some("pods")),
            ("requests.storage", Some("persistentvolumeclaims")),
            ("secrets", Some("secrets")),
            ("count/widgets.example.com", Some("widgets.example.com")),
            ("count/deployments", None),
            ("count/events", None),
            ("limits.example.com/gpu", None),
            ("example.com/size", None),
        ] {
            assert_eq!(resource(34, key).as_deref(), expected, "{key}");
        }
    }

    #[test]
    fn what_an_extended_key_is_counted_from_goes_by_the_version() {
        let plurals = |minor, key| {
            let resources = Registry::builtin(minor).resources_for_key(key);
            resources
                .iter()
                .map(ResourceName::plural)
                .collect::<Vec<_>>()
                .join(" ")
        };
        let all = "pods resourceclaims deviceclasses";
        let by_class = "requests.deviceclass.resource.kubernetes.io/gpu";
        assert_eq!(
            [34, 35, 36, 38].map(|minor| plurals(minor, by_class)),
            ["", "pods", all, all]
        );
        assert_eq!(
            [35, 36].map(|minor| plurals(minor, "requests.example.com/gpu")),
            ["pods", all]
        );
    }

    #[test]
    fn a_kind_without_an_evaluator_is_a_clear_error() {
        let error = Registry::builtin(34)
            .for_resource(&ResourceName::new("x.io", "widgets"))
            .err()
            .unwrap();
        assert!(
            error
                .to_string()
                .contains("no evaluator is registered for widgets.x.io")
        );
    }
}
