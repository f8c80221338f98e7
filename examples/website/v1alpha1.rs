//! An older version of the Website, whose `replicas` are called `size`.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::{self, WebsiteStatus};

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1alpha1", kind = "Website")]
#[kube(namespaced, status = "WebsiteStatus")]
pub struct WebsiteSpec {
    /// The name of the ConfigMap that holds the pages.
    pub content: String,
    pub size: i32,
}

impl From<Website> for api::Website {
    fn from(old: Website) -> Self {
        Self {
            metadata: old.metadata,
            spec: api::WebsiteSpec {
                content: old.spec.content,
                replicas: old.spec.size,
            },
            status: old.status,
        }
    }
}

impl From<api::Website> for Website {
    fn from(new: api::Website) -> Self {
        Self {
            metadata: new.metadata,
            spec: WebsiteSpec {
                content: new.spec.content,
                size: new.spec.replicas,
            },
            status: new.status,
        }
    }
}
