//! What can go wrong in setting up a runtime.

use std::io;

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
    /// The name of the controller, or one of its metrics, is taken.
    #[error("cannot add the controller {0:?}: its name or its metrics are taken")]
    NameTaken(String),
    /// A task of this name is running.
    #[error("cannot add the task {0:?}: its name is taken")]
    TaskNameTaken(String),
    /// There is no certificate to serve with.
    #[error("cannot serve with TLS: {0}")]
    Certificate(io::Error),
}
