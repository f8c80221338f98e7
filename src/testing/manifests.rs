//! Applies YAML to a test's control plane.

use std::time::Duration;

use kube::{
    Api, ResourceExt,
    api::{DynamicObject, Patch, PatchParams, TypeMeta},
};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::{
    BoxError,
    cluster::Cluster,
    connection::{DiscoveryError, ResourceName, explain},
};

const SERVED_LIMIT: Duration = Duration::from_secs(60);
const SERVED_PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("an object has no apiVersion and kind")]
    Untyped,
    #[error("cannot apply {kind} {name}: {}", explain(.source))]
    Refused {
        kind: String,
        name: String,
        source: kube::Error,
    },
}

/// Applies each document in turn. Errors of parsing and of discovery are passed on as they are.
pub(super) async fn apply(cluster: &Cluster, manifests: &str) -> Result<(), BoxError> {
    for document in serde_saphyr::from_multiple::<Value>(manifests)? {
        if !document.is_null() {
            apply_object(cluster, &serde_json::from_value(document)?).await?;
        }
    }
    Ok(())
}

async fn apply_object(cluster: &Cluster, object: &DynamicObject) -> Result<(), BoxError> {
    let types = object.types.as_ref().ok_or(Error::Untyped)?;
    let name = object.name_any();
    let client = cluster.client();
    let namespace = object.metadata.namespace.as_deref();
    let namespace = namespace.unwrap_or(client.default_namespace());
    let api = until_served(|| api_for(cluster, types, namespace)).await?;

    let params = PatchParams::apply("watchkeeper-testing").force();
    if let Err(source) = api.patch(&name, &params, &Patch::Apply(object)).await {
        let kind = types.kind.clone();
        return Err(Error::Refused { kind, name, source }.into());
    }
    if types.kind == "CustomResourceDefinition" {
        until_crd_is_served(cluster, &name).await?;
    }
    Ok(())
}

pub(super) async fn until_crd_is_served(cluster: &Cluster, name: &str) -> Result<(), BoxError> {
    let resource: ResourceName = name.parse()?;
    let discovery = cluster.connection().discovery();
    until_served(|| discovery.resource(&resource)).await?;
    Ok(())
}

async fn api_for(
    cluster: &Cluster,
    types: &TypeMeta,
    namespace: &str,
) -> Result<Api<DynamicObject>, DiscoveryError> {
    let api_version = &types.api_version;
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let discovery = cluster.connection().discovery();
    let preferred = discovery.kind(group, &types.kind).await?;
    let served = discovery.version(&preferred.name, version).await?;
    let resource = served.api_resource();
    if served.namespaced {
        Ok(Api::namespaced_with(cluster.client(), namespace, &resource))
    } else {
        Ok(Api::all_with(cluster.client(), &resource))
    }
}

/// Repeats a look at discovery, where a new CRD takes a moment to appear.
async fn until_served<T, F: Future<Output = Result<T, DiscoveryError>>>(
    look: impl Fn() -> F,
) -> Result<T, DiscoveryError> {
    let deadline = Instant::now() + SERVED_LIMIT;
    loop {
        match look().await {
            Err(_) if Instant::now() < deadline => sleep(SERVED_PAUSE).await,
            result => return result,
        }
    }
}
