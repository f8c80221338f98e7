//! The evaluators for what Kubernetes itself counts. Each decodes only the fields that it needs.

mod claims;
mod devices;
mod pods;
mod services;

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;

use super::{Evaluator, Usage};
use crate::{BoxError, cache::Entry, connection::ResourceName};

pub(super) fn builtin(minor: u32) -> Vec<Arc<dyn Evaluator>> {
    vec![
        Arc::new(pods::Pods { minor }),
        Arc::new(services::Services),
        Arc::new(claims::Claims),
        Arc::new(devices::Devices),
    ]
}

/// `count/RESOURCE`, and the older keys that are just a plural.
pub(super) struct ObjectCount(pub ResourceName);

const ALIASES: [&str; 4] = ["configmaps", "replicationcontrollers", "resourcequotas", "secrets"];

impl ObjectCount {
    pub fn resource_of(key: &str) -> Option<ResourceName> {
        let name = key.strip_prefix("count/").or(ALIASES.contains(&key).then_some(key))?;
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
        ALIASES.into_iter().filter(|alias| *alias == self.0.as_str()).for_each(|alias| usage.add(alias, 1));
        Ok(usage)
    }

    fn needs_body(&self) -> bool {
        false
    }
}
