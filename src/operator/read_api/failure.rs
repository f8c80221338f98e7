//! Errors of the read API, as Kubernetes `Status` objects.

use axum::{
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use serde_json::json;

use super::JSON;
use crate::cache::{Error, InvalidScope};

#[derive(Debug, PartialEq)]
pub(super) struct Failure {
    pub code: u16,
    message: String,
}

impl Failure {
    pub fn new(code: u16, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
        }
    }
}

/// None of these is a 404, which clients take for "the object does not exist".
impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::NotFollowed { .. } | Error::NotServed { .. } => 400,
            Error::MetadataOnly { .. } => 406,
            Error::Decode { .. } => 500,
            _ => 503,
        };
        Self::new(code, error.to_string())
    }
}

impl From<InvalidScope> for Failure {
    fn from(error: InvalidScope) -> Self {
        Self::new(400, error.to_string())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let code = StatusCode::from_u16(self.code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let reason = match self.code {
            500 => "InternalError".into(),
            504 => "Timeout".into(),
            _ => code.canonical_reason().unwrap_or_default().replace(' ', ""),
        };
        let status = json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
            "message": self.message, "reason": reason, "code": self.code,
        });
        (
            code,
            JSON,
            (self.code == 429).then_some([(header::RETRY_AFTER, "1")]),
            status.to_string(),
        )
            .into_response()
    }
}
