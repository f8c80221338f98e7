//! The spellings of quota keys, and what a key's status can hold.

use super::quantity::Quantity;

/// The number of device claims.
pub(in crate::quota) const CLAIM_COUNT: &str = "count/resourceclaims.resource.k8s.io";
/// After a class's name, the key for its devices.
pub(in crate::quota) const DEVICES_SUFFIX: &str = ".deviceclass.resource.k8s.io/devices";
/// Before a class's name, the extended resource that every class has.
pub(in crate::quota) const BY_CLASS_PREFIX: &str = "deviceclass.resource.kubernetes.io/";

/// Whether Kubernetes gives a key a meaning of its own, so that its admission may charge it.
pub fn is_kubernetes_key(key: &str) -> bool {
    let Some((domain, _)) = key.split_once('/') else {
        return true;
    };
    domain == "count"
        || domain.starts_with("requests.")
        || domain.ends_with(".storageclass.storage.k8s.io")
        || domain.ends_with(".deviceclass.resource.k8s.io")
}

/// An amount as `status.used` can hold it. For keys that are not Kubernetes' own a status takes
/// only whole numbers, and its test for that overflows past about 8Pi.
pub(in crate::quota) fn recordable(key: &str, amount: Quantity) -> Quantity {
    if is_kubernetes_key(key) {
        amount
    } else {
        amount.ceil().min(Quantity::from(i64::MAX / 1000))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::quota::tests::quantity;

    #[test]
    fn only_keys_that_admission_may_charge_belong_to_kubernetes() {
        for key in [
            "pods",
            "count/pods",
            "requests.example.com/gpu",
            "fast.storageclass.storage.k8s.io/requests.storage",
            "gpu.deviceclass.resource.k8s.io/devices",
        ] {
            assert!(is_kubernetes_key(key), "{key}");
        }
        assert!(!is_kubernetes_key("example.com/count"));
    }

    #[test]
    fn only_a_key_of_our_own_is_recorded_as_a_bounded_whole_number() {
        assert_eq!(recordable("cpu", quantity("1500m")), quantity("1500m"));
        assert_eq!(recordable("x.io/k", quantity("1500m")), quantity("2"));
        assert_eq!(
            recordable("x.io/k", quantity("1Ei")),
            quantity("9223372036854775")
        );
    }
}
