//! Errors of the read API, as Kubernetes `Status` objects.

use axum::response::{IntoResponse, Response};
use http::{HeaderName, HeaderValue, StatusCode, header};
use serde_json::json;

use crate::{
    cache::{Error, InvalidScope},
    server::access::Refusal,
};

pub(super) const JSON: [(HeaderName, &str); 1] = [(header::CONTENT_TYPE, "application/json")];

/// An answer other than the one that was asked for.
#[derive(Debug, PartialEq)]
pub(super) struct Failure {
    pub code: StatusCode,
    message: String,
}

impl Failure {
    pub fn new(code: StatusCode, message: impl ToString) -> Self {
        Self {
            code,
            message: message.to_string(),
        }
    }

    pub fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn not_found(message: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub fn internal(message: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }

    pub fn unavailable(message: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    /// Kubernetes' name for the code.
    fn reason(&self) -> String {
        match self.code {
            StatusCode::INTERNAL_SERVER_ERROR => "InternalError".into(),
            StatusCode::GATEWAY_TIMEOUT => "Timeout".into(),
            code => code.canonical_reason().unwrap_or_default().replace(' ', ""),
        }
    }
}

/// None of these is a 404, which clients take for "the object does not exist".
impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::NotFollowed { .. } | Error::NotServed { .. } => StatusCode::BAD_REQUEST,
            Error::MetadataOnly { .. } => StatusCode::NOT_ACCEPTABLE,
            Error::Decode { .. } => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(code, error)
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::new(refusal.status(), refusal)
    }
}

impl From<InvalidScope> for Failure {
    fn from(error: InvalidScope) -> Self {
        Self::bad_request(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status = json!({
            "kind": "Status",
            "apiVersion": "v1",
            "metadata": {},
            "status": "Failure",
            "message": self.message,
            "reason": self.reason(),
            "code": self.code.as_u16(),
        });
        let mut response = (self.code, JSON, status.to_string()).into_response();
        if self.code == StatusCode::TOO_MANY_REQUESTS {
            response
                .headers_mut()
                .insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}
