//! Volume claims and their storage, in all and by storage class.

use k8s_openapi::{api::core::v1::PersistentVolumeClaim, jiff::Timestamp};
use kube::ResourceExt;

use crate::{
    BoxError,
    cache::Entry,
    connection::ResourceName,
    quota::{Evaluator, Quantity, Usage},
};

const BY_CLASS: &str = ".storageclass.storage.k8s.io/";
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
        let claim: PersistentVolumeClaim = object.decode()?;
        let annotated = claim.annotations().get(CLASS_ANNOTATION).cloned();
        let (spec, status) = (
            claim.spec.unwrap_or_default(),
            claim.status.unwrap_or_default(),
        );
        let mut storage = Quantity::ZERO;
        for amounts in [
            spec.resources.and_then(|resources| resources.requests),
            status.allocated_resources,
        ] {
            if let Some(amount) = amounts.unwrap_or_default().get("storage") {
                storage = storage.max(amount.0.parse::<Quantity>()?.ceil());
            }
        }

        let mut usage = Usage::default();
        usage.add("count/persistentvolumeclaims", 1);
        let class = annotated
            .or(spec.storage_class_name)
            .filter(|class| !class.is_empty());
        for prefix in [String::new()]
            .into_iter()
            .chain(class.map(|class| class + BY_CLASS))
        {
            usage.add(format!("{prefix}persistentvolumeclaims"), 1);
            usage.add(format!("{prefix}requests.storage"), storage);
        }
        let target = status
            .modify_volume_status
            .and_then(|modifying| modifying.target_volume_attributes_class_name);
        let attributes = [
            spec.volume_attributes_class_name,
            status.current_volume_attributes_class_name,
            target,
        ];
        usage.scopes.insert(
            "VolumeAttributesClass",
            attributes
                .into_iter()
                .flatten()
                .filter(|name| !name.is_empty())
                .collect(),
        );
        Ok(usage)
    }
}
