//! Plain numbers of objects: `count/RESOURCE`, and the older keys that are just a plural.

use k8s_openapi::jiff::Timestamp;

use super::evaluator::Evaluator;
use crate::{BoxError, cache::Entry, connection::ResourceName, quota::values::Usage};

const ALIASES: [&str; 4] = [
    "configmaps",
    "replicationcontrollers",
    "resourcequotas",
    "secrets",
];
/// Kubernetes never counts these.
const EVENTS: [&str; 2] = ["events", "events.events.k8s.io"];

/// Whether a key is just a number of stored objects, which no version can count in another way.
pub(in crate::quota) fn is_object_count(key: &str) -> bool {
    ObjectCount::resource_of(key).is_some() || matches!(key, "services" | "persistentvolumeclaims")
}

pub(super) struct ObjectCount(pub ResourceName);

impl ObjectCount {
    /// The resource whose objects a key counts, if it is such a key.
    pub fn resource_of(key: &str) -> Option<ResourceName> {
        let name = if ALIASES.contains(&key) {
            key
        } else {
            key.strip_prefix("count/")?
        };
        let resource: ResourceName = name.parse().ok()?;
        // Parsing also takes short names and kinds, which Kubernetes does not know here.
        if resource.as_str() != name || EVENTS.contains(&name) {
            return None;
        }
        Some(resource)
    }
}

impl Evaluator for ObjectCount {
    fn resource(&self) -> ResourceName {
        self.0.clone()
    }

    fn counts(&self, key: &str) -> bool {
        Self::resource_of(key).as_ref() == Some(&self.0)
    }

    fn usage(&self, _: &Entry, _: Timestamp) -> Result<Usage, BoxError> {
        let name = self.0.as_str();
        let mut usage = Usage::default();
        usage.add(format!("count/{name}"), 1);
        if ALIASES.contains(&name) {
            usage.add(name, 1);
        }
        Ok(usage)
    }

    fn needs_body(&self) -> bool {
        false
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::{batch::v1::Job, core::v1::ConfigMap};

    use super::*;
    use crate::quota::tests::{amounts, charge};

    fn config_maps() -> ObjectCount {
        ObjectCount(ResourceName::of::<ConfigMap>())
    }

    #[test]
    fn an_object_counts_under_its_alias_if_it_has_one() {
        let map = charge::<ConfigMap>(&config_maps(), "{}").usage.unwrap();
        assert_eq!(amounts(&map), "configmaps=1 count/configmaps=1");
        let job = charge::<Job>(&ObjectCount(ResourceName::of::<Job>()), "{}");
        assert_eq!(amounts(&job.usage.unwrap()), "count/jobs.batch=1");
    }

    #[test]
    fn only_the_keys_of_its_own_resource_are_counted() {
        let keys = ["configmaps", "count/configmaps", "secrets", "count/cm"];
        assert_eq!(
            keys.map(|key| config_maps().counts(key)),
            [true, true, false, false]
        );
    }

    #[test]
    fn metadata_is_enough_to_count_objects() {
        assert!(!config_maps().needs_body());
    }

    #[test]
    fn only_a_number_of_stored_objects_is_an_object_count() {
        for key in [
            "count/pods",
            "secrets",
            "services",
            "persistentvolumeclaims",
        ] {
            assert!(is_object_count(key), "{key}");
        }
        for key in [
            "pods",
            "count/events",
            "count/events.events.k8s.io",
            "count/deploy",
        ] {
            assert!(!is_object_count(key), "{key}");
        }
    }
}
