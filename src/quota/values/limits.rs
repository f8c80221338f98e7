//! A ResourceQuota, with its quantities parsed.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{ResourceQuota, ScopedResourceSelectorRequirement},
    apimachinery::pkg::api::resource,
};
use kube::ResourceExt;

use crate::quota::{Quantity, Usage};

pub(in crate::quota) type Amounts = BTreeMap<String, Quantity>;

const KNOWN_SCOPES: [&str; 7] = [
    "Terminating",
    "NotTerminating",
    "BestEffort",
    "NotBestEffort",
    "CrossNamespacePodAffinity",
    "PriorityClass",
    "VolumeAttributesClass",
];

/// One ResourceQuota. A quantity too large to count with is left out.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Limits {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// `spec.hard`.
    pub hard: BTreeMap<String, Quantity>,
    /// `status.hard`, which is what Kubernetes enforces.
    pub enforced: BTreeMap<String, Quantity>,
    /// `status.used`.
    pub recorded: BTreeMap<String, Quantity>,
    pub(in crate::quota) scopes: Vec<ScopedResourceSelectorRequirement>,
}

impl From<&ResourceQuota> for Limits {
    fn from(quota: &ResourceQuota) -> Self {
        let parse = |amounts: Option<BTreeMap<String, resource::Quantity>>| {
            amounts
                .into_iter()
                .flatten()
                .filter_map(|(key, amount)| Some((key, amount.0.parse().ok()?)))
                .collect()
        };
        let (spec, status) = (
            quota.spec.clone().unwrap_or_default(),
            quota.status.clone().unwrap_or_default(),
        );
        let exists = |scope_name| ScopedResourceSelectorRequirement {
            scope_name,
            operator: "Exists".into(),
            values: None,
        };
        let selected = spec
            .scope_selector
            .and_then(|selector| selector.match_expressions);
        Self {
            namespace: quota.namespace().unwrap_or_default(),
            name: quota.name_any(),
            hard: parse(spec.hard),
            enforced: parse(status.hard),
            recorded: parse(status.used),
            scopes: spec
                .scopes
                .into_iter()
                .flatten()
                .map(exists)
                .chain(selected.into_iter().flatten())
                .collect(),
        }
    }
}

impl Limits {
    /// A scope of a newer Kubernetes, of which we cannot tell what is within it.
    pub(in crate::quota) fn unknown_scope(&self) -> Option<&str> {
        self.scopes
            .iter()
            .map(|scope| scope.scope_name.as_str())
            .find(|name| !KNOWN_SCOPES.contains(name))
    }

    /// Whether an object is within all of the quota's scopes. One whose kind a scope does not apply
    /// to is not.
    pub fn covers(&self, usage: &Usage) -> bool {
        if let Some(classes) = &usage.device_classes
            && !self.hard.keys().any(|key| classes.brings_in_claims(key))
        {
            return false;
        }
        self.scopes.iter().all(|scope| {
            let Some(values) = usage.scopes.get(&*scope.scope_name) else {
                return false;
            };
            let is_listed =
                |value: &String| scope.values.iter().flatten().any(|listed| listed == value);
            match &*scope.operator {
                "Exists" => !values.is_empty(),
                "DoesNotExist" => values.is_empty(),
                "In" => values.iter().any(is_listed),
                "NotIn" => values.is_empty() || !values.iter().all(is_listed),
                _ => false,
            }
        })
    }
}
