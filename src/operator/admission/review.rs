//! kube's AdmissionReview, around objects that are left as they came.

use std::borrow::Cow;

use bytes::Bytes;
use http::StatusCode;
use kube::{
    Resource,
    core::{
        DynamicObject, DynamicResourceScope, ObjectMeta,
        admission::{AdmissionRequest, AdmissionResponse, AdmissionReview},
    },
};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use tokio::task::spawn_blocking;

use crate::quota::enforce::Decision;

/// A review of this size is parsed in about a tenth of a millisecond.
const SMALL_BYTES: usize = 64 << 10;

pub(super) type Request = AdmissionRequest<RawObject>;

/// An object's JSON, not decoded yet.
///
/// As a `DynamicObject` it would lose the fields of its metadata that k8s-openapi does not know,
/// which a rule may read. And one that is too deep to decode would fail the whole review, where
/// it should get an answer that says so, or pass if no rule concerns it.
#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct RawObject {
    json: Box<RawValue>,
    /// Always empty. kube's review asks for a [`Resource`], and never reads it as one.
    #[serde(skip)]
    unread: ObjectMeta,
}

impl Resource for RawObject {
    type DynamicType = ();
    type Scope = DynamicResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        Cow::default()
    }

    fn group((): &()) -> Cow<'_, str> {
        Cow::default()
    }

    fn version((): &()) -> Cow<'_, str> {
        Cow::default()
    }

    fn plural((): &()) -> Cow<'_, str> {
        Cow::default()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.unread
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.unread
    }
}

/// Null where the request has no such object.
pub(super) fn decode(object: Option<&RawObject>) -> Result<Value, serde_json::Error> {
    match object {
        Some(object) => serde_json::from_str(object.json.get()),
        None => Ok(Value::Null),
    }
}

/// The bytes of a request's objects.
pub(super) fn size(request: &Request) -> usize {
    let objects = request.object.iter().chain(&request.old_object);
    objects.map(|object| object.json.get().len()).sum()
}

/// Like [`parse`], off the async threads if the body is large. That takes no turn, as its namespace
/// is not known yet, and costs far less than the API server has spent on sending it.
pub(super) async fn read(body: Bytes) -> Option<Request> {
    if body.len() <= SMALL_BYTES {
        return parse(&body);
    }
    spawn_blocking(move || parse(&body)).await.ok()?
}

/// `None` for anything but an AdmissionReview with a request.
pub(super) fn parse(body: &[u8]) -> Option<Request> {
    let review: AdmissionReview<RawObject> = serde_json::from_slice(body).ok()?;
    review.try_into().ok()
}

pub(super) fn answer(request: &Request, decision: Decision) -> AdmissionReview<DynamicObject> {
    let mut response = AdmissionResponse::from(request);
    response.warnings = Some(decision.warnings);
    if let Some(message) = decision.refusal {
        response = response.deny(message);
        response.result.code = StatusCode::FORBIDDEN.as_u16();
        response.result.reason = "Forbidden".into();
    }
    response.into_review()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn request(object: &str) -> Request {
        let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "newer": 1, "request": {
            "uid": "u", "operation": "CREATE", "userInfo": {}, "newer": 1,
            "kind": {"group": "", "version": "v1", "kind": "ConfigMap"},
            "resource": {"group": "", "version": "v1", "resource": "configmaps"},
            "object": "OBJECT", "oldObject": null,
        }});
        parse(review.to_string().replace("\"OBJECT\"", object).as_bytes()).unwrap()
    }

    #[test]
    fn an_object_keeps_every_field() {
        let object =
            json!({"metadata": {"newer": 1, "creationTimestamp": null}, "spec": {"n": u64::MAX}});
        let request = request(&object.to_string());
        assert_eq!(decode(request.object.as_ref()).unwrap(), object);
        assert_eq!(decode(request.old_object.as_ref()).unwrap(), Value::Null);
    }

    #[test]
    fn an_object_that_is_too_deep_fails_only_when_it_is_decoded() {
        let request = request(&format!(
            "{{\"spec\": {}{}}}",
            "[".repeat(5000),
            "]".repeat(5000)
        ));
        let error = decode(request.object.as_ref()).unwrap_err();
        assert!(error.to_string().contains("recursion limit"), "{error}");
    }

    #[test]
    fn a_review_without_a_request_is_not_taken() {
        assert!(
            parse(br#"{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}"#).is_none()
        );
    }

    #[test]
    fn a_refusal_is_answered_as_forbidden() {
        let decision = Decision {
            refusal: Some("full".into()),
            warnings: vec!["nearly".into()],
            ground: None,
        };
        assert_eq!(
            json!(answer(&request("{}"), decision)),
            json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": {
                "uid": "u", "allowed": false, "warnings": ["nearly"],
                "status": {"code": 403, "reason": "Forbidden", "message": "full"},
            }})
        );
    }

    #[test]
    fn a_warning_does_not_refuse() {
        let decision = Decision {
            refusal: None,
            warnings: vec!["nearly".into()],
            ground: None,
        };
        let response = answer(&request("{}"), decision).response.unwrap();
        assert!(response.allowed);
        assert_eq!(response.warnings.unwrap(), ["nearly"]);
    }
}
