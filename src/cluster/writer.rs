//! The writes that most reconcilers make, one call each.

use std::any::TypeId;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{
    Client, Resource, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
    core::{ClusterResourceScope, OwnerRefExt, Request},
    runtime::events::{Event, EventType, Recorder, Reporter},
};
use serde::{
    Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, json};

use super::condition::set_condition;

/// The API refuses an Event with a longer note.
const MAX_NOTE_BYTES: usize = 1024;
/// Or with a longer action.
const MAX_ACTION_BYTES: usize = 128;

/// A type whose objects know their own URL.
pub trait Writable: Resource<DynamicType = ()> + Serialize + DeserializeOwned + Clone {}

impl<K: Resource<DynamicType = ()> + Serialize + DeserializeOwned + Clone> Writable for K {}

/// Writes objects to their own namespace and name. Within a reconcile, the next reconcile of the
/// same key sees each write in the cache. Every method fails as kube's does when the server refuses.
///
/// ```no_run
/// use watchkeeper::{
///     cluster::Cluster,
///     k8s_openapi::api::{apps::v1::Deployment, core::v1::Service},
///     kube,
/// };
///
/// async fn publish(cluster: &Cluster, owner: &Deployment, service: Service) -> kube::Result<()> {
///     let writer = cluster.writer("publisher");
///     writer.apply_owned(owner, service).await?;
///     writer.event(owner, "Published", "It has a Service").await
/// }
/// ```
#[derive(Clone)]
pub struct Writer {
    client: Client,
    manager: String,
    recorder: Recorder,
}

impl Writer {
    pub(super) fn new(client: Client, manager: &str) -> Self {
        let reporter = Reporter {
            controller: manager.into(),
            instance: None,
        };
        Self {
            recorder: Recorder::new(client.clone(), reporter),
            client,
            manager: manager.into(),
        }
    }

    /// Creates an object, which may have a `generateName`.
    pub async fn create<K: Writable>(&self, object: &K) -> kube::Result<K> {
        let params = PostParams {
            field_manager: Some(self.manager.clone()),
            ..PostParams::default()
        };
        let body = serde_json::to_vec(object).map_err(kube::Error::SerdeError)?;
        self.send(collection_of(object).create(&params, body)).await
    }

    /// Server-side applies an object, taking over the fields that it sets.
    pub async fn apply<K: Writable>(&self, object: &K) -> kube::Result<K> {
        let params = PatchParams::apply(&self.manager).force();
        let patch = Patch::Apply(object);
        let request = collection_of(object).patch(&object.name_any(), &params, &patch);
        self.send(request).await
    }

    /// Like [`apply`](Self::apply), with `owner` as the object's controller. The object goes into
    /// the owner's namespace unless it names one.
    pub async fn apply_owned<K: Writable>(
        &self,
        owner: &impl Resource<DynamicType = ()>,
        mut object: K,
    ) -> kube::Result<K>
    where
        K::Scope: 'static,
    {
        let owned = object.set_controller_reference(owner, &());
        owned.map_err(|error| kube::Error::Service(Box::new(error)))?;
        let is_cluster_scoped = TypeId::of::<K::Scope>() == TypeId::of::<ClusterResourceScope>();
        if !is_cluster_scoped && object.meta().namespace.is_none() {
            object.meta_mut().namespace = owner.namespace();
        }
        self.apply(&object).await
    }

    /// Merges `status` into an object's status. It fails if the object has been created anew.
    pub async fn patch_status<K: Writable>(
        &self,
        object: &K,
        status: impl Serialize,
    ) -> kube::Result<K> {
        let status = serde_json::to_value(status).map_err(kube::Error::SerdeError)?;
        let patch = json!({"metadata": {"uid": object.meta().uid}, "status": status});
        self.merge_status(object, patch).await
    }

    /// Sets one condition in `status.conditions`, if that changes it. It fails with a conflict if
    /// `object` is out of date, so that no one else's condition is lost.
    pub async fn set_condition<K: Writable>(
        &self,
        object: &K,
        condition: Condition,
    ) -> kube::Result<K> {
        let mut conditions = conditions_of(object).map_err(kube::Error::SerdeError)?;
        if !set_condition(&mut conditions, condition) {
            return Ok(object.clone());
        }
        let metadata = json!({"resourceVersion": object.meta().resource_version});
        let patch = json!({"metadata": metadata, "status": {"conditions": conditions}});
        self.merge_status(object, patch).await
    }

    /// Deletes this very object, and not a later one of the same name. One that is gone is no error.
    pub async fn delete<K: Writable>(&self, object: &K) -> kube::Result<()> {
        let params = DeleteParams::background().preconditions(Preconditions {
            uid: object.uid(),
            resource_version: None,
        });
        let request = collection_of(object).delete(&object.name_any(), &params);
        match self.send(request).await {
            Ok(IgnoredAny) => Ok(()),
            // A conflict says that the name now belongs to another uid.
            Err(kube::Error::Api(status)) if status.is_not_found() || status.is_conflict() => {
                Ok(())
            }
            Err(error) => Err(error),
        }
    }

    /// Records a Normal Event about an object. `reason` is one word in UpperCamelCase.
    pub async fn event(
        &self,
        object: &impl Resource<DynamicType = ()>,
        reason: &str,
        note: &str,
    ) -> kube::Result<()> {
        self.publish(object, EventType::Normal, reason, note).await
    }

    /// Records a Warning Event about an object.
    pub async fn warning(
        &self,
        object: &impl Resource<DynamicType = ()>,
        reason: &str,
        note: &str,
    ) -> kube::Result<()> {
        self.publish(object, EventType::Warning, reason, note).await
    }

    async fn publish(
        &self,
        object: &impl Resource<DynamicType = ()>,
        type_: EventType,
        reason: &str,
        note: &str,
    ) -> kube::Result<()> {
        let note = truncate(note, MAX_NOTE_BYTES);
        // kube folds Events into a series whatever their notes, and only the first note is kept.
        // The action is part of a series' identity, so this keeps different notes apart.
        let action = if note.is_empty() {
            reason
        } else {
            truncate(note, MAX_ACTION_BYTES)
        };
        let event = Event {
            type_,
            reason: reason.into(),
            note: Some(note.into()),
            action: action.into(),
            secondary: None,
        };
        self.recorder.publish(&event, &object.object_ref(&())).await
    }

    async fn merge_status<K: Writable>(&self, object: &K, patch: Value) -> kube::Result<K> {
        let params = PatchParams {
            field_manager: Some(self.manager.clone()),
            ..PatchParams::default()
        };
        let name = object.name_any();
        let patch = Patch::Merge(patch);
        let request = collection_of(object).patch_subresource("status", &name, &params, &patch);
        self.send(request).await
    }

    async fn send<T: DeserializeOwned>(
        &self,
        request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
    ) -> kube::Result<T> {
        let request = request.map_err(kube::Error::BuildRequest)?;
        // `Client::request` would log a reply that does not decode, and it may be a Secret.
        let reply = self.client.request_text(request).await?;
        serde_json::from_str(&reply).map_err(kube::Error::SerdeError)
    }
}

impl std::fmt::Debug for Writer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Writer").field(&self.manager).finish()
    }
}

/// Builds requests for the resource and the namespace of `object`.
fn collection_of<K: Writable>(object: &K) -> Request {
    Request::new(K::url_path(&(), object.meta().namespace.as_deref()))
}

/// `status.conditions`, which no trait gives access to.
fn conditions_of(object: &impl Serialize) -> serde_json::Result<Vec<Condition>> {
    let mut json = serde_json::to_value(object)?;
    match json.pointer_mut("/status/conditions") {
        None | Some(Value::Null) => Ok(Vec::new()),
        Some(conditions) => serde_json::from_value(conditions.take()),
    }
}

fn truncate(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}
