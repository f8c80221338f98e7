//! Plain GET requests whose failures are short, cloneable and free of response bodies.

use std::time::Duration;

use http::{Request, Response, header};
use kube::{client::Body, core::Status};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{message}")]
pub(crate) struct RequestError {
    /// The HTTP status, or 0 when there was no answer.
    pub code: u16,
    pub message: String,
}

impl RequestError {
    pub fn broken(message: impl Into<String>) -> Self {
        Self {
            code: 0,
            message: message.into(),
        }
    }

    pub fn timed_out(what: &str, limit: Duration) -> Self {
        Self::broken(format!("{what} got no answer in {}s", limit.as_secs()))
    }

    pub fn from_status(code: u16, body: &[u8]) -> Self {
        let status = serde_json::from_slice::<Status>(body).unwrap_or_default();
        let code = if code == 0 { status.code } else { code };
        let message = if status.message.is_empty() {
            format!("HTTP {code}")
        } else {
            status.message
        };
        Self { code, message }
    }
}

impl From<kube::Error> for RequestError {
    fn from(error: kube::Error) -> Self {
        Self::broken(super::explain(&error))
    }
}

impl From<http::Error> for RequestError {
    fn from(error: http::Error) -> Self {
        Self::broken(error.to_string())
    }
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
    // Compression costs both ends more than it saves inside a cluster, and would hold back watch events.
    let request = Request::get(path)
        .header(header::ACCEPT, accept)
        .header(header::ACCEPT_ENCODING, "identity");
    checked(client.send(request.body(Body::empty())?).await?).await
}

pub(super) async fn checked(response: Response<Body>) -> Result<Response<Body>, RequestError> {
    let status = response.status();
    if status.is_client_error() || status.is_server_error() {
        let body = response
            .into_body()
            .collect_bytes()
            .await
            .unwrap_or_default();
        return Err(RequestError::from_status(status.as_u16(), &body));
    }
    Ok(response)
}
