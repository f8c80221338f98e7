//! The writes that most reconcilers make, one call each.

use std::any::TypeId;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{
    Client, Resource, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
    core::{ClusterResourceScope, OwnerRefExt, Request, Status, request},
    runtime::events::{Event, EventType, Recorder, Reporter},
};
use serde::{
    Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, json};

use super::{
    children::{ChildError, Claim, Known, description},
    json::items,
    status::{StatusError, StatusUpdate, with_conditions},
    target::{Current, Part, Target, Updated, send_quietly},
};
use crate::{cache::Entry, connection::is_object_name};

/// The API refuses an Event with a longer note.
const MAX_NOTE_BYTES: usize = 1024;
/// Or with a longer action.
const MAX_ACTION_BYTES: usize = 128;

/// A type whose objects know their own URL.
pub trait Writable: Resource<DynamicType = ()> + Serialize + DeserializeOwned + Clone {}

impl<K: Resource<DynamicType = ()> + Serialize + DeserializeOwned + Clone> Writable for K {}

/// Writes objects to their own namespace and name. A reconcile's later `get` and `list`, and the
/// next reconcile of the same key, see each write in the cache. Every method fails as kube's does when the server refuses.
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
    pub(crate) fn new(client: Client, manager: &str) -> Self {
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
    /// the owner's namespace unless it names one. An existing one that nothing controls is adopted.
    ///
    /// It reads the object first, for which the right to patch it is enough.
    ///
    /// # Errors
    /// A [`ChildError`] inside `kube::Error::Service` when another object controls it, or it is not
    /// in the namespace of an owner that has one.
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
        let namespace = if is_cluster_scoped {
            None
        } else {
            object.namespace().or(owner.namespace())
        };
        object.meta_mut().namespace.clone_from(&namespace);
        let name = object.name_any();
        let child = description(
            &K::kind(&()),
            namespace.as_deref().unwrap_or_default(),
            &name,
        );
        let refused = |error: ChildError| kube::Error::Service(error.into());
        let (Some(owner_uid), Some(_)) = (&owner.meta().uid, &owner.meta().name) else {
            return Err(refused(ChildError::UnknownOwner { child }));
        };
        if let Some(of_owner) = owner.namespace()
            && Some(&of_owner) != namespace.as_ref()
        {
            let namespace = of_owner;
            return Err(refused(ChildError::OutsideNamespace { child, namespace }));
        }
        let claim = Claim {
            target: self.target_of(&object)?,
            child: &child,
            owner_uid,
            adopts: true,
        };
        let manifest = serde_json::to_value(&object).map_err(kube::Error::SerdeError)?;
        match claim.apply(manifest, Known::Nothing).await {
            Ok(stored) => serde_json::from_value(stored).map_err(kube::Error::SerdeError),
            Err(ChildError::Request { source, .. }) => Err(*source),
            Err(error) => Err(refused(error)),
        }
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

    /// Sets one condition in `status.conditions`, and returns the object as it is stored then. It
    /// goes by what the server has, so `object` may be out of date. Other conditions are kept, and
    /// nothing is written if this one is there already.
    ///
    /// # Errors
    /// Also when the object is gone, or its schema has no place for conditions.
    pub async fn set_condition<K: Writable>(
        &self,
        object: &K,
        condition: Condition,
    ) -> kube::Result<K> {
        let known = json!({"metadata": {"uid": object.meta().uid}});
        let mut current = Current::new(self.target_of(object)?, known);
        let patch = |stored: &Value| {
            let conditions = items(&stored["status"]["conditions"]);
            let conditions = with_conditions(conditions, [condition.clone()], &[])?;
            Some(json!({"status": {"conditions": conditions}}))
        };
        if !current.refresh(Part::Status).await?
            || current.update(Part::Status, patch).await? == Updated::Gone
        {
            let message = format!("{} {} no longer exists", K::kind(&()), object.name_any());
            let status = Status::failure(&message, "NotFound").with_code(404);
            return Err(kube::Error::Api(status.boxed()));
        }
        if current.object["status"]["conditions"].is_null() {
            let dropped = StatusError::Dropped("conditions".into());
            return Err(kube::Error::Service(dropped.into()));
        }
        serde_json::from_value(current.object).map_err(kube::Error::SerdeError)
    }

    /// Writes a status in one request, with `observedGeneration`, and returns whether it had to.
    /// It is compared with that of `object`, which a reconcile's primary view keeps up to date. If
    /// the object has changed meanwhile, the update is made to the newer one. One that is gone is no error.
    ///
    /// # Errors
    /// When the server refuses, or drops a field that its schema lacks.
    pub async fn write_status<K>(
        &self,
        object: &Entry<K>,
        status: &StatusUpdate,
    ) -> Result<bool, StatusError> {
        let Some(mut current) = self.current(object).await? else {
            return Ok(false);
        };
        Ok(status.write(&mut current, object.generation()).await? == Updated::Written)
    }

    /// The whole of a cached object, to write to. `None` if it turns out to be gone.
    pub(crate) async fn current<K>(
        &self,
        entry: &Entry<K>,
    ) -> Result<Option<Current>, StatusError> {
        let target = Target::of(self.client.clone(), &self.manager, entry);
        let mut current = Current::new(target, entry.to_value()?);
        if !entry.has_body() && !current.refresh(Part::Status).await? {
            return Ok(None);
        }
        Ok(Some(current))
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

    fn target_of<K: Writable>(&self, object: &K) -> kube::Result<Target> {
        let name = object.name_any();
        if !is_object_name(&name) {
            let invalid = request::Error::Validation(format!("{name:?} is no object's name"));
            return Err(kube::Error::BuildRequest(invalid));
        }
        let collection = K::url_path(&(), object.meta().namespace.as_deref());
        Ok(Target::new(
            self.client.clone(),
            &self.manager,
            &collection,
            &name,
        ))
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
        request: Result<http::Request<Vec<u8>>, request::Error>,
    ) -> kube::Result<T> {
        let request = request.map_err(kube::Error::BuildRequest)?;
        send_quietly(&self.client, request).await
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

fn truncate(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}
