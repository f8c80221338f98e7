//! Device claims, by device class.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;

use super::{
    CLAIM_COUNT, DEVICES_SUFFIX,
    versions::{Counting, Extended},
};
use crate::{
    BoxError,
    cache::Entry,
    connection::ResourceName,
    quota::{Evaluator, Usage, evaluators::extended::ClaimLink},
};

/// The scheduler sets it to `true` on a claim that it makes for a pod's extended resources.
const MADE_FOR_POD: &str = "resource.kubernetes.io/extended-resource-claim";
/// The most devices that one claim can be given, which is what a request for all is charged.
const ALL: i64 = 32;

pub(super) struct Devices {
    pub counting: Counting,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Claim {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Metadata {
    annotations: BTreeMap<String, String>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Spec {
    devices: Requests,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Requests {
    requests: Vec<Request>,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Request {
    exactly: Option<Choice>,
    first_available: Vec<Choice>,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Choice {
    device_class_name: String,
    allocation_mode: String,
    count: i64,
}

impl Evaluator for Devices {
    fn resource(&self) -> ResourceName {
        ResourceName::new("resource.k8s.io", "resourceclaims")
    }

    fn counts(&self, key: &str) -> bool {
        // What it adds to an extended key depends on other objects, and is worked out by the census.
        let is_extended =
            self.counting.extended == Extended::PodsAndClaims && self.counting.is_extended_key(key);
        key == CLAIM_COUNT || key.ends_with(DEVICES_SUFFIX) || is_extended
    }

    fn usage(&self, object: &Entry, _: Timestamp) -> Result<Usage, BoxError> {
        if object.served().version != "v1" {
            return Err(
                "device claims are counted only in version v1, from Kubernetes 1.34".into(),
            );
        }
        let mut usage = Usage::default();
        usage.add(CLAIM_COUNT, 1);
        let claim: Claim = object.decode()?;
        if claim
            .metadata
            .annotations
            .get(MADE_FOR_POD)
            .is_some_and(|value| value == "true")
            && let Some(owner) = object.controller()
            && owner.api_version == "v1"
            && owner.kind == "Pod"
        {
            usage.claim_link = Some(
                ClaimLink::MadeFor {
                    pod: owner.name.clone(),
                    uid: owner.uid.clone(),
                }
                .into(),
            );
        }
        for request in claim.spec.devices.requests {
            let mut worst = BTreeMap::<String, i64>::new();
            for choice in request.first_available.into_iter().chain(request.exactly) {
                let devices = match &*choice.allocation_mode {
                    "ExactCount" => choice.count,
                    "All" => ALL,
                    _ => 0,
                };
                worst
                    .entry(choice.device_class_name)
                    .and_modify(|most| *most = devices.max(*most))
                    .or_insert(devices);
            }
            for (class, devices) in worst {
                usage.add(class + DEVICES_SUFFIX, devices);
            }
        }
        Ok(usage)
    }
}
