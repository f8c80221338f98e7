//! The writes that most reconcilers make, one call each.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{
    Client, Resource, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
    core::{OwnerRefExt, Request},
    runtime::events::{Event, EventType, Recorder, Reporter},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use super::set_condition;

/// The API refuses an Event with a longer note.
const MAX_NOTE_BYTES: usize = 1024;

/// A type whose objects know their own URL.
pub trait Writable: Resource<DynamicType = ()> + Serialize + DeserializeOwned + Clone {}

impl<K: Resource<DynamicType = ()> + Serialize + DeserializeOwned + Clone> Writable for K {}

/// Writes objects to their own namespace and name. Within a reconcile, the next reconcile of the
/// same key sees each write in the cache. Every method fails as kube's does when the server refuses.
#[derive(Clone)]
pub struct Writer {
    client: Client,
    manager: String,
    recorder: Recorder,
}

fn request<K: Writable>(object: &K) -> Request {
    Request::new(K::url_path(&(), object.meta().namespace.as_deref()))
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
        self.send(request(object).create(
            &params,
            serde_json::to_vec(object).map_err(kube::Error::SerdeError)?,
        ))
        .await
    }

    /// Server-side applies an object, taking over the fields that it sets.
    pub async fn apply<K: Writable>(&self, object: &K) -> kube::Result<K> {
        let params = PatchParams::apply(&self.manager).force();
        self.send(request(object).patch(&object.name_any(), &params, &Patch::Apply(object)))
            .await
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
        let refused = |error| kube::Error::Service(Box::new(error));
        object
            .set_controller_reference(owner, &())
            .map_err(refused)?;
        if std::any::TypeId::of::<K::Scope>()
            != std::any::TypeId::of::<kube::core::ClusterResourceScope>()
        {
            object.meta_mut().namespace = object.namespace().or_else(|| owner.namespace());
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
        self.merge_status(
            object,
            json!({"metadata": {"uid": object.meta().uid}, "status": status}),
        )
        .await
    }

    /// Sets one condition in `status.conditions`, if that changes it. It fails with a conflict if
    /// `object` is out of date, so that no one else's condition is lost.
    pub async fn set_condition<K: Writable>(
        &self,
        object: &K,
        condition: Condition,
    ) -> kube::Result<K> {
        let mut json = serde_json::to_value(object).map_err(kube::Error::SerdeError)?;
        let conditions = json
            .pointer_mut("/status/conditions")
            .map(serde_json::Value::take)
            .unwrap_or_default();
        let conditions: Option<_> =
            serde_json::from_value(conditions).map_err(kube::Error::SerdeError)?;
        let mut conditions = conditions.unwrap_or_default();
        if !set_condition(&mut conditions, condition) {
            return Ok(object.clone());
        }
        let metadata = json!({"resourceVersion": object.meta().resource_version});
        self.merge_status(
            object,
            json!({"metadata": metadata, "status": {"conditions": conditions}}),
        )
        .await
    }

    /// Deletes this very object, and not a later one of the same name. One that is gone is no error.
    pub async fn delete<K: Writable>(&self, object: &K) -> kube::Result<()> {
        let params = DeleteParams::background().preconditions(Preconditions {
            uid: object.uid(),
            resource_version: None,
        });
        match self
            .send::<serde::de::IgnoredAny>(request(object).delete(&object.name_any(), &params))
            .await
        {
            Err(kube::Error::Api(status)) if status.is_not_found() || status.is_conflict() => {
                Ok(())
            }
            result => result.map(drop),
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
        let note = &note[..note.floor_char_boundary(MAX_NOTE_BYTES)];
        // kube folds Events into a series whatever their notes, and only the first note is kept.
        // The action is part of a series' identity, so this keeps different notes apart.
        let action = note[..note.floor_char_boundary(128)].into();
        let action = if note.is_empty() {
            reason.into()
        } else {
            action
        };
        let event = Event {
            type_,
            reason: reason.into(),
            note: Some(note.into()),
            action,
            secondary: None,
        };
        self.recorder.publish(&event, &object.object_ref(&())).await
    }

    async fn merge_status<K: Writable>(
        &self,
        object: &K,
        patch: serde_json::Value,
    ) -> kube::Result<K> {
        let params = PatchParams {
            field_manager: Some(self.manager.clone()),
            ..PatchParams::default()
        };
        self.send(request(object).patch_subresource(
            "status",
            &object.name_any(),
            &params,
            &Patch::Merge(patch),
        ))
        .await
    }

    async fn send<T: DeserializeOwned>(
        &self,
        request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
    ) -> kube::Result<T> {
        // `Client::request` would log a reply that does not decode, and it may be a Secret.
        let reply = self
            .client
            .request_text(request.map_err(kube::Error::BuildRequest)?)
            .await?;
        serde_json::from_str(&reply).map_err(kube::Error::SerdeError)
    }
}

impl std::fmt::Debug for Writer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Writer").field(&self.manager).finish()
    }
}
