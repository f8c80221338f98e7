//! An operator's namespace on the shared control plane, and webhooks that get only its writes.

use watchkeeper::{
    cluster::Cluster,
    controller::{Runtime, RuntimeBuilder},
    testing::free_port,
    webhook::{Webhook, Webhooks},
};

use crate::support::*;

pub const VALIDATING: &str = "validatingwebhookconfigurations";
pub const MUTATING: &str = "mutatingwebhookconfigurations";

pub struct Scene {
    pub admin: Admin,
    /// Its default namespace is the scene's.
    pub cluster: Cluster,
    pub port: u16,
}

impl Scene {
    pub async fn new(namespace: &str) -> Self {
        let plane = shared().await;
        Self {
            admin: Admin::new(plane, namespace).await,
            cluster: cluster_in(plane, plane.endpoint(), namespace).await,
            port: free_port().unwrap(),
        }
    }

    /// The name of both configurations.
    pub fn configuration(&self) -> String {
        format!("hooks.{}", self.admin.namespace)
    }

    /// None so far, behind the scene's port.
    pub fn webhooks(&self) -> Webhooks {
        Webhooks::new("hooks").url(format!("https://127.0.0.1:{}", self.port))
    }

    pub fn admitting(&self, all: impl IntoIterator<Item = Webhook>) -> Webhooks {
        let selector = format!("kubernetes.io/metadata.name={}", self.admin.namespace);
        let mut webhooks = self.webhooks();
        for webhook in all {
            webhooks = webhooks.admit(webhook.namespaces(selector.parse().unwrap()));
        }
        webhooks
    }

    pub fn builder(&self, webhooks: Webhooks) -> RuntimeBuilder {
        Runtime::builder(&self.cluster)
            .serve("127.0.0.1:0")
            .webhooks(webhooks)
    }

    /// Serves webhooks, and waits until a dry run of creating this object has reached one.
    pub async fn serve(
        &self,
        webhooks: impl IntoIterator<Item = Webhook>,
        resource: &str,
        probe: &str,
    ) -> Runtime {
        let builder = self.builder(self.admitting(webhooks));
        let runtime = builder.start().await.unwrap();
        eventually("the API server calls them", async || {
            let _ = self.admin.dry_create(resource, "probe", probe).await;
            let calls = metric(&runtime, "requests_total", &[]).await;
            calls.iter().sum::<f64>() > 0.0
        })
        .await;
        runtime
    }
}

/// The series of `controller_runtime_webhook_NAME`.
pub async fn metric(runtime: &Runtime, name: &str, parts: &[&str]) -> Vec<f64> {
    let metrics = text(&plain(runtime.address().unwrap().port()), "/metrics").await;
    let family = format!("controller_runtime_webhook_{name}");
    series(&metrics, &family, parts)
}
