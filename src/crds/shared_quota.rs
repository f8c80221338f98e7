//! SharedQuota: one limit over many namespaces. Its doc comments become the CRD's descriptions.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::ScopeSelector,
    apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::Condition},
};
use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::quota_rule::{Enforcement, Exempt, FailurePolicy};
use crate::cache::NamespaceFilter;

/// Limits on what the objects of several namespaces use together.
#[derive(CustomResource, Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "watchkeeper.dev",
    version = "v1",
    kind = "SharedQuota",
    plural = "sharedquotas",
    status = "SharedQuotaStatus",
    category = "watchkeeper"
)]
#[kube(
    doc = "One limit over many namespaces, on Kubernetes' own quota keys and on QuotaRules' keys."
)]
#[kube(validation = Rule::new("size(self.metadata.name) <= 63").message("the name may have at most 63 characters"))]
#[kube(
    printcolumn = r#"{"name":"Namespaces","type":"integer","jsonPath":".status.namespaceCount"}"#
)]
#[kube(printcolumn = r#"{"name":"Enforcement","type":"string","jsonPath":".spec.enforcement"}"#)]
#[kube(
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#
)]
#[kube(
    printcolumn = r#"{"name":"Enforced","type":"string","jsonPath":".status.conditions[?(@.type==\"Enforced\")].status"}"#
)]
#[kube(printcolumn = r#"{"name":"Used","type":"string","jsonPath":".status.used"}"#)]
#[kube(printcolumn = r#"{"name":"Hard","type":"string","jsonPath":".status.hard"}"#)]
#[kube(printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SharedQuotaSpec {
    /// The namespaces that share the limits. A FollowSet with quota has to cover each of them.
    pub namespaces: NamespaceFilter,
    /// The limit of each key, as in a ResourceQuota.
    #[schemars(schema_with = "limits")]
    pub hard: BTreeMap<String, Quantity>,
    /// Only pods within all of these scopes count, as in a ResourceQuota. Other kinds and the keys of QuotaRules count in full.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), inner(length(max = 64)))]
    pub scopes: Vec<String>,
    /// Further scopes, as in a ResourceQuota.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scope_selector: Option<ScopeSelector>,
    /// Report only publishes usage. Warn admits a write over the limit with a warning, and Deny refuses it. Both need the webhook.
    #[serde(default)]
    pub enforcement: Enforcement,
    /// What happens to a write while the operator is down: Fail refuses it, and Ignore admits it. Absent: Fail under Deny, and Ignore under Warn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure_policy: Option<FailurePolicy>,
    /// Writers who are counted, and get a warning where others are denied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exempt: Option<Exempt>,
}

impl SharedQuotaSpec {
    pub(crate) fn failure_policy(&self) -> FailurePolicy {
        let by_default = self.enforcement.default_failure_policy();
        self.failure_policy.unwrap_or(by_default)
    }
}

fn limits(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "minProperties": 1,
        "maxProperties": 64,
        "additionalProperties": {
            "x-kubernetes-int-or-string": true,
            "minimum": 0,
            "maxLength": 64,
            "pattern": r"^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$",
        },
    })
}

/// How a SharedQuota is doing.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct SharedQuotaStatus {
    /// The generation that this status is about; -1 until the operator has seen the quota.
    pub observed_generation: i64,
    /// Ready, Reconciling, Stalled and Enforced.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The limits that are in force.
    pub hard: BTreeMap<String, String>,
    /// What the stored objects of all its namespaces add up to. A key is absent while that is unknown.
    pub used: BTreeMap<String, String>,
    /// How many namespaces it selects.
    pub namespace_count: i64,
    /// Up to 50 of them: those that cannot be counted, and then those with the largest share of a limit.
    pub namespaces: Vec<NamespaceUsage>,
    /// The last spec that was valid, which is the one in force.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub active: Option<SharedQuotaSpec>,
}

impl SharedQuotaStatus {
    pub(crate) fn is_enforced(&self) -> bool {
        let mut conditions = self.conditions.iter();
        conditions.any(|found| found.type_ == "Enforced" && found.status == "True")
    }
}

/// What one namespace uses of a SharedQuota.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct NamespaceUsage {
    /// Its name.
    pub namespace: String,
    /// Its usage of each key that is known.
    pub used: BTreeMap<String, String>,
    /// Why some key is not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unknown: Option<String>,
}
