//! Volume claims and their storage, in all and by storage class.

use k8s_openapi::{
    api::core::v1::{
        PersistentVolumeClaim, PersistentVolumeClaimSpec, PersistentVolumeClaimStatus,
    },
    jiff::Timestamp,
};
use kube::ResourceExt;

use super::evaluator::Evaluator;
use crate::{
    BoxError,
    cache::Entry,
    connection::ResourceName,
    quota::values::{Quantity, Usage},
};

/// Between a storage class's name and one of its keys.
const BY_CLASS: &str = ".storageclass.storage.k8s.io/";
/// It wins over `spec.storageClassName`.
const CLASS_ANNOTATION: &str = "volume.beta.kubernetes.io/storage-class";

pub(super) struct VolumeClaims;

impl Evaluator for VolumeClaims {
    fn resource(&self) -> ResourceName {
        ResourceName::of::<PersistentVolumeClaim>()
    }

    fn counts(&self, key: &str) -> bool {
        let within_class = key.split_once(BY_CLASS).map_or(key, |(_, rest)| rest);
        key == "count/persistentvolumeclaims"
            || matches!(within_class, "persistentvolumeclaims" | "requests.storage")
    }

    fn usage(&self, object: &Entry, _: Timestamp) -> Result<Usage, BoxError> {
        let mut claim: PersistentVolumeClaim = object.decode()?;
        let spec = claim.spec.take().unwrap_or_default();
        let status = claim.status.take().unwrap_or_default();
        let storage = storage(&spec, &status);

        let mut usage = Usage::default();
        usage.add("count/persistentvolumeclaims", 1);
        usage.add("persistentvolumeclaims", 1);
        usage.add("requests.storage", storage);
        let annotated = claim.annotations().get(CLASS_ANNOTATION);
        if let Some(class) = annotated.or(spec.storage_class_name.as_ref())
            && !class.is_empty()
        {
            usage.add(format!("{class}{BY_CLASS}persistentvolumeclaims"), 1);
            usage.add(format!("{class}{BY_CLASS}requests.storage"), storage);
        }
        usage
            .scopes
            .insert("VolumeAttributesClass", attributes_classes(spec, status));
        Ok(usage)
    }
}

/// The larger of what is requested and what is allocated, in whole bytes.
fn storage(spec: &PersistentVolumeClaimSpec, status: &PersistentVolumeClaimStatus) -> Quantity {
    let requested = spec
        .resources
        .as_ref()
        .and_then(|resources| resources.requests.as_ref());
    let mut largest = Quantity::ZERO;
    for amounts in requested.into_iter().chain(&status.allocated_resources) {
        if let Some(amount) = amounts.get("storage") {
            largest = largest.max(Quantity::saturating_from(&amount.0).ceil());
        }
    }
    largest
}

/// A claim is in the class that it asks for, the one that it has, and the one that it is moving to.
fn attributes_classes(
    spec: PersistentVolumeClaimSpec,
    status: PersistentVolumeClaimStatus,
) -> Vec<String> {
    let target = status
        .modify_volume_status
        .and_then(|modifying| modifying.target_volume_attributes_class_name);
    let classes = [
        spec.volume_attributes_class_name,
        status.current_volume_attributes_class_name,
        target,
    ];
    classes
        .into_iter()
        .flatten()
        .filter(|name| !name.is_empty())
        .collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::quota::tests::{amounts, charge, quantity};

    fn usage(yaml: &str) -> Arc<Usage> {
        charge::<PersistentVolumeClaim>(&VolumeClaims, yaml)
            .usage
            .unwrap()
    }

    #[test]
    fn a_claim_counts_in_its_storage_class_too() {
        let claim = "spec: {storageClassName: fast, resources: {requests: {storage: 1Gi}}}";
        assert_eq!(
            amounts(&usage(claim)),
            "count/persistentvolumeclaims=1 fast.storageclass.storage.k8s.io/persistentvolumeclaims=1 \
             fast.storageclass.storage.k8s.io/requests.storage=1Gi persistentvolumeclaims=1 requests.storage=1Gi"
        );
    }

    #[test]
    fn an_empty_storage_class_is_none() {
        assert_eq!(
            amounts(&usage("spec: {storageClassName: ''}")),
            "count/persistentvolumeclaims=1 persistentvolumeclaims=1 requests.storage=0"
        );
    }

    #[test]
    fn the_annotation_wins_over_the_storage_class_name() {
        let claim = format!(
            "{{metadata: {{annotations: {{{CLASS_ANNOTATION}: old}}}}, spec: {{storageClassName: new}}}}"
        );
        let usage = usage(&claim);
        let count = |class| usage.amount(&format!("{class}{BY_CLASS}persistentvolumeclaims"));
        assert_eq!(["old", "new"].map(count), [1.into(), 0.into()]);
    }

    #[test]
    fn storage_is_the_larger_amount_in_whole_bytes() {
        for (requested, allocated, expected) in [
            ("2Gi", "1Gi", "2Gi"),
            ("1Gi", "3Gi", "3Gi"),
            ("1500m", "1m", "2"),
        ] {
            let claim = format!(
                "spec: {{resources: {{requests: {{storage: {requested}}}}}}}\n\
                 status: {{allocatedResources: {{storage: {allocated}}}}}"
            );
            assert_eq!(usage(&claim).amount("requests.storage"), quantity(expected));
        }
    }

    #[test]
    fn storage_that_is_too_large_saturates() {
        let claim = "spec: {resources: {requests: {storage: '1e40'}}}";
        assert!(usage(claim).amount("requests.storage").is_saturated());
    }

    #[test]
    fn a_claim_is_in_every_attributes_class_that_it_names() {
        let moving = "spec: {volumeAttributesClassName: a}
status: {currentVolumeAttributesClassName: b, modifyVolumeStatus: {status: Pending, targetVolumeAttributesClassName: c}}";
        assert_eq!(
            usage(moving).scopes[&"VolumeAttributesClass"],
            ["a", "b", "c"]
        );
        let unnamed = usage("spec: {volumeAttributesClassName: ''}");
        assert!(unnamed.scopes[&"VolumeAttributesClass"].is_empty());
    }

    #[test]
    fn only_the_keys_of_volume_claims_are_counted() {
        for (key, expected) in [
            ("count/persistentvolumeclaims", true),
            ("persistentvolumeclaims", true),
            ("requests.storage", true),
            ("fast.storageclass.storage.k8s.io/requests.storage", true),
            (
                "fast.storageclass.storage.k8s.io/count/persistentvolumeclaims",
                false,
            ),
            ("limits.storage", false),
        ] {
            assert_eq!(VolumeClaims.counts(key), expected, "{key}");
        }
    }
}
