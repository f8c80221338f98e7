//! What the statuses of both custom resources have in common.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    cache::{self, Entry, State, View},
    cluster::{Writable, condition, set_condition},
    connection::explain,
    controller::Key,
    operator::{MANAGER, state::OperatorState},
};

/// Why a reconcile is tried again.
#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error(transparent)]
    Read(#[from] cache::Error),
    #[error("cannot write the status: {}", explain(.0))]
    Write(#[source] Box<kube::Error>),
}

/// A stored object, read so that a spec which does not fit can still be given a status that says so.
pub(super) struct Stored<Spec, Status> {
    pub metadata: ObjectMeta,
    pub spec: Result<Spec, serde_json::Error>,
    pub status: Status,
}

impl<Spec: DeserializeOwned, Status: DeserializeOwned + Default> Stored<Spec, Status> {
    pub fn read<K>(entry: &Entry<K>) -> Result<Self, cache::Error> {
        #[derive(Deserialize, Default)]
        #[serde(default)]
        struct Loose {
            metadata: ObjectMeta,
            spec: Value,
            status: Value,
        }
        let loose: Loose = entry.decode()?;
        Ok(Self {
            metadata: loose.metadata,
            spec: serde_json::from_value(loose.spec),
            // The status is ours, so one that is missing or does not fit is written anew.
            status: serde_json::from_value(loose.status).unwrap_or_default(),
        })
    }
}

/// Whether something works, in the terms of kstatus. Later variants are worse.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Standing {
    Ready,
    /// It may come right by itself.
    Reconciling,
    /// Somebody has to act.
    Stalled,
}

/// A [`Standing`] with its cause. The greater one is the worse.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Verdict {
    pub standing: Standing,
    pub reason: &'static str,
    pub message: String,
}

impl Verdict {
    pub fn ready(reason: &'static str, message: impl ToString) -> Self {
        Self {
            standing: Standing::Ready,
            reason,
            message: message.to_string(),
        }
    }

    pub fn reconciling(reason: &'static str, message: impl ToString) -> Self {
        Self {
            standing: Standing::Reconciling,
            reason,
            message: message.to_string(),
        }
    }

    pub fn stalled(reason: &'static str, message: impl ToString) -> Self {
        Self {
            standing: Standing::Stalled,
            reason,
            message: message.to_string(),
        }
    }

    /// The verdict on a resource in some state. `message` names the resource.
    pub fn of(state: State, message: String) -> Self {
        match state {
            State::Uncached | State::Synced => Self::ready("Synced", ""),
            State::Syncing => Self::reconciling("Syncing", message),
            State::Stale => Self::reconciling("Stale", message),
            State::Forbidden => Self::stalled(
                "Forbidden",
                format!("{message}; `watchkeeper rbac` prints the rules to grant"),
            ),
            State::NotFound => Self::stalled("NotFound", message),
            State::Invalid => Self::stalled("Invalid", message),
        }
    }

    /// Sets Ready, Reconciling and Stalled. The message goes on Ready and on the one that holds.
    pub fn set_conditions(&self, object: &impl kube::Resource, conditions: &mut Vec<Condition>) {
        for (kind, standing) in [
            ("Ready", Standing::Ready),
            ("Reconciling", Standing::Reconciling),
            ("Stalled", Standing::Stalled),
        ] {
            let holds = self.standing == standing;
            let message = if holds || standing == Standing::Ready {
                self.message.as_str()
            } else {
                ""
            };
            set_condition(
                conditions,
                condition(object, kind, holds, self.reason, message),
            );
        }
    }
}

/// Writes the status of a FollowSet or a QuotaRule, if this replica leads.
pub(super) async fn write_status(
    state: &OperatorState,
    object: &impl Writable,
    status: impl Serialize,
) -> Result<(), Error> {
    let writer = state.local.cluster.writer(MANAGER);
    let write = writer.patch_status(object, status);
    match state.leadership.while_leading(write).await {
        Some(Err(error)) => Err(Error::Write(error.into())),
        _ => Ok(()),
    }
}

/// The keys of whatever a view holds, in any status.
pub(super) fn all_keys<K>(view: &View<K>) -> Vec<Key> {
    view.held().iter().map(Key::from).collect()
}
