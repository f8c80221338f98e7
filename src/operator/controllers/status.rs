//! What the statuses of the custom resources have in common.

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    cache::{self, Entry, State, View},
    cluster::{Readiness, StatusError, StatusUpdate},
    controller::Key,
    operator::{MANAGER, state::OperatorState},
};

/// Why a reconcile is tried again.
#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error(transparent)]
    Read(#[from] cache::Error),
    #[error(transparent)]
    Write(#[from] StatusError),
}

/// What a condition says.
pub(super) struct Answer {
    holds: bool,
    reason: &'static str,
    message: String,
}

pub(super) fn yes(reason: &'static str, message: &str) -> Answer {
    Answer {
        holds: true,
        ..no(reason, message)
    }
}

pub(super) fn no(reason: &'static str, message: &str) -> Answer {
    Answer {
        holds: false,
        reason,
        message: message.into(),
    }
}

impl Answer {
    pub fn webhook_off() -> Self {
        let message = "the operator runs without its webhook; set webhook.enabled in the chart";
        no("WebhookOff", message)
    }

    pub fn set(&self, condition: &str, status: &mut StatusUpdate) {
        status.condition(condition, self.holds, self.reason, &self.message);
    }
}

/// An object's spec, read so that one which does not fit can still be given a status that says so.
pub(super) fn spec_of<Spec: DeserializeOwned, K>(
    entry: &Entry<K>,
) -> Result<serde_json::Result<Spec>, cache::Error> {
    #[derive(Deserialize)]
    struct Loose {
        #[serde(default)]
        spec: Value,
    }
    let Loose { spec } = entry.decode()?;
    Ok(serde_json::from_value(spec))
}

/// How a resource in some state is doing. `message` names the resource.
pub(super) fn readiness_of(state: State, message: String) -> Readiness {
    match state {
        State::Uncached | State::Synced => Readiness::ready("Synced", ""),
        State::Syncing => Readiness::reconciling("Syncing", message),
        State::Stale => Readiness::reconciling("Stale", message),
        State::Forbidden => Readiness::stalled(
            "Forbidden",
            format!("{message}; `watchkeeper rbac` prints the rules to grant"),
        ),
        State::NotFound => Readiness::stalled("NotFound", message),
        State::Invalid => Readiness::stalled("Invalid", message),
    }
}

/// Writes the status of one of them, if this replica leads.
pub(super) async fn write_status<K>(
    state: &OperatorState,
    entry: &Entry<K>,
    status: &StatusUpdate,
) -> Result<(), Error> {
    let writer = state.local.cluster.writer(MANAGER);
    let write = writer.write_status(entry, status);
    match state.leadership.while_leading(write).await {
        // The CRD is that of an earlier release. Where that matters, a condition says so.
        Some(Err(StatusError::Dropped(_))) => Ok(()),
        Some(Err(error)) => Err(error.into()),
        Some(Ok(_)) | None => Ok(()),
    }
}

/// The keys of whatever a view holds, in any status.
pub(super) fn all_keys<K>(view: &View<K>) -> Vec<Key> {
    view.held().iter().map(Key::from).collect()
}
