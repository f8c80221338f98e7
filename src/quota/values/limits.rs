//! A ResourceQuota with its quantities parsed, and which objects count in it.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{ResourceQuota, ResourceQuotaSpec, ScopedResourceSelectorRequirement},
    apimachinery::pkg::api::resource,
};
use kube::ResourceExt;

use super::{
    device_classes::DeviceClasses,
    quantity::{Amounts, Quantity},
    usage::Usage,
};

const KNOWN_SCOPES: [&str; 7] = [
    "Terminating",
    "NotTerminating",
    "BestEffort",
    "NotBestEffort",
    "CrossNamespacePodAffinity",
    "PriorityClass",
    "VolumeAttributesClass",
];

/// One ResourceQuota. A quantity too large to count with becomes the largest that there is.
///
/// ```
/// use watchkeeper::{k8s_openapi::api::core::v1::ResourceQuota, quota::Limits};
///
/// let quota: ResourceQuota = serde_json::from_str(r#"{"spec": {"hard": {"cpu": "1500m"}}}"#)?;
/// assert_eq!(Limits::from(&quota).hard["cpu"].to_f64(), 1.5);
/// # Ok::<(), serde_json::Error>(())
/// ```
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
    /// `spec.scopes` and `spec.scopeSelector`, in the form of the second.
    pub(in crate::quota) scopes: Vec<ScopedResourceSelectorRequirement>,
    /// Whether a scope leaves the kinds that it does not apply to alone, as in a SharedQuota.
    pub(in crate::quota) spares_other_kinds: bool,
}

impl From<&ResourceQuota> for Limits {
    fn from(quota: &ResourceQuota) -> Self {
        let spec = quota.spec.as_ref();
        let status = quota.status.as_ref();
        Self {
            namespace: quota.namespace().unwrap_or_default(),
            name: quota.name_any(),
            hard: parse(spec.and_then(|spec| spec.hard.as_ref())),
            enforced: parse(status.and_then(|status| status.hard.as_ref())),
            recorded: parse(status.and_then(|status| status.used.as_ref())),
            scopes: spec.map(scopes).unwrap_or_default(),
            spares_other_kinds: false,
        }
    }
}

fn parse(amounts: Option<&BTreeMap<String, resource::Quantity>>) -> Amounts {
    let mut parsed = Amounts::new();
    for (key, text) in amounts.into_iter().flatten() {
        parsed.insert(key.clone(), Quantity::saturating_from(&text.0));
    }
    parsed
}

fn scopes(spec: &ResourceQuotaSpec) -> Vec<ScopedResourceSelectorRequirement> {
    let mut scopes = Vec::new();
    for name in spec.scopes.iter().flatten() {
        scopes.push(ScopedResourceSelectorRequirement {
            scope_name: name.clone(),
            operator: "Exists".into(),
            values: None,
        });
    }
    if let Some(selector) = &spec.scope_selector {
        scopes.extend(selector.match_expressions.iter().flatten().cloned());
    }
    scopes
}

impl Limits {
    /// Whether an object is within all of the quota's scopes. One whose kind a scope does not apply
    /// to is not.
    pub fn covers(&self, usage: &Usage) -> bool {
        let classes = usage.device_classes.as_deref();
        classes.is_none_or(|classes| self.looks_at_claims(classes)) && self.is_in_scope(usage)
    }

    /// Whether device claims add to the quota's extended keys. This goes through all keys and
    /// classes, so whoever adds up many claims asks once.
    pub(in crate::quota) fn looks_at_claims(&self, classes: &DeviceClasses) -> bool {
        self.hard.keys().any(|key| classes.brings_in_claims(key))
    }

    pub(in crate::quota) fn is_in_scope(&self, usage: &Usage) -> bool {
        is_in_scopes(usage, &self.scopes, self.spares_other_kinds)
    }

    /// A scope of a newer Kubernetes, of which we cannot tell what is within it.
    pub(in crate::quota) fn unknown_scope(&self) -> Option<&str> {
        self.scopes
            .iter()
            .map(|scope| scope.scope_name.as_str())
            .find(|name| !KNOWN_SCOPES.contains(name))
    }
}

pub(super) fn is_in_scopes(
    usage: &Usage,
    scopes: &[ScopedResourceSelectorRequirement],
    spares_other_kinds: bool,
) -> bool {
    scopes
        .iter()
        .all(|scope| match usage.scopes.get(&*scope.scope_name) {
            Some(values) => meets(values, scope),
            None => spares_other_kinds,
        })
}

fn meets(values: &[String], scope: &ScopedResourceSelectorRequirement) -> bool {
    let listed = scope.values.as_deref().unwrap_or_default();
    let is_listed = |value: &String| listed.contains(value);
    match &*scope.operator {
        "Exists" => !values.is_empty(),
        "DoesNotExist" => values.is_empty(),
        "In" => values.iter().any(is_listed),
        "NotIn" => values.is_empty() || !values.iter().all(is_listed),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::quota::tests::limits;

    #[test]
    fn each_operator_selects_by_the_values_that_an_object_has() {
        let objects: [&[&str]; 4] = [&[], &["a"], &["b"], &["a", "b"]];
        for (operator, expected) in [
            ("Exists", [false, true, true, true]),
            ("DoesNotExist", [true, false, false, false]),
            ("In", [false, true, false, true]),
            ("NotIn", [true, false, true, true]),
            ("Near", [false; 4]),
        ] {
            let scope = format!("{{scopeName: PriorityClass, operator: {operator}, values: [a]}}");
            let quota = limits(&format!(
                "spec: {{scopeSelector: {{matchExpressions: [{scope}]}}}}"
            ));
            let covered = objects.map(|values| {
                let mut usage = Usage::default();
                let values = values.iter().map(ToString::to_string).collect();
                usage.scopes.insert("PriorityClass", values);
                quota.covers(&usage)
            });
            assert_eq!(covered, expected, "{operator}");
        }
    }

    #[test]
    fn a_kind_that_a_scope_does_not_apply_to_is_outside_it() {
        assert!(limits("spec: {}").covers(&Usage::default()));
        assert!(!limits("spec: {scopes: [NotBestEffort]}").covers(&Usage::default()));
    }

    #[test]
    fn a_quantity_that_is_too_large_saturates() {
        let quota = limits("spec: {hard: {cpu: '1e40', pods: '2'}}");
        assert!(quota.hard["cpu"].is_saturated());
        assert_eq!(quota.hard["pods"], 2.into());
    }
}
