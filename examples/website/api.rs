//! The Website, as it is stored.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Website")]
#[kube(namespaced, status = "WebsiteStatus")]
pub struct WebsiteSpec {
    /// The name of the ConfigMap that holds the pages.
    pub content: String,
    pub replicas: i32,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct WebsiteStatus {
    pub observed_generation: i64,
    pub conditions: Vec<Condition>,
}
