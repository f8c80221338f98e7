//! A runtime with no controllers yet, in a namespace of its own.

use k8s_openapi::api::core::v1::ConfigMap;
use watchkeeper::{
    cache::{Cache, View},
    cluster::Cluster,
    controller::{Controller, Runtime},
};

use crate::support::*;

pub struct Scene {
    pub admin: Admin,
    /// It stands between the runtime and the server. The administrator goes around it.
    pub proxy: Proxy,
    pub cluster: Cluster,
    pub runtime: Runtime,
    pub log: Log,
}

impl Scene {
    pub async fn new(namespace: &str) -> Self {
        Self::on(shared().await, namespace).await
    }

    pub async fn on(plane: &ControlPlane, namespace: &str) -> Self {
        let proxy = Proxy::start(plane).await;
        let cluster = proxy.cluster().await;
        Self {
            admin: Admin::new(plane, namespace).await,
            runtime: serving_runtime(&cluster).await,
            log: Log::default(),
            proxy,
            cluster,
        }
    }

    pub fn cache(&self) -> &Cache {
        self.cluster.cache()
    }

    pub fn maps(&self) -> View<ConfigMap> {
        self.cache().follow(self.admin.here())
    }

    /// Runs a controller that notes its keys in the log.
    pub fn add<K: 'static>(&self, controller: Controller<K>) {
        self.runtime.add(self.log.job(controller)).unwrap();
    }

    /// Puts a map, and waits until it is reconciled.
    pub async fn reconciled_map(&self, name: &str, body: &str) -> Value {
        self.log
            .wakes(name, self.admin.put("configmaps", name, body))
            .await;
        self.admin.get("configmaps", name).await
    }
}

pub async fn serving_runtime(cluster: &Cluster) -> Runtime {
    let builder = Runtime::builder(cluster)
        .serve("127.0.0.1:0")
        .shutdown_deadline(seconds(2));
    builder.start().await.unwrap()
}

pub fn client_of(runtime: &Runtime) -> kube::Client {
    plain(runtime.address().unwrap().port())
}

pub async fn series_of(runtime: &Runtime, family: &str, parts: &[&str]) -> Vec<f64> {
    series(&text(&client_of(runtime), "/metrics").await, family, parts)
}
