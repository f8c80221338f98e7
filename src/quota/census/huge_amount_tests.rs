//! An amount that is too large to count with makes its own key unknown, and no other.

use std::sync::Arc;

use k8s_openapi::{
    api::{
        core::v1::{PersistentVolumeClaim, Pod},
        resource::v1::ResourceClaim,
    },
    jiff::Timestamp,
};

use super::totals::{Balance, Census};
use crate::{
    cache::Entry,
    quota::{
        evaluators::{Charge, Evaluator, Registry},
        tests::{entry, limits},
        values::DeviceClasses,
    },
};

/// What a quota with this spec makes of the objects, as `KEY=TOTAL`.
fn totals(spec: &str, objects: &[Entry]) -> String {
    let quota = limits(&format!("spec: {spec}"));
    let count = |evaluator: &Arc<dyn Evaluator>| {
        let charge = |object: &Entry| Charge::new(&**evaluator, object.clone(), Timestamp::MIN);
        Ok(objects.iter().map(charge).collect())
    };
    let keys = quota.hard.keys().map(String::as_str);
    let census = Census::take(&Registry::builtin(34), keys, count, || {
        DeviceClasses::decode(&[])
    });
    let text = |balance: &Balance| match &balance.actual {
        Ok(total) => format!("{}={total}", balance.key),
        Err(_) => format!("{}=unknown", balance.key),
    };
    Vec::from_iter(census.balances(&quota).iter().map(text)).join(" ")
}

fn pod(name: &str, memory: &str) -> Entry {
    entry::<Pod>(&format!(
        "metadata: {{name: {name}}}\n\
         spec: {{containers: [{{resources: {{requests: {{cpu: '2', memory: '{memory}'}}}}}}]}}"
    ))
}

#[test]
fn a_pod_with_a_huge_request_makes_only_that_key_unknown() {
    for memory in ["1e40", &"7".repeat(300)] {
        let pods = [pod("a", "1"), pod("b", memory)];
        assert_eq!(
            totals("{hard: {pods: '9', cpu: '9', memory: '9'}}", &pods),
            "cpu=4 memory=unknown pods=2"
        );
    }
}

#[test]
fn a_huge_amount_in_any_field_of_a_pod_spoils_no_other_key() {
    for fields in [
        "spec: {overhead: {memory: '1e40'}}",
        "spec: {resources: {requests: {memory: '1e40'}, limits: {memory: '1e40'}}}",
        "spec: {initContainers: [{resources: {requests: {memory: '1e40'}}}]}",
        "spec: {containers: [{name: a}]}\n\
         status: {containerStatuses: [{name: a, resources: {}, allocatedResources: {memory: '1e40'}}]}",
    ] {
        assert_eq!(
            totals("{hard: {pods: '9', memory: '9'}}", &[entry::<Pod>(fields)]),
            "memory=unknown pods=1",
            "{fields}"
        );
    }
}

#[test]
fn a_huge_pod_outside_the_scopes_of_a_quota_is_nothing_to_it() {
    let spec = "{hard: {memory: '9'}, scopes: [Terminating]}";
    assert_eq!(totals(spec, &[pod("a", "1e40")]), "memory=0");
}

#[test]
fn amounts_that_fit_one_by_one_and_not_together_are_unknown() {
    let spec = "{hard: {memory: '1e3'}}";
    let pods = [pod("a", "1e29"), pod("b", "1e29")];
    assert_eq!(totals(spec, &pods[..1]), "memory=100e27");
    assert_eq!(totals(spec, &pods), "memory=unknown");
}

#[test]
fn a_huge_volume_claim_makes_only_its_storage_unknown() {
    let claim = entry::<PersistentVolumeClaim>(
        "spec: {storageClassName: a, resources: {requests: {storage: '1e40'}}}",
    );
    let spec = "{hard: {persistentvolumeclaims: '9', requests.storage: '9',
        b.storageclass.storage.k8s.io/requests.storage: '9'}}";
    assert_eq!(
        totals(spec, &[claim]),
        "b.storageclass.storage.k8s.io/requests.storage=0 persistentvolumeclaims=1 requests.storage=unknown"
    );
}

#[test]
fn the_most_devices_that_a_claim_can_ask_for_are_counted_exactly() {
    let request = format!(
        "{{exactly: {{deviceClassName: a, allocationMode: ExactCount, count: {}}}}},",
        i64::MAX
    );
    let claim = format!("spec: {{devices: {{requests: [{}]}}}}", request.repeat(32));
    let spec = "{hard: {a.deviceclass.resource.k8s.io/devices: '9',
        count/resourceclaims.resource.k8s.io: '9'}}";
    assert_eq!(
        totals(spec, &[entry::<ResourceClaim>(&claim)]),
        "a.deviceclass.resource.k8s.io/devices=295147905179352825824 count/resourceclaims.resource.k8s.io=1"
    );
}

#[test]
fn a_key_with_a_huge_limit_is_counted() {
    assert_eq!(totals("{hard: {cpu: '1e40'}}", &[pod("a", "1")]), "cpu=2");
}
