//! One declared child, and how it is doing.

use std::{fmt, sync::Arc};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::cluster::Readiness;

type IsReady = dyn Fn(&Value) -> bool + Send + Sync;

/// An object that its owner should have: a typed one, a `DynamicObject`, or plain JSON with
/// `apiVersion`, `kind` and `metadata.name`. It goes into its owner's namespace unless it names one.
///
/// ```
/// use watchkeeper::{cluster::Child, k8s_openapi::api::{apps::v1::Deployment, batch::v1::Job}};
///
/// # fn demo(job: Job, deployment: Deployment) {
/// let has_succeeded = |job: &Job| job.status.as_ref().is_some_and(|status| status.succeeded > Some(0));
/// let migration = Child::new(job).ready_when(has_succeeded);
/// let server = Child::new(deployment).stage(1);
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Child {
    pub(super) object: Result<Value, Arc<serde_json::Error>>,
    pub(super) stage: i32,
    pub(super) adopts: bool,
    /// Its cluster's transport, unless that is the owner's.
    pub(super) server: Option<u64>,
    pub(super) is_ready: Option<Arc<IsReady>>,
}

impl Child {
    /// Only the fields that `object` sets are applied and mended. Its status is left out.
    pub fn new(object: impl Serialize) -> Self {
        Self {
            object: serde_json::to_value(object).map_err(Arc::new),
            stage: 0,
            adopts: false,
            server: None,
            is_ready: None,
        }
    }

    /// It is applied, and mended, only while every child of a lower stage is ready. Default: 0.
    /// Within a stage, children are applied in the order in which they were declared.
    pub fn stage(self, stage: i32) -> Self {
        Self { stage, ..self }
    }

    /// Takes over an existing object of its name that nothing controls. By default that is a
    /// [`NameTaken`](super::ChildError::NameTaken), as one that another object controls always is.
    pub fn adopt(self) -> Self {
        Self {
            adopts: true,
            ..self
        }
    }

    pub(in crate::cluster) fn on_server(self, server: u64) -> Self {
        Self {
            server: Some(server),
            ..self
        }
    }

    /// Judges it by `test`, in place of [`Readiness::of`]. One that does not fit `K` is not ready.
    pub fn ready_when<K: DeserializeOwned>(
        self,
        test: impl Fn(&K) -> bool + Send + Sync + 'static,
    ) -> Self {
        let is_ready =
            move |object: &Value| K::deserialize(object).is_ok_and(|object| test(&object));
        Self {
            is_ready: Some(Arc::new(is_ready)),
            ..self
        }
    }
}

impl<T: Serialize> From<T> for Child {
    fn from(object: T) -> Self {
        Self::new(object)
    }
}

/// It leaves the object out, which may be a Secret.
impl fmt::Debug for Child {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Child");
        fields.field("stage", &self.stage).finish_non_exhaustive()
    }
}

/// How one child is doing after an apply.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ChildState {
    /// Its kind.
    pub kind: String,
    /// Its namespace, empty for a cluster-scoped one.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// One that waits for a lower stage is `Reconciling`, with the reason `Waiting`.
    pub readiness: Readiness,
}
