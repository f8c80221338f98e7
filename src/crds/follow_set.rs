//! FollowSet: what the operator follows. Its doc comments become the CRD's descriptions.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::quota_mode::Mode;
use crate::{
    cache::{ResourceStatus, Selection, State},
    connection::ResourceName,
};

/// What to follow, in which cluster, and what to do with it.
#[derive(CustomResource, Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "watchkeeper.dev",
    version = "v1",
    kind = "FollowSet",
    status = "FollowSetStatus",
    category = "watchkeeper"
)]
#[kube(
    doc = "Resources and namespaces for watchkeeper to follow. Sets that overlap only ever add to each other."
)]
#[kube(printcolumn = r#"{"name":"Cluster","type":"string","jsonPath":".spec.cluster.name"}"#)]
#[kube(
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#
)]
#[kube(
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#
)]
#[kube(printcolumn = r#"{"name":"Quota","type":"string","jsonPath":".spec.quota.mode"}"#)]
#[kube(printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#)]
#[kube(
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[non_exhaustive]
pub struct FollowSetSpec {
    /// Another cluster to follow. Absent: the one that the operator runs in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<ClusterRef>,
    /// The namespaces and resources.
    #[serde(flatten)]
    pub selection: Selection,
    /// Names each pod's top-level owner. Absent: off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owners: Option<OwnersSpec>,
    /// Compares recorded quota usage with actual usage, and applies QuotaRules. Absent: off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quota: Option<QuotaSpec>,
}

/// A cluster, and where its credentials are.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ClusterRef {
    /// Its cluster label in metrics, and its path under /clusters/ in the read API.
    #[schemars(
        length(max = 253),
        pattern(r"^[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?$")
    )]
    pub name: String,
    /// A kubeconfig in a Secret in the operator's namespace. It may not run commands or refer to files.
    pub kubeconfig_secret_ref: SecretKeyRef,
}

/// One key of a Secret in the operator's namespace.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SecretKeyRef {
    /// The name of the Secret.
    #[schemars(length(max = 253), pattern(r"^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$"))]
    pub name: String,
    /// The key in its data.
    #[serde(default = "default_key")]
    #[schemars(length(min = 1, max = 253))]
    pub key: String,
}

fn default_key() -> String {
    "kubeconfig".into()
}

impl Default for SecretKeyRef {
    fn default() -> Self {
        Self {
            name: String::new(),
            key: default_key(),
        }
    }
}

/// How owners are resolved.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct OwnersSpec {
    /// Whether owners are resolved.
    pub enabled: bool,
    /// Also follow an object's only owner when it is no controller. Holds for the whole cluster if any set asks for it.
    pub follow_sole_owner: bool,
}

impl Default for OwnersSpec {
    fn default() -> Self {
        Self {
            enabled: true,
            follow_sole_owner: false,
        }
    }
}

/// How quota is looked after.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct QuotaSpec {
    /// Report raises an Event when recorded usage is wrong. Replenish corrects it, and wins where sets overlap.
    pub mode: Mode,
    /// How long a drift has to last first, such as 2s or 1m30s, and at most 24h. The longest wins where sets overlap.
    #[schemars(length(max = 32), pattern(r"^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$"))]
    pub grace: String,
    /// In Replenish mode, correct every key also on a Kubernetes that is newer than this release knows. Absent: there only counts of objects are corrected.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub replenish_on_newer_kubernetes: bool,
}

impl Default for QuotaSpec {
    fn default() -> Self {
        Self {
            mode: Mode::Report,
            grace: "2s".into(),
            replenish_on_newer_kubernetes: false,
        }
    }
}

/// A `quota.grace` that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("quota.grace {0:?} is not a duration, such as 2s")]
pub(crate) struct InvalidGrace(String);

impl QuotaSpec {
    pub(crate) fn grace(&self) -> Result<Duration, InvalidGrace> {
        match self.grace.trim().parse::<kube::core::Duration>() {
            Ok(grace) if !grace.is_negative() => Ok(grace.into()),
            _ => Err(InvalidGrace(self.grace.clone())),
        }
    }
}

impl FollowSetSpec {
    pub(crate) fn resolves_owners(&self) -> bool {
        self.owners.as_ref().is_some_and(|owners| owners.enabled)
    }

    /// Whether a row only says that a resource is not served, which each of its entries allows.
    pub(crate) fn excuses(&self, row: &ResourceStatus) -> bool {
        if row.state != State::NotFound {
            return false;
        }
        let entries = self.selection.resources.iter().filter(|entry| {
            let name = entry.resource.parse::<ResourceName>();
            name.is_ok_and(|name| name.as_str() == row.resource)
        });
        entries.map(|entry| entry.optional).min() == Some(true)
    }
}

/// How a FollowSet is doing.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct FollowSetStatus {
    /// The generation that this status is about; -1 until the operator has seen the set.
    pub observed_generation: i64,
    /// Ready, Reconciling and Stalled; and KnownVersion, while that is false.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// Each resource that the set follows.
    pub resources: Vec<ResourceStatus>,
}
