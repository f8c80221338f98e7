//! Requests about one object of any kind, as plain JSON, so that no field is lost to a Rust type.

use http::{Method, header::CONTENT_TYPE};
use kube::{
    Client, Resource,
    api::{ApiResource, DynamicObject},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::json::{items, text, without_nulls};
use crate::{cache::Entry, connection::segment};

/// How often a write is tried while others keep changing its object.
pub(super) const TRIES: usize = 8;

/// What of an object a request is for.
#[derive(Clone, Copy)]
pub(super) enum Part {
    Whole,
    Status,
}

/// One name on one server, and the field manager that writes there.
pub(super) struct Target {
    client: Client,
    path: String,
    manager: String,
}

impl Target {
    /// `collection` is the path of the object's resource in its namespace.
    pub fn new(client: Client, manager: &str, collection: &str, name: &str) -> Self {
        Self {
            client,
            path: format!("{collection}/{}", segment(name)),
            manager: manager.into(),
        }
    }

    pub fn of<K>(client: Client, manager: &str, entry: &Entry<K>) -> Self {
        let collection = entry.served().path(entry.namespace());
        Self::new(client, manager, &collection, entry.name())
    }

    /// The object as it is stored now. A role that may only patch `part` is enough: the answer to
    /// a dry run of an empty patch is the object too.
    pub async fn read(&self, part: Part) -> kube::Result<Option<Value>> {
        match self.send(Method::GET, &self.path, JSON, &Value::Null).await {
            Err(kube::Error::Api(status)) if status.is_forbidden() => {
                self.read_by_patch(part).await
            }
            answer => if_found(answer),
        }
    }

    async fn read_by_patch(&self, part: Part) -> kube::Result<Option<Value>> {
        let url = self.url(part, "&dryRun=All");
        if_found(self.send(Method::PATCH, &url, MERGE, &json!({})).await)
    }

    /// Takes over the fields that `manifest` sets.
    pub async fn apply(&self, manifest: &Value) -> kube::Result<Value> {
        let url = self.url(Part::Whole, "&force=true");
        self.send(Method::PATCH, &url, APPLY, manifest).await
    }

    pub async fn merge(&self, part: Part, patch: &Value) -> kube::Result<Value> {
        self.send(Method::PATCH, &self.url(part, ""), MERGE, patch)
            .await
    }

    /// Deletes the object only if it is still in this very state. One that is not is no error.
    pub async fn delete_unchanged<K>(&self, entry: &Entry<K>) -> kube::Result<()> {
        let version = entry.resource_version().to_string();
        let options = json!({
            "propagationPolicy": "Background",
            "preconditions": {"uid": entry.uid(), "resourceVersion": version},
        });
        match self.send(Method::DELETE, &self.path, JSON, &options).await {
            Err(kube::Error::Api(status)) if status.is_not_found() || status.is_conflict() => {
                Ok(())
            }
            deleted => deleted.map(drop),
        }
    }

    fn url(&self, part: Part, more: &str) -> String {
        let subresource = match part {
            Part::Whole => "",
            Part::Status => "/status",
        };
        let manager = segment(&self.manager);
        format!("{}{subresource}?fieldManager={manager}{more}", self.path)
    }

    async fn send(
        &self,
        method: Method,
        url: &str,
        content_type: &str,
        body: &Value,
    ) -> kube::Result<Value> {
        let body = match body {
            Value::Null => Vec::new(),
            body => body.to_string().into_bytes(),
        };
        let request = http::Request::builder().method(method).uri(url);
        let request = request.header(CONTENT_TYPE, content_type).body(body);
        let request = request.map_err(kube::Error::HttpError)?;
        send_quietly(&self.client, request).await
    }
}

fn if_found(answer: kube::Result<Value>) -> kube::Result<Option<Value>> {
    match answer {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        answer => answer.map(Some),
    }
}

/// `Client::request` would log a reply that does not decode, and it may be a Secret.
pub(super) async fn send_quietly<T: DeserializeOwned>(
    client: &Client,
    request: http::Request<Vec<u8>>,
) -> kube::Result<T> {
    let reply = client.request_text(request).await?;
    serde_json::from_str(&reply).map_err(kube::Error::SerdeError)
}

const JSON: &str = "application/json";
const MERGE: &str = "application/merge-patch+json";
const APPLY: &str = "application/apply-patch+yaml";

/// The latest state that is known of one object. Each write through it is conditional on that state.
pub(crate) struct Current {
    target: Target,
    pub(super) object: Value,
}

/// What an update came to.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Updated {
    Unchanged,
    Written,
    /// The object is deleted, and its name may be another's by now.
    Gone,
}

impl Current {
    pub(super) fn new(target: Target, object: Value) -> Self {
        Self { target, object }
    }

    /// The reason of one of its conditions.
    pub fn reason_of(&self, kind: &str) -> Option<&str> {
        let mut conditions = items(&self.object["status"]["conditions"]).iter();
        conditions.find(|condition| condition["type"] == kind)?["reason"].as_str()
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        finalizers(&self.object).any(|other| other == name)
    }

    pub async fn add_finalizer(&mut self, name: &str) -> kube::Result<Updated> {
        self.update(Part::Whole, |object| {
            if finalizers(object).any(|other| other == name) {
                return None;
            }
            let all = Vec::from_iter(finalizers(object).chain([name]));
            Some(json!({"metadata": {"finalizers": all}}))
        })
        .await
    }

    pub async fn remove_finalizer(&mut self, name: &str) -> kube::Result<Updated> {
        self.update(Part::Whole, |object| {
            if finalizers(object).all(|other| other != name) {
                return None;
            }
            let others = Vec::from_iter(finalizers(object).filter(|other| *other != name));
            Some(json!({"metadata": {"finalizers": others}}))
        })
        .await
    }

    /// Reads the object again. False if it is gone.
    pub(super) async fn refresh(&mut self, part: Part) -> kube::Result<bool> {
        let uid = &self.object["metadata"]["uid"];
        let is_same = |object: &Value| uid.is_null() || object["metadata"]["uid"] == *uid;
        let Some(object) = self.target.read(part).await?.filter(is_same) else {
            return Ok(false);
        };
        self.object = object;
        Ok(true)
    }

    /// Sends the merge patch that `change` makes for the object. If that has changed meanwhile,
    /// `change` is asked again.
    pub(super) async fn update(
        &mut self,
        part: Part,
        change: impl Fn(&Value) -> Option<Value>,
    ) -> kube::Result<Updated> {
        let mut tries = 1;
        while let Some(mut patch) = change(&self.object) {
            patch["metadata"]["resourceVersion"] =
                self.object["metadata"]["resourceVersion"].clone();
            let status = match self.target.merge(part, &patch).await {
                Ok(object) => {
                    self.object = object;
                    return Ok(Updated::Written);
                }
                Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => status,
                Err(error) => return Err(error),
            };
            if !self.refresh(part).await? {
                return Ok(Updated::Gone);
            }
            // With the object still there, a 404 says that it has no such subresource.
            if status.code == 404 || tries == TRIES {
                return Err(kube::Error::Api(status));
            }
            tries += 1;
        }
        Ok(Updated::Unchanged)
    }
}

fn finalizers(object: &Value) -> impl Iterator<Item = &str> {
    items(&object["metadata"]["finalizers"]).iter().map(text)
}

/// A cluster-scoped object that a program keeps for itself, such as its CRD.
pub(crate) struct Singleton {
    target: Target,
    /// Its `apiVersion`, kind and name.
    head: Value,
}

impl Singleton {
    pub fn new(client: Client, manager: &str, resource: &ApiResource, name: &str) -> Self {
        let collection = DynamicObject::url_path(resource, None);
        Self {
            target: Target::new(client, manager, &collection, name),
            head: json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": {"name": name}}),
        }
    }

    /// The right to get or to patch it is enough.
    #[cfg(feature = "webhook")]
    pub async fn read(&self) -> kube::Result<Option<Value>> {
        self.target.read(Part::Whole).await
    }

    /// For a role that is known to have only the right to patch it.
    #[cfg(feature = "operator")]
    pub async fn read_by_patch(&self) -> kube::Result<Option<Value>> {
        self.target.read_by_patch(Part::Whole).await
    }

    /// Sends a merge patch, which replaces each list whole, whoever has written its items. If the
    /// object is not there and `may_create`, it is made of the patch. That is done by an apply, as
    /// the right to that can be limited to one name.
    pub async fn put(&self, mut patch: Value, may_create: bool) -> kube::Result<()> {
        match self.target.merge(Part::Whole, &patch).await {
            Err(kube::Error::Api(status)) if status.code == 404 && may_create => {
                for name in ["apiVersion", "kind"] {
                    patch[name] = self.head[name].clone();
                }
                patch["metadata"]["name"] = self.head["metadata"]["name"].clone();
                self.target.apply(&without_nulls(&patch)).await.map(drop)
            }
            merged => merged.map(drop),
        }
    }
}
