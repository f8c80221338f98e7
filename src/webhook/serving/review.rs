//! kube's AdmissionReview, around objects that are left as they came.

use std::borrow::Cow;

use bytes::Bytes;
use kube::{
    Resource,
    core::{
        DynamicResourceScope, ObjectMeta,
        admission::{AdmissionRequest, AdmissionReview},
    },
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::task::spawn_blocking;

/// A review of this size is parsed in about a tenth of a millisecond.
const SMALL_BYTES: usize = 64 << 10;

pub(crate) type Request = AdmissionRequest<RawObject>;

/// An object's JSON, not decoded yet.
///
/// As a `DynamicObject` it would lose the fields of its metadata that k8s-openapi does not know.
/// And one that is too deep to decode would fail the whole review, where
/// it should get an answer that says so.
#[derive(Deserialize)]
#[serde(transparent)]
pub(crate) struct RawObject {
    json: Box<RawValue>,
    /// Always empty. kube's review asks for a [`Resource`], and never reads it as one.
    #[serde(skip)]
    unread: ObjectMeta,
}

impl RawObject {
    pub fn decode<K: DeserializeOwned>(&self) -> serde_json::Result<K> {
        serde_json::from_str(self.json.get())
    }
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
#[cfg(feature = "operator")]
pub(crate) fn decode(object: Option<&RawObject>) -> serde_json::Result<serde_json::Value> {
    object.map_or(Ok(serde_json::Value::Null), RawObject::decode)
}

/// The bytes of a request's objects.
#[cfg(feature = "operator")]
pub(crate) fn size(request: &Request) -> usize {
    let objects = request.object.iter().chain(&request.old_object);
    objects.map(|object| object.json.get().len()).sum()
}

/// Like [`parse`], off the async threads if the body is large.
pub(crate) async fn read(body: Bytes) -> Option<Request> {
    if body.len() <= SMALL_BYTES {
        return parse(&body);
    }
    spawn_blocking(move || parse(&body)).await.ok()?
}

/// `None` for anything but an AdmissionReview with a request.
fn parse(body: &[u8]) -> Option<Request> {
    let review: AdmissionReview<RawObject> = serde_json::from_slice(body).ok()?;
    review.try_into().ok()
}

/// The create of a ConfigMap with this JSON.
#[cfg(test)]
pub(crate) fn of_object(object: &str) -> Request {
    let review = serde_json::json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "newer": 1, "request": {
        "uid": "u", "operation": "CREATE", "userInfo": {}, "newer": 1,
        "kind": {"group": "", "version": "v1", "kind": "ConfigMap"},
        "resource": {"group": "", "version": "v1", "resource": "configmaps"},
        "object": "OBJECT", "oldObject": null,
    }});
    parse(review.to_string().replace("\"OBJECT\"", object).as_bytes()).unwrap()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn an_object_keeps_every_field() {
        let object =
            json!({"metadata": {"newer": 1, "creationTimestamp": null}, "spec": {"n": u64::MAX}});
        let request = of_object(&object.to_string());
        assert_eq!(decode(request.object.as_ref()).unwrap(), object);
        assert_eq!(decode(request.old_object.as_ref()).unwrap(), Value::Null);
    }

    #[test]
    fn an_object_that_is_too_deep_fails_only_when_it_is_decoded() {
        let request = of_object(&format!(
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
}
