//! Plain GET requests, and failures that are safe to show.

use std::time::Duration;

use http::{Request, Response, StatusCode, header};
use kube::{client::Body, core::Status};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::explain::explain;
use crate::{BoxError, protobuf};

/// Why a request gave no usable answer. Of a reply's body, only a `Status`'s message is quoted.
#[derive(Debug, thiserror::Error)]
pub(crate) enum RequestError {
    #[error("{message}")]
    Refused { status: StatusCode, message: String },
    #[error("{what} got no answer in {}s", limit.as_secs())]
    TimedOut { what: &'static str, limit: Duration },
    #[error("{}", explain(&**.0))]
    Disconnected(#[source] Box<kube::Error>),
    /// The reply was cut short, or is not what was asked for.
    #[error("{0}")]
    BadReply(#[source] BoxError),
}

impl RequestError {
    pub fn refused(status: StatusCode, mut message: String) -> Self {
        if message.is_empty() {
            message = format!("HTTP {}", status.as_u16());
        }
        Self::Refused { status, message }
    }

    pub fn bad_reply(cause: impl Into<BoxError>) -> Self {
        Self::BadReply(cause.into())
    }

    /// The server's verdict, if it gave one.
    pub fn status(&self) -> Option<StatusCode> {
        match self {
            Self::Refused { status, .. } => Some(*status),
            _ => None,
        }
    }
}

impl From<kube::Error> for RequestError {
    fn from(error: kube::Error) -> Self {
        Self::Disconnected(error.into())
    }
}

impl From<http::Error> for RequestError {
    fn from(error: http::Error) -> Self {
        kube::Error::HttpError(error).into()
    }
}

/// Gives up on a request after `limit`. `what` names it in the error.
pub(crate) async fn within<T>(
    limit: Duration,
    what: &'static str,
    request: impl Future<Output = Result<T, RequestError>>,
) -> Result<T, RequestError> {
    let outcome = tokio::time::timeout(limit, request).await;
    outcome.unwrap_or(Err(RequestError::TimedOut { what, limit }))
}

/// Escapes text so that it stays one path segment.
pub(crate) fn segment(text: &str) -> impl std::fmt::Display {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, RESERVED)
}

pub(crate) async fn get(
    client: &kube::Client,
    path: &str,
    accept: &str,
) -> Result<Response<Body>, RequestError> {
    get_encoded(client, path, accept, "identity").await
}

/// The reply may be compressed as `encoding` allows.
pub(crate) async fn get_encoded(
    client: &kube::Client,
    path: &str,
    accept: &str,
    encoding: &str,
) -> Result<Response<Body>, RequestError> {
    let request = Request::get(path)
        .header(header::ACCEPT, accept)
        .header(header::ACCEPT_ENCODING, encoding);
    checked(client.send(request.body(Body::empty())?).await?).await
}

/// Turns a 4xx or 5xx into an error.
pub(super) async fn checked(response: Response<Body>) -> Result<Response<Body>, RequestError> {
    let status = response.status();
    if !status.is_client_error() && !status.is_server_error() {
        return Ok(response);
    }
    // A proxy's error page is no `Status`, and then the code alone has to do.
    let is_protobuf = protobuf::is_reply(response.headers());
    let body = response.into_body().collect_bytes().await;
    let body = body.unwrap_or_default();
    let message = if is_protobuf {
        protobuf::envelope::Status::read(&body).map(|details| details.message)
    } else {
        let details = serde_json::from_slice::<Status>(&body).ok();
        details.map(|details| details.message)
    };
    Err(RequestError::refused(status, message.unwrap_or_default()))
}
