//! The evaluators for what Kubernetes itself counts. Each decodes only the fields that it needs.

mod compute;
mod devices;
pub(super) mod extended;
mod pods;
pub(super) mod registry;
mod services;
mod versions;
mod volume_claims;

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;

use self::versions::Counting;
pub(super) use self::versions::{NEWEST_MINOR, count_alike};
use super::{Evaluator, Usage};
use crate::{BoxError, cache::Entry, connection::ResourceName};

pub(super) const CLAIM_COUNT: &str = "count/resourceclaims.resource.k8s.io";
/// After a class's name, the key for its devices.
pub(super) const DEVICES_SUFFIX: &str = ".deviceclass.resource.k8s.io/devices";
/// Before a class's name, the extended resource that every class has.
pub(super) const BY_CLASS_PREFIX: &str = "deviceclass.resource.kubernetes.io/";

/// The evaluators of one version of Kubernetes.
#[derive(Clone)]
pub(super) struct Builtin {
    counting: Counting,
    pub pods: Arc<dyn Evaluator>,
    pub devices: Arc<dyn Evaluator>,
    others: Vec<Arc<dyn Evaluator>>,
}

impl Builtin {
    pub fn new(minor: u32) -> Self {
        let counting = Counting::of(minor);
        Self {
            counting,
            pods: Arc::new(pods::Pods { counting }),
            devices: Arc::new(devices::Devices { counting }),
            others: vec![
                Arc::new(services::Services),
                Arc::new(volume_claims::VolumeClaims),
            ],
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<dyn Evaluator>> {
        [&self.pods, &self.devices].into_iter().chain(&self.others)
    }

    /// Whether device claims add to this key as an extended resource.
    pub fn is_fed_by_claims(&self, key: &str) -> bool {
        self.counting.is_extended_key(key) && self.devices.counts(key)
    }
}

/// Whether a key is just a number of stored objects, which no version can count in another way.
pub(super) fn is_object_count(key: &str) -> bool {
    ObjectCount::resource_of(key).is_some() || matches!(key, "services" | "persistentvolumeclaims")
}

/// `count/RESOURCE`, and the older keys that are just a plural.
pub(super) struct ObjectCount(pub ResourceName);

const ALIASES: [&str; 4] = [
    "configmaps",
    "replicationcontrollers",
    "resourcequotas",
    "secrets",
];

impl ObjectCount {
    pub fn resource_of(key: &str) -> Option<ResourceName> {
        let name = key
            .strip_prefix("count/")
            .or(ALIASES.contains(&key).then_some(key))?;
        // Kubernetes knows no other spellings here, and never counts Events.
        name.parse::<ResourceName>().ok().filter(|resource| {
            resource.as_str() == name && !matches!(name, "events" | "events.events.k8s.io")
        })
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
        let mut usage = Usage::default();
        usage.add(format!("count/{}", self.0), 1);
        ALIASES
            .into_iter()
            .filter(|alias| *alias == self.0.as_str())
            .for_each(|alias| usage.add(alias, 1));
        Ok(usage)
    }

    fn needs_body(&self) -> bool {
        false
    }
}
