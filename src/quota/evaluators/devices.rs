//! Device claims, by device class.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;

use super::{evaluator::Evaluator, versions::Counting};
use crate::{
    BoxError,
    cache::Entry,
    connection::ResourceName,
    quota::values::{
        ClaimLink, Usage,
        keys::{CLAIM_COUNT, DEVICES_SUFFIX},
    },
};

/// The scheduler sets it to `true` on a claim that it makes for a pod's extended resources.
const MADE_FOR_POD: &str = "resource.kubernetes.io/extended-resource-claim";
/// The most devices that one claim can be given, which is what a request for all is charged.
const ALL: i64 = 32;

#[derive(Debug, thiserror::Error)]
#[error("device claims are counted only in version v1, from Kubernetes 1.34")]
struct OlderVersion;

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
        // What it adds to an extended key depends on other objects: see `extended.rs`.
        key == CLAIM_COUNT || key.ends_with(DEVICES_SUFFIX) || self.counting.is_fed_by_claims(key)
    }

    fn usage(&self, object: &Entry, _: Timestamp) -> Result<Usage, BoxError> {
        if object.served().version != "v1" {
            return Err(OlderVersion.into());
        }
        let claim: Claim = object.decode()?;
        let mut usage = Usage::default();
        usage.add(CLAIM_COUNT, 1);
        usage.claim_link = link_to_pod(object, &claim.metadata).map(Box::new);
        for request in claim.spec.devices.requests {
            for (class, devices) in request.most_by_class() {
                usage.add(class + DEVICES_SUFFIX, devices);
            }
        }
        Ok(usage)
    }
}

fn link_to_pod(claim: &Entry, metadata: &Metadata) -> Option<ClaimLink> {
    let mark = metadata.annotations.get(MADE_FOR_POD)?;
    let owner = claim.controller()?;
    if mark != "true" || owner.api_version != "v1" || owner.kind != "Pod" {
        return None;
    }
    Some(ClaimLink::MadeFor {
        pod: owner.name.clone(),
        uid: owner.uid.clone(),
    })
}

impl Request {
    /// Any of a request's choices may be the one that is met, so each class is charged its largest.
    fn most_by_class(self) -> BTreeMap<String, i64> {
        let mut most = BTreeMap::new();
        for choice in self.first_available.into_iter().chain(self.exactly) {
            let devices = match &*choice.allocation_mode {
                "ExactCount" => choice.count,
                "All" => ALL,
                _ => 0,
            };
            let largest = most.entry(choice.device_class_name).or_insert(devices);
            *largest = devices.max(*largest);
        }
        most
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::resource::{v1::ResourceClaim, v1beta2};

    use super::*;
    use crate::quota::tests::{amounts, charge};

    fn evaluator(minor: u32) -> Devices {
        Devices {
            counting: Counting::of(minor),
        }
    }

    fn exactly(class: &str, count: i64) -> String {
        format!("{{deviceClassName: {class}, allocationMode: ExactCount, count: {count}}}")
    }

    /// What a claim with these requests uses beside its own count, without the keys' suffix.
    fn devices(requests: &str) -> String {
        let claim = format!("spec: {{devices: {{requests: [{requests}]}}}}");
        let usage = charge::<ResourceClaim>(&evaluator(34), &claim)
            .usage
            .unwrap();
        let all = amounts(&usage).replace(DEVICES_SUFFIX, "");
        all.strip_prefix(&format!("{CLAIM_COUNT}=1 "))
            .unwrap()
            .into()
    }

    #[test]
    fn devices_are_counted_from_resource_claims() {
        assert_eq!(
            evaluator(34).resource(),
            ResourceName::of::<ResourceClaim>()
        );
    }

    #[test]
    fn the_requests_of_a_claim_add_up() {
        let requests = format!(
            "{{exactly: {}}}, {{exactly: {}}}",
            exactly("gpu", 2),
            exactly("gpu", 3)
        );
        assert_eq!(devices(&requests), "gpu=5");
    }

    #[test]
    fn of_alternatives_each_class_counts_its_largest() {
        let choices = [
            exactly("gpu", 2),
            exactly("gpu", 4),
            exactly("gpu", 3),
            exactly("nic", 1),
        ];
        let request = format!("{{firstAvailable: [{}]}}", choices.join(", "));
        assert_eq!(devices(&request), "gpu=4 nic=1");
    }

    #[test]
    fn a_request_for_all_devices_counts_the_most_that_a_claim_can_get() {
        assert_eq!(
            devices("{exactly: {deviceClassName: gpu, allocationMode: All}}"),
            "gpu=32"
        );
    }

    #[test]
    fn an_unknown_allocation_mode_counts_nothing() {
        let request = "{exactly: {deviceClassName: gpu, allocationMode: Some, count: 2}}";
        assert_eq!(devices(request), "gpu=0");
    }

    #[test]
    fn a_claim_of_an_older_version_is_unknown() {
        let usage = charge::<v1beta2::ResourceClaim>(&evaluator(33), "{}").usage;
        assert_eq!(usage.unwrap_err().to_string(), OlderVersion.to_string());
    }

    #[test]
    fn only_a_marked_claim_that_a_pod_controls_is_linked_to_it() {
        let link = |mark: &str, owner: &str| {
            let claim = format!(
                "metadata: {{annotations: {{{MADE_FOR_POD}: '{mark}'}}, ownerReferences: [{{name: p, uid: u, {owner}}}]}}"
            );
            let usage = charge::<ResourceClaim>(&evaluator(36), &claim)
                .usage
                .unwrap();
            usage.claim_link.as_deref().cloned()
        };
        let pod = "apiVersion: v1, kind: Pod, controller: true";
        let made_for = ClaimLink::MadeFor {
            pod: "p".into(),
            uid: "u".into(),
        };
        assert_eq!(link("true", pod), Some(made_for));
        assert_eq!(link("false", pod), None);
        assert_eq!(link("true", &pod.replace("v1", "x.io/v1")), None);
        assert_eq!(link("true", &pod.replace("Pod", "Service")), None);
        assert_eq!(link("true", &pod.replace("true", "false")), None);
    }

    #[test]
    fn extended_keys_are_counted_only_from_1_36() {
        let keys = [
            CLAIM_COUNT,
            "gpu.deviceclass.resource.k8s.io/devices",
            "requests.example.com/gpu",
            "cpu",
        ];
        assert_eq!(
            keys.map(|key| evaluator(35).counts(key)),
            [true, true, false, false]
        );
        assert_eq!(
            keys.map(|key| evaluator(36).counts(key)),
            [true, true, true, false]
        );
    }
}
