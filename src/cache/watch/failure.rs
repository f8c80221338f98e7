//! What a failed list or watch means for a view.

use http::StatusCode;

use crate::{cache::State, connection::RequestError};

/// What tells the API server's own 504 for a version that it has not reached from any other timeout.
const TOO_LARGE: &str = "Too large resource version";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Failure {
    /// The server gave no verdict: the connection broke, or stayed silent, or brought nonsense.
    Disconnected,
    Forbidden,
    /// The resource is not served.
    NotFound,
    /// The request makes no sense to the server.
    Invalid,
    /// The server no longer has our resourceVersion, or does not have it yet.
    VersionUnusable,
    /// Any other refusal, which may pass.
    Refused,
}

impl Failure {
    pub fn of(error: &RequestError) -> Self {
        match error.status() {
            None => Self::Disconnected,
            Some(StatusCode::FORBIDDEN) => Self::Forbidden,
            Some(StatusCode::NOT_FOUND) => Self::NotFound,
            Some(
                StatusCode::BAD_REQUEST
                | StatusCode::METHOD_NOT_ALLOWED
                | StatusCode::UNPROCESSABLE_ENTITY,
            ) => Self::Invalid,
            Some(StatusCode::GONE) => Self::VersionUnusable,
            Some(StatusCode::GATEWAY_TIMEOUT) if error.to_string().contains(TOO_LARGE) => {
                Self::VersionUnusable
            }
            Some(_) => Self::Refused,
        }
    }

    /// Whether a watch cannot go on from where it was. A resource that comes back is a new one.
    pub fn needs_list(self) -> bool {
        matches!(self, Self::NotFound | Self::VersionUnusable)
    }

    pub fn state(self) -> State {
        match self {
            Self::Forbidden => State::Forbidden,
            Self::NotFound => State::NotFound,
            Self::Invalid => State::Invalid,
            Self::Disconnected | Self::VersionUnusable | Self::Refused => State::Stale,
        }
    }
}
