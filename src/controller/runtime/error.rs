//! What can go wrong in setting up a runtime.

use std::io;

use crate::BoxError;

/// Why a runtime could not start, or take a controller.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The address cannot be listened on.
    #[error("cannot listen on {0}: {1}; choose another address")]
    Listen(String, io::Error),
    /// The durations of the election are out of order.
    #[error("an election needs lease > renew deadline > retry > 0")]
    Timing,
    /// The number of shards is out of range.
    #[error("there can be 1 to 1024 shards, not {0}")]
    ShardCount(u32),
    /// The name of the shards does not fit a label.
    #[error("{0:?} cannot name shards; use up to 63 lower-case letters, digits, dashes and dots")]
    ShardName(String),
    /// The name of the controller, or one of its metrics, is taken.
    #[error("cannot add the controller {0:?}: its name or its metrics are taken")]
    NameTaken(String),
    /// A task of this name is running.
    #[error("cannot add the task {0:?}: its name is taken")]
    TaskNameTaken(String),
    /// There is no certificate to serve with.
    #[error("cannot serve with TLS: {0}")]
    Certificate(io::Error),
    /// The webhooks are set up wrongly, or cannot be served.
    #[error("cannot serve the webhooks: {0}")]
    Webhooks(BoxError),
    /// The CRD of this name was refused, for this reason.
    #[error("cannot install the CRD {0}: {1}")]
    Crd(String, String),
    /// The start has failed, and these rights are missing.
    #[error("{cause}. The operator lacks the rights to {}", .missing.join("; "))]
    Rights {
        /// What has failed.
        cause: Box<Error>,
        /// As [`Runtime::missing_rights`](crate::controller::Runtime::missing_rights) gives them.
        missing: Vec<String>,
    },
    /// The manifests cannot be written.
    #[error("cannot write the manifests: {0}")]
    Manifests(BoxError),
}

#[cfg(feature = "webhook")]
impl From<crate::webhook::SetupError> for Error {
    fn from(error: crate::webhook::SetupError) -> Self {
        Self::Webhooks(error.into())
    }
}
