//! The fields of a pod that quota is counted by.
//!
//! These structs are our own, as k8s-openapi's version lacks fields that newer servers count by.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Affinity;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::quota::values::{Amounts, Quantity};

/// An amount that is too large must not fail the whole pod, and with it every key.
fn saturating<'de, D: Deserializer<'de>>(input: D) -> Result<Amounts, D::Error> {
    let mut amounts = Amounts::new();
    for (name, value) in BTreeMap::<String, Value>::deserialize(input)? {
        let amount = match value {
            Value::String(text) => Quantity::saturating_from(&text),
            number => Quantity::saturating_from(&number.to_string()),
        };
        amounts.insert(name, amount);
    }
    Ok(amounts)
}

#[derive(Deserialize, Default)]
#[serde(default)]
pub(super) struct Pod {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata {
    pub deletion_timestamp: Option<String>,
    pub deletion_grace_period_seconds: Option<i64>,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    pub resources: Resources,
    #[serde(deserialize_with = "saturating")]
    pub overhead: Amounts,
    pub active_deadline_seconds: Option<i64>,
    pub priority_class_name: String,
    pub affinity: Affinity,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    pub phase: String,
    pub qos_class: String,
    pub conditions: Vec<Condition>,
    pub container_statuses: Vec<Container>,
    pub init_container_statuses: Vec<Container>,
    pub extended_resource_claim_status: Option<ExtendedResourceClaimStatus>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
pub(super) struct Condition {
    pub r#type: String,
    pub reason: String,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ExtendedResourceClaimStatus {
    pub resource_claim_name: String,
}

/// A container, or its status.
#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Container {
    pub name: String,
    pub restart_policy: String,
    /// In a status, what the container runs with.
    pub resources: Option<Resources>,
    /// The requests that the kubelet has set aside.
    #[serde(deserialize_with = "saturating")]
    pub allocated_resources: Amounts,
}

#[derive(Deserialize, Default)]
#[serde(default)]
pub(super) struct Resources {
    #[serde(deserialize_with = "saturating")]
    pub requests: Amounts,
    #[serde(deserialize_with = "saturating")]
    pub limits: Amounts,
}

impl Pod {
    /// Whether its node can never meet the last resize that the kubelet has seen.
    pub fn is_infeasible(&self) -> bool {
        let mut conditions = self.status.conditions.iter();
        let pending = conditions.find(|condition| condition.r#type == "PodResizePending");
        pending.is_some_and(|pending| pending.reason == "Infeasible")
    }
}
