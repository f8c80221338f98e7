//! Three versions around a hub, with no server.

use std::{collections::BTreeMap, sync::Arc};

use axum::body::to_bytes;
use kube::{CustomResource, ResourceExt};
use prometheus::Registry;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Conversion, RoundTripError, answer};
use crate::webhook::serving::{Endpoint, Limit, Metrics};

const KEPT: &str = "example.com/zone";

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "example.com",
    version = "v1",
    kind = "Pool",
    root = "V1",
    namespaced
)]
struct V1Spec {
    size: u16,
}

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "example.com",
    version = "v2",
    kind = "Pool",
    root = "V2",
    namespaced
)]
struct V2Spec {
    members: u16,
    zone: Option<String>,
}

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "example.com",
    version = "v3",
    kind = "Pool",
    root = "V3",
    namespaced
)]
struct V3Spec {
    count: u16,
    zone: Option<String>,
}

/// These two carry the metadata, and keep the zone in an annotation.
impl From<V2> for V1 {
    fn from(mut hub: V2) -> Self {
        let zone = hub.spec.zone.take();
        hub.annotations_mut()
            .extend(zone.map(|zone| (KEPT.into(), zone)));
        let size = hub.spec.members;
        Self {
            metadata: hub.metadata,
            spec: V1Spec { size },
        }
    }
}

impl From<V1> for V2 {
    fn from(mut old: V1) -> Self {
        let zone = old.annotations_mut().remove(KEPT);
        let members = old.spec.size;
        Self {
            metadata: old.metadata,
            spec: V2Spec { members, zone },
        }
    }
}

fn v3_to_hub(V3 { spec, .. }: V3) -> V2 {
    assert_ne!(spec.count, 4444, "on purpose");
    let V3Spec { count, zone } = spec;
    V2::new(
        "other",
        V2Spec {
            members: count,
            zone,
        },
    )
}

fn hub_to_v3(V2 { spec, .. }: V2) -> V3 {
    let V2Spec { members, zone } = spec;
    let mut new = V3::new(
        "other",
        V3Spec {
            count: members,
            zone,
        },
    );
    new.labels_mut().insert("converted".into(), "yes".into());
    new
}

fn conversion() -> Conversion<V2> {
    Conversion::hub()
        .version::<V1>()
        .version_with(v3_to_hub, hub_to_v3)
}

fn pool(version: &str, spec: Value) -> Value {
    let metadata = json!({"name": "p", "namespace": "n", "labels": {"a": "b"}, "newer": 1});
    json!({"apiVersion": format!("example.com/{version}"), "kind": "Pool", "metadata": metadata, "spec": spec})
}

async fn convert(objects: &[Value], version: &str) -> Value {
    let desired = format!("example.com/{version}");
    let review = json!({"request": {"uid": "u", "desiredAPIVersion": desired, "objects": objects}});
    let metrics = Metrics::register(&Registry::new()).unwrap();
    let endpoint = Endpoint::new("/convert", Limit::Conversion, &metrics);
    let versions = Arc::new(conversion().versions);
    let reply = answer(versions, &endpoint, review.to_string().into()).await;
    let reply = to_bytes(reply.into_body(), usize::MAX).await.unwrap();
    serde_json::from_slice::<Value>(&reply).unwrap()["response"].take()
}

#[tokio::test]
async fn a_batch_may_have_every_version() {
    let untouched = pool("v1", json!({"size": 1, "newer": 1}));
    let objects = [
        untouched.clone(),
        pool("v2", json!({"members": 2})),
        pool("v3", json!({"count": 3})),
    ];
    let expected = [
        untouched,
        pool("v1", json!({"size": 2})),
        pool("v1", json!({"size": 3})),
    ];
    assert_eq!(
        convert(&objects, "v1").await["convertedObjects"],
        json!(expected)
    );
}

#[tokio::test]
async fn a_function_that_makes_new_metadata_only_adds_to_the_old() {
    let reply = convert(&[pool("v2", json!({"members": 2}))], "v3").await;
    let labels = json!({"a": "b", "converted": "yes"});
    assert_eq!(
        reply["convertedObjects"][0]["metadata"],
        json!({"name": "p", "namespace": "n", "labels": labels, "newer": 1})
    );
}

#[tokio::test]
async fn a_function_that_carries_the_metadata_can_remove_an_annotation() {
    let sent = pool("v2", json!({"members": 2, "zone": "z"}));
    let old = convert(std::slice::from_ref(&sent), "v1").await["convertedObjects"][0].take();
    assert_eq!(old["metadata"]["annotations"][KEPT], "z");
    assert_eq!(convert(&[old], "v2").await["convertedObjects"][0], sent);
}

#[tokio::test]
async fn a_required_field_that_is_lacking_is_lacking_in_the_other_version() {
    let reply = convert(&[pool("v3", json!({"zone": "z"}))], "v2").await;
    assert_eq!(reply["convertedObjects"][0]["spec"], json!({"zone": "z"}));
}

#[tokio::test]
async fn a_none_is_left_out() {
    let reply = convert(&[pool("v1", json!({"size": 1}))], "v2").await;
    assert_eq!(reply["convertedObjects"][0]["spec"], json!({"members": 1}));
}

#[tokio::test]
async fn a_failure_names_its_object_and_its_cause() {
    for (object, version, expected) in [
        (
            pool("v1", json!({"size": "large"})),
            "v2",
            "n/p to example.com/v2: it does not have the shape of example.com/v1",
        ),
        (
            pool("v9", json!({})),
            "v2",
            r#"no conversion for "example.com/v9""#,
        ),
        (
            pool("v3", json!({"count": 4444})),
            "v2",
            "the webhook panicked",
        ),
        (json!(7), "v2", r#"no conversion for """#),
    ] {
        let reply = convert(&[object], version).await;
        assert_eq!(reply["uid"], "u");
        assert_eq!(reply["result"]["status"], "Failure");
        let message = reply["result"]["message"].as_str().unwrap();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn conversions_that_lose_nothing_pass_the_check() {
    Conversion::<V2>::hub()
        .version::<V1>()
        .check_round_trips(200)
        .unwrap();
}

#[test]
fn the_check_finds_a_field_that_is_lost() {
    let lossy = Conversion::<V2>::hub().version_with(V2::from, |hub| {
        V1::new(
            "",
            V1Spec {
                size: hub.spec.members,
            },
        )
    });
    let Err(RoundTripError::Changed { paths, via, .. }) = lossy.check_round_trips(200) else {
        panic!("the zone has survived");
    };
    assert_eq!(paths, ["spec.zone"]);
    assert_eq!(via, "example.com/v1");
}

#[test]
fn the_check_finds_a_number_that_does_not_fit() {
    let narrow = |mut hub: V2| {
        hub.spec.members = u8::try_from(hub.spec.members)?.into();
        Ok::<_, std::num::TryFromIntError>(V1::from(hub))
    };
    let conversion =
        Conversion::<V2>::hub().try_version_with(|old: V1| Ok::<_, String>(old.into()), narrow);
    let outcome = conversion.check_round_trips(200);
    assert!(
        matches!(outcome, Err(RoundTripError::Failed { .. })),
        "{outcome:?}"
    );
}

#[test]
fn every_sample_of_a_rich_schema_fits_its_type() {
    #[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
    enum Source {
        Git { url: String },
        Image(String),
    }
    #[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
    #[kube(group = "example.com", version = "v1", kind = "Rich")]
    struct RichSpec {
        source: Source,
        weights: BTreeMap<String, f32>,
        ports: Vec<k8s_openapi::api::core::v1::ServicePort>,
        conditions: Vec<k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition>,
    }
    let definition = json!(<Rich as kube::CustomResourceExt>::crd());
    let schema =
        &definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..100 {
        let sample = super::samples::sample(schema, &mut random);
        RichSpec::deserialize(&sample).unwrap_or_else(|error| panic!("{error}: {sample}"));
    }
}
