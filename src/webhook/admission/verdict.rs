//! What a validator answers, and how the API server is told.

use http::StatusCode;
use kube::core::{
    Status,
    admission::AdmissionResponse,
    response::{StatusCause, StatusDetails, reason},
};

use crate::webhook::serving::review;

/// Whether a write may go ahead. It allows until it has been given a reason to deny.
///
/// ```
/// use watchkeeper::webhook::Verdict;
///
/// let mut verdict = Verdict::allow();
/// verdict.warn("size is deprecated");
/// assert!(verdict.is_allowed());
/// verdict.deny_field("spec.replicas", "must not be negative");
/// assert_eq!(verdict.denials(), ["spec.replicas: must not be negative"]);
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[must_use]
pub struct Verdict {
    denials: Vec<Denial>,
    warnings: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Denial {
    /// Empty if it is about the write as a whole.
    field: String,
    message: String,
}

impl Verdict {
    /// One with no denial and no warning.
    pub fn allow() -> Self {
        Self::default()
    }

    /// Denies the write as a whole. The writer gets 403 Forbidden, unless a field is denied too.
    pub fn deny(&mut self, message: impl Into<String>) {
        self.deny_field("", message);
    }

    /// Denies the value at a path such as `spec.ports[0].name`. The writer gets 422 Invalid with
    /// every such field, as from the API server's own validation.
    pub fn deny_field(&mut self, path: impl Into<String>, message: impl Into<String>) {
        self.denials.push(Denial {
            field: path.into(),
            message: message.into(),
        });
    }

    /// Has kubectl print a warning, whether or not the write is allowed.
    pub fn warn(&mut self, message: impl Into<String>) {
        // The API server drops a warning with a line break or another control character.
        self.warnings
            .push(message.into().replace(char::is_control, " "));
    }

    /// Whether nothing has been denied.
    pub fn is_allowed(&self) -> bool {
        self.denials.is_empty()
    }

    /// Each denial as the writer reads it.
    pub fn denials(&self) -> Vec<String> {
        let text = |Denial { field, message }: &Denial| match field.is_empty() {
            true => message.clone(),
            false => format!("{field}: {message}"),
        };
        self.denials.iter().map(text).collect()
    }

    /// Each warning.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub(crate) fn into_response(self, request: &review::Request) -> AdmissionResponse {
        let mut response = AdmissionResponse::from(request);
        if !self.is_allowed() {
            response.allowed = false;
            response.result = self.status(request);
        }
        response.warnings = Some(self.warnings);
        response
    }

    fn status(&self, request: &review::Request) -> Status {
        let denials = self.denials().join("; ");
        if self.denials.iter().all(|denial| denial.field.is_empty()) {
            let status = Status::failure(&denials, reason::FORBIDDEN);
            return status.with_code(StatusCode::FORBIDDEN.as_u16());
        }
        let cause = |denial: &Denial| StatusCause {
            reason: "FieldValueInvalid".into(),
            message: denial.message.clone(),
            field: denial.field.clone(),
        };
        let details = StatusDetails {
            name: request.name.clone(),
            group: request.kind.group.clone(),
            kind: request.kind.kind.clone(),
            uid: String::new(),
            causes: self.denials.iter().map(cause).collect(),
            retry_after_seconds: 0,
        };
        let message = format!("{} {:?} is invalid: {denials}", details.kind, details.name);
        Status::failure(&message, reason::INVALID)
            .with_code(StatusCode::UNPROCESSABLE_ENTITY.as_u16())
            .with_details(details)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn response(verdict: Verdict) -> Value {
        json!(verdict.into_response(&review::of_object("{}")))
    }

    #[test]
    fn a_denial_of_the_whole_write_is_forbidden() {
        let mut verdict = Verdict::allow();
        verdict.warn("nearly");
        verdict.deny("full");
        let status =
            json!({"status": "Failure", "code": 403, "reason": "Forbidden", "message": "full"});
        assert_eq!(
            response(verdict),
            json!({"uid": "u", "allowed": false, "warnings": ["nearly"], "status": status})
        );
    }

    #[test]
    fn each_denied_field_is_a_cause() {
        let mut verdict = Verdict::allow();
        verdict.deny_field("data.a", "is long");
        verdict.deny_field("data.b", "is short");
        let status = &response(verdict)["status"];
        assert_eq!(status["code"], 422);
        assert_eq!(status["details"]["causes"][1]["field"], "data.b");
    }

    #[test]
    fn a_warning_is_one_line_and_does_not_refuse() {
        let mut verdict = Verdict::allow();
        verdict.warn("two\nlines");
        let response = response(verdict);
        assert_eq!(response["allowed"], true);
        assert_eq!(response["warnings"], json!(["two lines"]));
    }
}
