//! What state a view is in, and what can go wrong with a read.

use std::{fmt, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::connection::{DiscoveryError, ResourceName};

/// How far a view can be trusted. Later variants are worse.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[non_exhaustive]
pub enum State {
    /// Nothing is cached: reads go to the server.
    Uncached,
    /// It holds every object in its scope, as the server had them at most 30 s ago.
    Synced,
    /// It has not held every object in its scope yet.
    Syncing,
    /// It was synced, and its watch is lost or behind.
    Stale,
    /// RBAC forbids the list or the watch.
    Forbidden,
    /// The server does not serve the resource, or not in that version.
    NotFound,
    /// The request makes no sense, such as a field selector that the resource does not have.
    Invalid,
}

impl State {
    /// Whether reads succeed.
    pub fn is_ready(self) -> bool {
        self <= Self::Synced
    }

    /// Whether somebody has to change something before it can sync.
    pub fn is_failed(self) -> bool {
        self >= Self::Forbidden
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// A state with its cause.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The state.
    pub state: State,
    /// The cause; empty when all is well.
    pub message: String,
}

impl Status {
    pub(super) const SYNCED: Self = Self {
        state: State::Synced,
        message: String::new(),
    };

    pub(super) fn new(state: State, message: impl Into<String>) -> Self {
        Self {
            state,
            message: message.into(),
        }
    }
}

impl From<DiscoveryError> for Status {
    fn from(error: DiscoveryError) -> Self {
        let state = if matches!(error, DiscoveryError::NotServed(_)) {
            State::NotFound
        } else {
            State::Syncing
        };
        Self::new(state, error.to_string())
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.message {
            "" => write!(f, "{}", self.state),
            message => write!(f, "{} ({message})", self.state),
        }
    }
}

/// Why a read gave no answer. None of these means that an object does not exist.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the fields are named for what they hold")]
pub enum Error {
    /// The read is outside the view's scope. An empty namespace stands for all of them.
    #[error("{resource} is not followed {}", place(namespace))]
    NotFollowed {
        resource: ResourceName,
        namespace: String,
    },
    /// The view keeps only this replica's shards, and the read goes beyond them. An empty namespace
    /// stands for all of them.
    #[error(
        "this replica has only its own shards of {resource}, and cannot read it {}; read it live, or follow it with Scope::sharded(false)",
        place(namespace)
    )]
    #[non_exhaustive]
    OtherShard {
        resource: ResourceName,
        namespace: String,
    },
    /// The first list has not finished.
    #[error("{resource} is not synced yet: {cause}")]
    NotSynced {
        resource: ResourceName,
        cause: String,
    },
    /// The watch is lost. [`View::accept_stale`](super::View::accept_stale) reads anyway.
    #[error("{resource} is stale: {cause}")]
    Stale {
        resource: ResourceName,
        cause: String,
    },
    /// RBAC forbids the read.
    #[error("{resource} may not be read: {cause}")]
    Forbidden {
        resource: ResourceName,
        cause: String,
    },
    /// The server does not serve the resource.
    #[error("{cause}")]
    NotServed {
        resource: ResourceName,
        cause: String,
    },
    /// The server refused a request, or a live read got no answer.
    #[error("cannot read {resource}: {cause}")]
    #[non_exhaustive]
    Request {
        resource: ResourceName,
        cause: String,
    },
    /// More than metadata was asked of a view that holds only that.
    #[error("{resource} is cached as metadata only; follow it in full to read whole objects")]
    MetadataOnly { resource: ResourceName },
    /// The objects are followed in another version than that of the Rust type.
    #[error("{resource} is followed as {followed}, not as {wanted}")]
    #[non_exhaustive]
    OtherVersion {
        resource: ResourceName,
        followed: String,
        wanted: String,
    },
    /// A call that only reads the cache was made on a view that caches nothing.
    #[error("{resource} is not cached; read it with get, list or read")]
    Uncached { resource: ResourceName },
    /// One object does not fit the Rust type.
    #[error("{resource} {object} does not fit its Rust type: {cause}")]
    #[non_exhaustive]
    Decode {
        resource: ResourceName,
        object: String,
        cause: String,
    },
    /// A wait ended with these views still behind.
    #[error("not synced after {waited:?}: {}", list(behind))]
    #[non_exhaustive]
    Timeout {
        waited: Duration,
        behind: Vec<(ResourceName, Status)>,
    },
}

impl Error {
    pub(super) fn unready(resource: &ResourceName, status: &Status) -> Self {
        let resource = resource.clone();
        let cause = status.message.clone();
        match status.state {
            State::Uncached => Self::Uncached { resource },
            State::Synced | State::Syncing => Self::NotSynced { resource, cause },
            State::Stale => Self::Stale { resource, cause },
            State::Forbidden => Self::Forbidden { resource, cause },
            State::NotFound => Self::NotServed { resource, cause },
            State::Invalid => Self::Request { resource, cause },
        }
    }
}

fn place(namespace: &str) -> String {
    if namespace.is_empty() {
        "in all namespaces".into()
    } else {
        format!("in the namespace {namespace:?}")
    }
}

fn list(behind: &[(ResourceName, Status)]) -> String {
    behind
        .iter()
        .map(|(resource, status)| format!("{resource} is {status}"))
        .collect::<Vec<_>>()
        .join("; ")
}

/// A selector, namespace pattern or selection that cannot be used. The text says why.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidScope(pub(super) String);
