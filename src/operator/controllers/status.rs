//! What the statuses of both custom resources have in common.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::api::ObjectMeta;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    cache::{self, Entry, State},
    cluster::{condition, set_condition},
};

/// A stored object, read so that a spec which does not fit can still be given a status that says so.
pub(super) struct Stored<Spec, Status> {
    pub metadata: ObjectMeta,
    pub spec: Result<Spec, String>,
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
        let Loose {
            metadata,
            spec,
            status,
        } = entry.decode()?;
        let spec = serde_json::from_value(spec).map_err(|error| error.to_string());
        Ok(Self {
            metadata,
            spec,
            status: serde_json::from_value(status).unwrap_or_default(),
        })
    }
}

/// Whether something works, in the terms of kstatus.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Verdict {
    Ready(&'static str, String),
    /// It may come right by itself.
    Reconciling(&'static str, String),
    /// Somebody has to act.
    Stalled(&'static str, String),
}

impl Verdict {
    /// The verdict on a resource in some state. `message` names the resource.
    pub fn of(state: State, message: String) -> Self {
        match state {
            State::Uncached | State::Synced => Self::Ready("Synced", String::new()),
            State::Syncing => Self::Reconciling("Syncing", message),
            State::Stale => Self::Reconciling("Stale", message),
            State::Forbidden => Self::Stalled(
                "Forbidden",
                format!("{message}; `watchkeeper rbac` prints the rules to grant"),
            ),
            State::NotFound => Self::Stalled("NotFound", message),
            _ => Self::Stalled("Invalid", message),
        }
    }

    /// Sets Ready, Reconciling and Stalled.
    pub fn write(&self, object: &impl kube::Resource, conditions: &mut Vec<Condition>) {
        let (Self::Ready(reason, message)
        | Self::Reconciling(reason, message)
        | Self::Stalled(reason, message)) = self;
        let holding = [
            matches!(self, Self::Ready(..)),
            matches!(self, Self::Reconciling(..)),
            matches!(self, Self::Stalled(..)),
        ];
        for (kind, holds) in ["Ready", "Reconciling", "Stalled"].into_iter().zip(holding) {
            set_condition(
                conditions,
                condition(
                    object,
                    kind,
                    holds,
                    reason,
                    if holds || kind == "Ready" {
                        message
                    } else {
                        ""
                    },
                ),
            );
        }
    }
}
