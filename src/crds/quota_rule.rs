//! QuotaRule: what a quota key counts. Its doc comments become the CRD's descriptions.

use k8s_openapi::{
    api::authentication::v1::UserInfo, apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What a quota key counts.
#[derive(
    CustomResource, Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema,
)]
#[kube(
    group = "watchkeeper.dev",
    version = "v1",
    kind = "QuotaRule",
    status = "QuotaRuleStatus",
    category = "watchkeeper"
)]
#[kube(doc = "Gives meaning to a key that can then be used in any ResourceQuota's spec.hard.")]
#[kube(printcolumn = r#"{"name":"Key","type":"string","jsonPath":".spec.key"}"#)]
#[kube(printcolumn = r#"{"name":"Resource","type":"string","jsonPath":".spec.resource"}"#)]
#[kube(printcolumn = r#"{"name":"Enforcement","type":"string","jsonPath":".spec.enforcement"}"#)]
#[kube(
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#
)]
#[kube(
    printcolumn = r#"{"name":"Enforced","type":"string","jsonPath":".status.conditions[?(@.type==\"Enforced\")].status"}"#
)]
#[kube(
    printcolumn = r#"{"name":"AllCounted","type":"string","jsonPath":".status.conditions[?(@.type==\"AllCounted\")].status"}"#
)]
#[kube(printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#)]
#[schemars(extend("x-kubernetes-validations" = [{"rule": "!(has(self.sum) && has(self.distinct))", "message": "give sum or distinct, not both"}]))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct QuotaRuleSpec {
    /// The quota key, as domain/name, in a domain of your own. Several rules may feed one key.
    #[schemars(
        length(max = 317),
        pattern(r"^[a-z0-9]([a-z0-9.-]*[a-z0-9])?/[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?$")
    )]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "!self.startsWith('count/') && !self.startsWith('requests.') && !self.contains('.storageclass.storage.k8s.io/') && !self.contains('.deviceclass.resource.k8s.io/')",
        "message": "Kubernetes itself counts this key; choose one in a domain of your own",
    }]))]
    pub key: String,
    /// The namespaced resource to count, as plural or plural.group. Secrets are refused.
    #[schemars(length(min = 1, max = 317))]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "!(self.trim().lowerAscii() in ['secret', 'secrets'])", "message": "rules may not evaluate Secrets"}]))]
    pub resource: String,
    /// CEL over object: only objects for which it is true are counted. Absent: all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 2048))]
    pub r#where: Option<String>,
    /// CEL over object: the number, quantity or quantity string to add up. With neither sum nor distinct, objects are counted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 2048))]
    pub sum: Option<String>,
    /// CEL over object: a string or a list of strings, each counted once in a namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 2048))]
    pub distinct: Option<String>,
    /// Report only publishes usage. Warn admits a write over the limit with a warning, and Deny refuses it. Both need the webhook.
    #[serde(default)]
    pub enforcement: Enforcement,
    /// What happens to a write while the operator is down: Fail refuses it, and Ignore admits it. Absent: Fail under Deny, and Ignore under Warn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure_policy: Option<FailurePolicy>,
    /// Writers who are counted, and get a warning where others are denied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exempt: Option<Exempt>,
    /// The rule is Ready also while its resource is not served, as before its CRD is installed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub optional: bool,
}

impl QuotaRuleSpec {
    pub(crate) fn failure_policy(&self) -> FailurePolicy {
        let by_default = self.enforcement.default_failure_policy();
        self.failure_policy.unwrap_or(by_default)
    }
}

impl Enforcement {
    pub(super) fn default_failure_policy(self) -> FailurePolicy {
        match self {
            Self::Deny => FailurePolicy::Fail,
            Self::Warn | Self::Report => FailurePolicy::Ignore,
        }
    }
}

impl Exempt {
    pub(crate) fn includes(&self, writer: &UserInfo) -> bool {
        let mut names = writer.username.iter();
        let mut groups = writer.groups.iter().flatten();
        names.any(|name| self.users.contains(name))
            || groups.any(|group| self.groups.contains(group))
    }
}

/// What happens to a write that no replica can check. Later variants are stricter.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[non_exhaustive]
pub enum FailurePolicy {
    /// It is admitted.
    Ignore,
    /// It is refused.
    Fail,
}

/// Writers whom a rule never denies.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Exempt {
    /// Whole user names, such as system:serviceaccount:velero:velero.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(min = 1, max = 512)))]
    pub users: Vec<String>,
    /// Whole group names, such as system:masters.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(min = 1, max = 512)))]
    pub groups: Vec<String>,
}

/// What happens to a write that would exceed a limit. Later variants are stricter.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[non_exhaustive]
pub enum Enforcement {
    /// Nothing.
    #[default]
    Report,
    /// It is admitted with a warning.
    Warn,
    /// It is refused.
    Deny,
}

/// How a QuotaRule is doing.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct QuotaRuleStatus {
    /// The generation that this status is about; -1 until the operator has seen the rule.
    pub observed_generation: i64,
    /// Ready, Reconciling, Stalled, Enforced and AllCounted.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The first 20 stored objects that the rule cannot evaluate. They are not in the total.
    pub invalid_objects: Vec<InvalidObject>,
    /// The last spec that compiled, which is the one in force.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub active: Option<QuotaRuleSpec>,
}

/// An object that a rule cannot evaluate.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct InvalidObject {
    /// The name of its cluster.
    pub cluster: String,
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// What is wrong with it.
    pub message: String,
}
