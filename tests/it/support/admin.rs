//! Short ways to read and write objects. Bodies are YAML or JSON without `apiVersion` and `kind`.

use std::fmt::Display;

use kube::api::{DynamicObject, Patch, PatchParams, PostParams};
use watchkeeper::{
    cache::{Cache, Scope},
    cluster::Cluster,
};

use super::*;

/// A client with every right, at work in one namespace.
#[derive(Clone)]
pub struct Admin {
    pub cluster: Cluster,
    pub namespace: String,
}

/// The object, or the refusal as `CODE MESSAGE` for a test to look into.
fn outcome(result: kube::Result<DynamicObject>) -> Result<Value, String> {
    match result {
        Ok(object) => Ok(json!(object)),
        Err(kube::Error::Api(status)) => Err(format!("{} {}", status.code, status.message)),
        Err(other) => Err(other.to_string()),
    }
}

impl Admin {
    pub async fn new(plane: &ControlPlane, namespace: &str) -> Self {
        let nowhere = Self {
            cluster: plane.cluster().await.unwrap(),
            namespace: String::new(),
        };
        nowhere.within(namespace).await
    }

    /// An administrator of the [`shared`] control plane.
    pub async fn shared(namespace: &str) -> Self {
        Self::new(shared().await, namespace).await
    }

    /// The same administrator in another namespace, which is created unless it exists.
    pub async fn within(&self, namespace: &str) -> Self {
        if let Err(refusal) = self.create("namespaces", namespace, "{}").await {
            assert_contains(refusal, "already exists");
        }
        Self {
            namespace: namespace.into(),
            ..self.clone()
        }
    }

    pub fn cache(&self) -> &Cache {
        self.cluster.cache()
    }

    /// The scope of this namespace.
    pub fn here(&self) -> Scope {
        Scope::namespace(&self.namespace)
    }

    pub async fn api(&self, resource: &str) -> kube::Api<DynamicObject> {
        let name = resource.parse().unwrap();
        eventually(resource, async || {
            self.cache().api(&name, Some(&self.namespace)).await
        })
        .await
    }

    async fn object(&self, resource: &str, name: &str, body: impl Display) -> DynamicObject {
        let discovery = self.cluster.connection().discovery();
        let served = discovery
            .resource(&resource.parse().unwrap())
            .await
            .unwrap();
        let text = body.to_string();
        let mut body = serde_json::from_str(&text).unwrap_or_else(|_| yaml(&text));
        body["apiVersion"] = served.api_version().into();
        body["kind"] = (*served.kind).into();
        body["metadata"]["name"] = name.into();
        serde_json::from_value(body).unwrap()
    }

    pub async fn create(
        &self,
        resource: &str,
        name: &str,
        body: impl Display,
    ) -> Result<Value, String> {
        let api = self.api(resource).await;
        let object = self.object(resource, name, body).await;
        outcome(api.create(&Default::default(), &object).await)
    }

    /// A dry run of a create.
    pub async fn dry_create(
        &self,
        resource: &str,
        name: &str,
        body: impl Display,
    ) -> Result<Value, String> {
        let api = self.api(resource).await;
        let object = self.object(resource, name, body).await;
        let params = PostParams {
            dry_run: true,
            ..PostParams::default()
        };
        outcome(api.create(&params, &object).await)
    }

    pub async fn try_put(
        &self,
        resource: &str,
        name: &str,
        body: impl Display,
    ) -> Result<Value, String> {
        let api = self.api(resource).await;
        let object = self.object(resource, name, body).await;
        let params = PatchParams::apply("test").force();
        outcome(api.patch(name, &params, &Patch::Apply(&object)).await)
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
        let api = self.api(resource).await;
        let params = PatchParams::default();
        let patch = Patch::Merge(yaml(&body.to_string()));
        outcome(match name.split_once('/') {
            Some((name, subresource)) => {
                api.patch_subresource(subresource, name, &params, &patch)
                    .await
            }
            None => api.patch(name, &params, &patch).await,
        })
    }

    /// A [patch](Self::patch) that has to succeed.
    pub async fn merge(&self, resource: &str, name: &str, body: impl Display) -> Value {
        self.patch(resource, name, body).await.unwrap()
    }

    /// Null if there is none.
    pub async fn get(&self, resource: &str, name: &str) -> Value {
        json!(self.api(resource).await.get_opt(name).await.unwrap())
    }

    pub async fn list(&self, resource: &str) -> Vec<Value> {
        let api = self.api(resource).await;
        let list = api.list(&Default::default()).await.unwrap();
        list.iter().map(|object| json!(object)).collect()
    }

    pub async fn try_delete(&self, resource: &str, name: &str) -> kube::Result<()> {
        let api = self.api(resource).await;
        api.delete(name, &Default::default()).await?;
        Ok(())
    }

    pub async fn delete(&self, resource: &str, name: &str) {
        self.try_delete(resource, name).await.unwrap();
    }

    pub async fn delete_if_present(&self, resource: &str, name: &str) {
        match self.try_delete(resource, name).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => {}
            other => other.unwrap(),
        }
    }

    /// Waits until the field at a JSON pointer is there, with this value.
    pub async fn comes_to_have(
        &self,
        resource: &str,
        name: &str,
        pointer: &str,
        value: impl Into<Value>,
    ) {
        let value = value.into();
        eventually(&format!("{pointer} of {name} is {value}"), async || {
            equal(
                self.get(resource, name).await.pointer(pointer),
                Some(&value),
            )
        })
        .await;
    }

    /// Open watches of a resource, by the API server's own count.
    pub async fn watches(&self, resource: &str) -> f64 {
        const FAMILY: &str = "apiserver_longrunning_requests";
        let metrics = text(&self.cluster.client(), "/metrics").await;
        let verb = "verb='WATCH'";
        let all = series(&metrics, FAMILY, &[verb]);
        assert!(!all.is_empty(), "the server does not count its watches");
        let (plural, group) = resource.split_once('.').unwrap_or((resource, ""));
        let group = format!("group='{group}'");
        let plural = format!("resource='{plural}'");
        series(&metrics, FAMILY, &[verb, &group, &plural])
            .iter()
            .sum()
    }

    pub async fn comes_to_watch(&self, resource: &str, count: u32) {
        eventually(&format!("{resource} has {count} watches"), async || {
            equal(self.watches(resource).await, f64::from(count))
        })
        .await;
    }

    /// Waits until a condition of the current generation has this reason, and returns the status.
    pub async fn condition(&self, resource: &str, name: &str, kind: &str, reason: &str) -> Value {
        let what = format!("{name} has {kind} for the reason {reason}");
        eventually(&what, async || {
            let object = self.get(resource, name).await;
            let status = &object["status"];
            let mut conditions = status["conditions"].as_array().into_iter().flatten();
            let is_found = conditions.any(|c| c["type"] == kind && c["reason"] == reason);
            let is_current = status["observedGeneration"] == object["metadata"]["generation"];
            if is_found && is_current {
                Ok(status.clone())
            } else {
                Err(status.to_string())
            }
        })
        .await
    }

    /// Waits until a FollowSet's Ready condition has this reason, and returns its status.
    pub async fn set_is(&self, name: &str, reason: &str) -> Value {
        self.condition(SETS, name, "Ready", reason).await
    }

    /// `status.used` of the quota named `q`.
    pub async fn used(&self, key: &str) -> Value {
        self.get("resourcequotas", "q").await["status"]["used"][key].clone()
    }

    pub async fn comes_to_use(&self, key: &str, amount: &str) {
        let what = format!("{key} is {amount} in {}", self.namespace);
        within(2 * MINUTE, &what, async || {
            equal(self.used(key).await, amount)
        })
        .await;
    }

    /// The messages of the Events with this reason.
    pub async fn events(&self, reason: &str) -> Vec<String> {
        let events = self.list("events").await;
        events
            .iter()
            .filter(|event| event["reason"] == reason)
            .map(|event| event["message"].as_str().unwrap().into())
            .collect()
    }

    pub async fn is_told(&self, reason: &str, part: &str) {
        within(2 * MINUTE, &format!("an Event says {part}"), async || {
            containing(self.events(reason).await.concat(), part)
        })
        .await;
    }
}
