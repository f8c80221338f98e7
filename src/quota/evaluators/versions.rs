//! How the versions of Kubernetes differ in what they count, with their default feature gates.
//! Evaluators ask this table, and never compare version numbers themselves.

use crate::quota::values::keys::BY_CLASS_PREFIX;

/// The newest minor version that the table has been checked against, by the oracle in `tests/it/quota`.
pub(in crate::quota) const NEWEST_MINOR: u32 = 37;

/// How a pod counts while its spec and its status name different amounts.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Resize {
    /// By its spec.
    Ignored,
    /// Each container counts the largest of its amounts. Init containers that are no sidecars count their spec.
    LargestOfEachContainer,
    /// Each amount is added up over all containers, and the pod counts the largest sum.
    LargestSum,
}

/// What feeds the keys of extended resources, such as `requests.example.com/gpu`.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
enum Extended {
    Pods,
    /// Pods can also ask for `deviceclass.resource.kubernetes.io/CLASS`.
    PodsAlsoByClass,
    /// Device claims count towards both sorts of key.
    PodsAndClaims,
}

/// How the versions from `since_minor` up to the next row count.
#[derive(Debug, Clone, Copy)]
pub(super) struct Counting {
    since_minor: u32,
    pub resize: Resize,
    extended: Extended,
}

const TABLE: [Counting; 5] = [
    Counting {
        since_minor: 0,
        resize: Resize::Ignored,
        extended: Extended::Pods,
    },
    Counting {
        since_minor: 33,
        resize: Resize::LargestOfEachContainer,
        extended: Extended::Pods,
    },
    Counting {
        since_minor: 35,
        resize: Resize::LargestOfEachContainer,
        extended: Extended::PodsAlsoByClass,
    },
    Counting {
        since_minor: 36,
        resize: Resize::LargestOfEachContainer,
        extended: Extended::PodsAndClaims,
    },
    Counting {
        since_minor: 37,
        resize: Resize::LargestSum,
        extended: Extended::PodsAndClaims,
    },
];

/// Whether two minor versions count everything in the same way.
pub(in crate::quota) fn count_alike(minor: u32, other: u32) -> bool {
    Counting::of(minor).since_minor == Counting::of(other).since_minor
}

impl Counting {
    /// A version that is newer than the table counts as its last row does.
    pub fn of(minor: u32) -> Self {
        TABLE
            .into_iter()
            .rfind(|row| row.since_minor <= minor)
            .unwrap_or(TABLE[0])
    }

    /// Whether a pod's request for this resource counts towards `requests.RESOURCE` as an extended one.
    pub fn is_extended(&self, resource: &str) -> bool {
        if resource.starts_with(BY_CLASS_PREFIX) {
            return self.extended >= Extended::PodsAlsoByClass;
        }
        resource.contains('/')
            && !resource.contains("kubernetes.io/")
            && !resource.starts_with("requests.")
    }

    pub fn is_extended_key(&self, key: &str) -> bool {
        key.strip_prefix("requests.")
            .is_some_and(|resource| self.is_extended(resource))
    }

    /// Whether device claims add to this key as an extended resource.
    pub fn is_fed_by_claims(&self, key: &str) -> bool {
        self.extended == Extended::PodsAndClaims && self.is_extended_key(key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_version_gets_the_last_row_that_is_not_after_it() {
        let rows = [31, 32, 33, 34, 35, 36, 37, 99].map(|minor| Counting::of(minor).since_minor);
        assert_eq!(rows, [0, 0, 33, 33, 35, 36, 37, 37]);
    }

    #[test]
    fn versions_count_alike_within_one_row() {
        assert!(count_alike(33, 34));
        assert!(!count_alike(34, 35));
    }

    #[test]
    fn an_extended_key_requests_a_resource_of_a_foreign_domain() {
        for (key, expected) in [
            ("requests.example.com/gpu", true),
            ("requests.gpu-requests.example.com/gpu", true),
            ("limits.example.com/gpu", false),
            ("requests.cpu", false),
            ("requests.kubernetes.io/gpu", false),
            ("requests.requests.example.com/gpu", false),
        ] {
            assert_eq!(Counting::of(34).is_extended_key(key), expected, "{key}");
        }
    }

    #[test]
    fn a_class_is_an_extended_resource_from_1_35() {
        let resource = "deviceclass.resource.kubernetes.io/gpu";
        let found = [34, 35, 36].map(|minor| Counting::of(minor).is_extended(resource));
        assert_eq!(found, [false, true, true]);
    }

    #[test]
    fn claims_feed_extended_keys_from_1_36() {
        assert!(!Counting::of(35).is_fed_by_claims("requests.example.com/gpu"));
        assert!(Counting::of(36).is_fed_by_claims("requests.example.com/gpu"));
        assert!(!Counting::of(36).is_fed_by_claims("requests.cpu"));
    }
}
