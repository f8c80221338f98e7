//! Short ways to arrange a cluster. Bodies are YAML or JSON text without `apiVersion` and `kind`.

use std::fmt::Display;

use kube::api::{DynamicObject, Patch, PatchParams};
use watchkeeper::cluster::Cluster;

use super::*;

pub const POD: &str = "spec: {containers: [{name: c, image: i}]}";

#[derive(Clone)]
pub struct Admin {
    pub cluster: Cluster,
    pub namespace: String,
}

fn outcome(result: kube::Result<DynamicObject>) -> Result<Value, String> {
    result
        .map(|object| json!(object))
        .map_err(|error| match error {
            kube::Error::Api(status) => format!("{} {}", status.code, status.message),
            other => other.to_string(),
        })
}

/// A controller reference to an object.
pub fn reference(owner: &Value) -> Value {
    let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
    json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid, "controller": true})
}

/// `body` with an owner.
pub fn under(reference: Value, body: &str) -> Value {
    let mut body = yaml(body);
    body["metadata"]["ownerReferences"] = json!([reference]);
    body
}

impl Admin {
    pub async fn new(plane: &ControlPlane, namespace: &str) -> Self {
        Self {
            cluster: plane.cluster().await.unwrap(),
            namespace: String::new(),
        }
        .within(namespace)
        .await
    }

    /// The same administrator in another namespace, which is created.
    pub async fn within(&self, namespace: &str) -> Self {
        let _ = self.create("namespaces", namespace, "{}").await;
        Self {
            namespace: namespace.into(),
            ..self.clone()
        }
    }

    async fn api(&self, resource: &str) -> kube::Api<DynamicObject> {
        let name = resource.parse().unwrap();
        eventually(resource, async || {
            self.cluster.cache().api(&name, Some(&self.namespace)).await
        })
        .await
    }

    async fn object(
        &self,
        resource: &str,
        name: &str,
        body: impl Display,
    ) -> (kube::Api<DynamicObject>, DynamicObject) {
        let (api, text) = (self.api(resource).await, body.to_string());
        let served = self
            .cluster
            .connection()
            .discovery()
            .resource(&resource.parse().unwrap())
            .await
            .unwrap();
        let mut body = serde_json::from_str(&text).unwrap_or_else(|_| yaml(&text));
        (body["apiVersion"], body["kind"], body["metadata"]["name"]) = (
            served.api_version().into(),
            (*served.kind).into(),
            name.into(),
        );
        (api, serde_json::from_value(body).unwrap())
    }

    pub async fn create(
        &self,
        resource: &str,
        name: &str,
        body: impl Display,
    ) -> Result<Value, String> {
        let (api, object) = self.object(resource, name, body).await;
        outcome(api.create(&Default::default(), &object).await)
    }

    pub async fn try_put(
        &self,
        resource: &str,
        name: &str,
        body: impl Display,
    ) -> Result<Value, String> {
        let (api, object) = self.object(resource, name, body).await;
        outcome(
            api.patch(
                name,
                &PatchParams::apply("test").force(),
                &Patch::Apply(&object),
            )
            .await,
        )
    }

    /// Creates or replaces.
    pub async fn put(&self, resource: &str, name: &str, body: impl Display) -> Value {
        self.try_put(resource, name, body).await.unwrap()
    }

    /// A merge patch. `name` may go on with `/subresource`.
    pub async fn patch(
        &self,
        resource: &str,
        name: &str,
        body: impl Display,
    ) -> Result<Value, String> {
        let (api, params, patch) = (
            self.api(resource).await,
            PatchParams::default(),
            Patch::Merge(yaml(&body.to_string())),
        );
        outcome(match name.split_once('/') {
            Some((name, subresource)) => {
                api.patch_subresource(subresource, name, &params, &patch)
                    .await
            }
            None => api.patch(name, &params, &patch).await,
        })
    }

    /// Null if there is none.
    pub async fn get(&self, resource: &str, name: &str) -> Value {
        json!(self.api(resource).await.get_opt(name).await.unwrap())
    }

    pub async fn list(&self, resource: &str) -> Vec<Value> {
        self.api(resource)
            .await
            .list(&Default::default())
            .await
            .unwrap()
            .iter()
            .map(|object| json!(object))
            .collect()
    }

    pub async fn try_delete(&self, resource: &str, name: &str) -> kube::Result<()> {
        self.api(resource)
            .await
            .delete(name, &Default::default())
            .await
            .map(drop)
    }

    pub async fn delete(&self, resource: &str, name: &str) {
        self.try_delete(resource, name).await.unwrap();
    }

    /// The manifest of a CRD named `KINDs.GROUP` with no schema, a status, and these further words:
    /// `Cluster`, `scale`, `v2`.
    pub fn definition(name: &str, options: &str) -> Value {
        let (plural, group) = name.split_once('.').unwrap();
        let (kind, has) = (
            plural[..1].to_uppercase() + &plural[1..plural.len() - 1],
            |word| words(options).contains(&word),
        );
        let mut subresources = json!({"status": {}});
        if has("scale") {
            subresources["scale"] = json!({"specReplicasPath": ".spec.instances", "statusReplicasPath": ".status.instances"});
        }
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let version = |name, served| json!({"name": name, "served": served, "storage": served, "schema": schema, "subresources": subresources});
        let (scope, versions) = (
            if has("Cluster") {
                "Cluster"
            } else {
                "Namespaced"
            },
            [version("v1", !has("v2")), version("v2", has("v2"))],
        );
        json!({"spec": {"group": group, "scope": scope, "names": {"plural": plural, "kind": kind}, "versions": versions}})
    }

    pub async fn crd(&self, name: &str, options: &str) {
        self.put("crds", name, Self::definition(name, options))
            .await;
        self.api(name).await;
    }

    /// Sets the rules of the ServiceAccount named like this namespace, here or everywhere. Each is
    /// `VERBS:RESOURCE`, as in `get,list:deployments.apps/scale`.
    pub async fn grant(&self, everywhere: bool, rules: &[&str]) {
        let rule = |rule: &&str| {
            let (verbs, target) = rule.split_once(':').unwrap();
            let (resource, subresource) = target.split_at(target.find('/').unwrap_or(target.len()));
            let (plural, group) = resource.split_once('.').unwrap_or((resource, ""));
            json!({"apiGroups": [group], "resources": [format!("{plural}{subresource}")], "verbs": verbs.split(',').collect::<Vec<_>>()})
        };
        let (kind, name) = (
            if everywhere { "ClusterRole" } else { "Role" },
            &self.namespace,
        );
        self.put(
            kind,
            name,
            json!({"rules": rules.iter().map(rule).collect::<Vec<_>>()}),
        )
        .await;
        let subjects = json!([{"kind": "ServiceAccount", "name": name, "namespace": name}]);
        let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": name});
        self.put(
            &format!("{kind}Binding"),
            name,
            json!({"roleRef": role, "subjects": subjects}),
        )
        .await;
    }

    /// A token of the ServiceAccount named like this namespace.
    pub async fn token(&self, plane: &ControlPlane, audiences: &[&str]) -> String {
        self.put("serviceaccounts", &self.namespace, "{}").await;
        plane
            .token_of(&self.namespace, &self.namespace, audiences)
            .await
            .unwrap()
    }

    /// Open watches of a resource, by the API server's own count.
    pub async fn watches(&self, resource: &str) -> f64 {
        let (plural, group) = resource.split_once('.').unwrap_or((resource, ""));
        let labels = [
            format!("group='{group}'"),
            format!("resource='{plural}'"),
            "verb='WATCH'".into(),
        ];
        series(
            &text(&self.cluster.client(), "/metrics").await,
            "apiserver_longrunning_requests",
            &labels.each_ref().map(|label| &**label),
        )
        .iter()
        .sum()
    }

    /// Waits until a condition of an object's current generation has this reason, and returns the status.
    pub async fn condition(&self, resource: &str, name: &str, kind: &str, reason: &str) -> Value {
        eventually(
            &format!("{name} has {kind} for the reason {reason}"),
            async || {
                let object = self.get(resource, name).await;
                let found = object["status"]["conditions"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .any(|c| c["type"] == kind && c["reason"] == reason);
                let is_current =
                    object["status"]["observedGeneration"] == object["metadata"]["generation"];
                if found && is_current {
                    Ok(object["status"].clone())
                } else {
                    Err(object["status"].to_string())
                }
            },
        )
        .await
    }

    /// `status.used` of the quota named `q`.
    pub async fn used(&self, key: &str) -> Value {
        self.get("resourcequotas", "q").await["status"]["used"][key].clone()
    }

    pub async fn comes_to_use(&self, key: &str, amount: &str) {
        within(
            2 * MINUTE,
            &format!("{key} is {amount} in {}", self.namespace),
            async || equal(self.used(key).await, amount),
        )
        .await;
    }

    pub async fn events(&self, reason: &str) -> Vec<String> {
        let events = self
            .list("events")
            .await
            .into_iter()
            .filter(|event| event["reason"] == reason);
        events
            .map(|event| event["message"].as_str().unwrap().into())
            .collect()
    }
}
