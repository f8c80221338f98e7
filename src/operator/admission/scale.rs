//! The object behind a request to the scale subresource. Such a request carries only a Scale, and
//! rules read the whole object.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::Api;
use serde_json::Value;

use crate::{
    cache::{self, Mode, Scope},
    cluster::Cluster,
    connection::{ResourceName, Served, explain},
};

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error(transparent)]
    Read(#[from] cache::Error),
    #[error("the object is gone")]
    Gone,
    #[error("scaling needs the CRD: {}", explain(.0))]
    Definition(#[source] kube::Error),
    #[error("the CRD has no scale subresource in {0}")]
    NotScalable(String),
}

/// What a Scale asks for. It leaves a zero out.
pub(super) fn replicas(scale: &Value) -> i64 {
    scale["spec"]["replicas"].as_i64().unwrap_or(0)
}

/// Reads an object from the server. Returns it as it is, and as it would be with these replicas.
/// `scaled_as` is the version that the writer has addressed.
pub(super) async fn before_and_after(
    cluster: &Cluster,
    resource: &ResourceName,
    scaled_as: &str,
    namespace: &str,
    name: &str,
    replicas: i64,
) -> Result<(Value, Value), Error> {
    let scope = Scope::namespace(namespace).mode(Mode::Full);
    let view = cluster.cache().live_resource(resource.clone(), scope);
    let entry = view.read_one(namespace, name).await?.ok_or(Error::Gone)?;
    let before: Value = entry.decode()?;
    let path = replicas_path(cluster, entry.served(), scaled_as).await?;
    let mut after = before.clone();
    set_field(&mut after, &path, replicas.into());
    Ok((before, after))
}

/// The CRD is read each time, as it may have changed since the last.
async fn replicas_path(
    cluster: &Cluster,
    served: &Served,
    scaled_as: &str,
) -> Result<String, Error> {
    if served.name.is_builtin() {
        return Ok(".spec.replicas".into());
    }
    let definitions = Api::<CustomResourceDefinition>::all(cluster.client());
    let definition = definitions
        .get(served.name.as_str())
        .await
        .map_err(Error::Definition)?;
    // Without a webhook to convert them, all versions have the same fields, and the writer's says
    // which one is set. With one, only the version that was read can say where it ends up.
    let conversion = definition.spec.conversion;
    let is_converted = conversion.is_some_and(|conversion| conversion.strategy != "None");
    let name = if is_converted {
        &served.version
    } else {
        scaled_as
    };
    let mut versions = definition.spec.versions.into_iter();
    let version = versions.find(|version| version.name == name);
    let scale = version.and_then(|version| version.subresources?.scale);
    let scale = scale.ok_or_else(|| Error::NotScalable(name.into()))?;
    Ok(scale.spec_replicas_path)
}

/// Sets the field at a path such as `.spec.replicas`, and makes the objects on the way to it.
fn set_field(object: &mut Value, path: &str, value: Value) {
    let mut slot = object;
    for field in path.split('.').skip(1) {
        // Indexing turns null into an object, and panics on any other value.
        if !slot.is_object() {
            *slot = Value::Null;
        }
        slot = &mut slot[field];
    }
    *slot = value;
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_field_is_set_through_whatever_is_on_its_path() {
        let mut object = json!({"spec": {"size": 1, "pool": "text"}});
        set_field(&mut object, ".spec.pool.replicas", 3.into());
        assert_eq!(
            object,
            json!({"spec": {"size": 1, "pool": {"replicas": 3}}})
        );
    }
}
