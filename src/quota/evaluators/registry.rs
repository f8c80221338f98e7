//! Who counts which quota key.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

use super::{
    devices::Devices,
    evaluator::Evaluator,
    object_count::ObjectCount,
    pods::Pods,
    services::Services,
    versions::{self, Counting},
    volume_claims::VolumeClaims,
};
use crate::{connection::ResourceName, quota::values::DeviceClasses};

/// The evaluators of one version of Kubernetes.
#[derive(Clone)]
pub(in crate::quota) struct Builtin {
    counting: Counting,
    /// These two are named because extended keys are counted from both together.
    pub pods: Arc<dyn Evaluator>,
    pub devices: Arc<dyn Evaluator>,
    others: Vec<Arc<dyn Evaluator>>,
}

impl Builtin {
    fn new(minor: u32) -> Self {
        let counting = Counting::of(minor);
        Self {
            counting,
            pods: Arc::new(Pods { counting }),
            devices: Arc::new(Devices { counting }),
            others: vec![Arc::new(Services), Arc::new(VolumeClaims)],
        }
    }

    fn all(&self) -> impl Iterator<Item = &Arc<dyn Evaluator>> {
        [&self.pods, &self.devices].into_iter().chain(&self.others)
    }

    /// Whether device claims add to this key as an extended resource.
    pub fn is_fed_by_claims(&self, key: &str) -> bool {
        self.counting.is_fed_by_claims(key)
    }
}

/// No evaluator has been registered for this resource.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(
    "no evaluator is registered for {0}; its objects can only be counted, with the key count/{0}"
)]
pub struct NoEvaluator(ResourceName);

/// Evaluators, built-in and your own. It also has one for every `count/RESOURCE` key.
///
/// ```
/// use watchkeeper::quota::Registry;
///
/// let evaluators = Registry::builtin(34).for_key("requests.cpu");
/// assert_eq!(evaluators[0].resource().as_str(), "pods");
/// ```
#[derive(Clone)]
#[must_use]
pub struct Registry {
    pub(in crate::quota) builtin: Builtin,
    pub(in crate::quota) added: Vec<Arc<dyn Evaluator>>,
    /// Kept so that a key always gets the same evaluator, which is what views are shared by.
    /// Clones share it. Nothing else is locked while it is held.
    object_counts: Arc<Mutex<BTreeMap<ResourceName, Weak<ObjectCount>>>>,
}

impl Registry {
    /// The newest minor version of Kubernetes whose way of counting is known. It rises with releases.
    pub const NEWEST_MINOR: u32 = versions::NEWEST_MINOR;

    /// The evaluators of Kubernetes 1.`minor`. A version after [`NEWEST_MINOR`](Self::NEWEST_MINOR)
    /// gets the evaluators of that one.
    pub fn builtin(minor: u32) -> Self {
        Self {
            builtin: Builtin::new(minor),
            added: Vec::new(),
            object_counts: Arc::default(),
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
        if found.is_empty()
            && let Some(resource) = ObjectCount::resource_of(key)
        {
            found.push(self.object_count(resource));
        }
        found
    }

    /// The one by which Kubernetes counts a resource.
    #[cfg(feature = "operator")]
    pub(super) fn builtin_of(&self, resource: &ResourceName) -> Arc<dyn Evaluator> {
        let mut all = self.builtin.all();
        match all.find(|evaluator| evaluator.resource() == *resource) {
            Some(evaluator) => evaluator.clone(),
            None => self.object_count(resource.clone()),
        }
    }

    fn object_count(&self, resource: ResourceName) -> Arc<ObjectCount> {
        let mut known = self.object_counts.lock();
        known.retain(|_, evaluator| evaluator.strong_count() > 0);
        if let Some(evaluator) = known.get(&resource).and_then(Weak::upgrade) {
            return evaluator;
        }
        let evaluator = Arc::new(ObjectCount(resource.clone()));
        known.insert(resource, Arc::downgrade(&evaluator));
        evaluator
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

    #[test]
    fn a_resource_leads_to_its_own_evaluator() {
        let services = ResourceName::new("", "services");
        let found = Registry::builtin(34).for_resource(&services).unwrap();
        assert_eq!(found.len(), 1);
        assert!(found[0].counts("services.nodeports"));
    }

    #[test]
    fn a_count_key_keeps_its_evaluator_while_that_is_held() {
        let registry = Registry::builtin(34);
        let first = registry.for_key("secrets");
        assert!(Arc::ptr_eq(
            &first[0],
            &registry.for_key("count/secrets")[0]
        ));
    }

    #[test]
    fn a_count_key_that_nobody_holds_is_forgotten() {
        let registry = Registry::builtin(34);
        registry.for_key("secrets");
        registry.for_key("configmaps");
        assert_eq!(registry.object_counts.lock().len(), 1);
    }

    #[test]
    fn a_count_key_with_an_evaluator_of_its_own_gets_no_second() {
        assert_eq!(Registry::builtin(34).for_key("count/pods").len(), 1);
    }

    #[test]
    fn a_registry_prints_its_resources() {
        assert!(format!("{:?}", Registry::builtin(34)).contains("services"));
    }
}
