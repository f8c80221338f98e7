//! Applies YAML to a test's control plane.

use std::time::Duration;

use kube::{
    Api, ResourceExt,
    api::{DynamicObject, Patch, PatchParams},
};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::{BoxError, cluster::Cluster, connection::ResourceName};

const SERVED_LIMIT: Duration = Duration::from_secs(60);

pub(super) async fn apply(cluster: &Cluster, manifests: &str) -> Result<(), BoxError> {
    let discovery = cluster.connection().discovery();
    for document in serde_saphyr::from_multiple::<Value>(manifests)?
        .into_iter()
        .filter(|document| !document.is_null())
    {
        let object: DynamicObject = serde_json::from_value(document)?;
        let types = object
            .types
            .clone()
            .ok_or("an object has no apiVersion and kind")?;
        let (group, version) = types
            .api_version
            .split_once('/')
            .unwrap_or(("", &types.api_version));
        let served = patiently(async || {
            discovery
                .version(&discovery.kind(group, &types.kind).await?.name, version)
                .await
        })
        .await?;
        let api: Api<DynamicObject> = match served.namespaced {
            true => Api::namespaced_with(
                cluster.client(),
                object.metadata.namespace.as_deref().unwrap_or("default"),
                &served.api_resource(),
            ),
            false => Api::all_with(cluster.client(), &served.api_resource()),
        };
        let params = PatchParams::apply("watchkeeper-testing").force();
        let applied = api
            .patch(&object.name_any(), &params, &Patch::Apply(&object))
            .await;
        applied.map_err(|error| {
            format!(
                "cannot apply {} {}: {}",
                types.kind,
                object.name_any(),
                crate::connection::explain(&error)
            )
        })?;
        if types.kind == "CustomResourceDefinition" {
            let name: ResourceName = object.name_any().parse()?;
            patiently(async || discovery.resource(&name).await).await?;
        }
    }
    Ok(())
}

async fn patiently<T, E>(attempt: impl AsyncFn() -> Result<T, E>) -> Result<T, E> {
    let deadline = Instant::now() + SERVED_LIMIT;
    loop {
        match attempt().await {
            Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(100)).await,
            result => return result,
        }
    }
}
