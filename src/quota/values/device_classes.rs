//! Which device classes stand behind the key of an extended resource.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;

use super::keys::{BY_CLASS_PREFIX, CLAIM_COUNT, DEVICES_SUFFIX};
use crate::{
    cache::{self, Entry},
    connection::ResourceName,
};

/// A cluster's device classes, each with its extended resource name if it has one.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(in crate::quota) struct DeviceClasses(BTreeMap<String, Option<String>>);

#[derive(Deserialize, Default)]
#[serde(default)]
struct Class {
    spec: Spec,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    extended_resource_name: Option<String>,
}

impl DeviceClasses {
    pub fn resource() -> ResourceName {
        ResourceName::new("resource.k8s.io", "deviceclasses")
    }

    pub fn decode(entries: &[Entry]) -> Result<Arc<Self>, cache::Error> {
        let mut classes = BTreeMap::new();
        for entry in entries {
            let class: Class = entry.decode()?;
            classes.insert(entry.name().into(), class.spec.extended_resource_name);
        }
        Ok(Arc::new(Self(classes)))
    }

    /// The classes whose devices count towards a key.
    pub fn behind<'a>(&'a self, key: &'a str) -> Vec<&'a str> {
        let Some(resource) = key.strip_prefix("requests.") else {
            return Vec::new();
        };
        if let Some(class) = resource.strip_prefix(BY_CLASS_PREFIX) {
            return vec![class];
        }
        self.0
            .iter()
            .filter(|(_, name)| name.as_deref() == Some(resource))
            .map(|(class, _)| class.as_str())
            .collect()
    }

    /// Whether this key makes Kubernetes look at claims for its quota. Once it looks, they count
    /// towards every key of that quota, also that of a class which does not exist.
    pub fn brings_in_claims(&self, key: &str) -> bool {
        let exists = |class: &&str| self.0.contains_key(*class);
        key == CLAIM_COUNT || key.ends_with(DEVICES_SUFFIX) || self.behind(key).iter().any(exists)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn classes() -> DeviceClasses {
        DeviceClasses(BTreeMap::from([
            ("gpu".into(), Some("x.io/gpu".into())),
            ("nic".into(), None),
        ]))
    }

    #[test]
    fn a_key_leads_to_a_class_by_either_of_its_names() {
        let by_class = "requests.deviceclass.resource.kubernetes.io/nic";
        assert_eq!(classes().behind("requests.x.io/gpu"), ["gpu"]);
        assert_eq!(classes().behind(by_class), ["nic"]);
        assert!(classes().behind("x.io/gpu").is_empty());
    }

    #[test]
    fn an_extended_key_brings_in_claims_only_if_its_class_exists() {
        for (key, expected) in [
            (CLAIM_COUNT, true),
            ("gone.deviceclass.resource.k8s.io/devices", true),
            ("requests.x.io/gpu", true),
            ("requests.deviceclass.resource.kubernetes.io/gone", false),
            ("requests.x.io/other", false),
        ] {
            assert_eq!(classes().brings_in_claims(key), expected, "{key}");
        }
    }
}
