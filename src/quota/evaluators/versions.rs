//! How the versions of Kubernetes differ in what they count, with their default feature gates.
//! Evaluators ask this table, and never compare version numbers themselves.

/// The newest minor version that the table has been checked against, by `tests/it/quota/quota_oracle.rs`.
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
pub(super) enum Extended {
    Pods,
    /// Pods can also ask for `deviceclass.resource.kubernetes.io/CLASS`.
    PodsAlsoByClass,
    /// Device claims count towards both sorts of key.
    PodsAndClaims,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Counting {
    since_minor: u32,
    pub resize: Resize,
    pub extended: Extended,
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
        if resource.starts_with(super::BY_CLASS_PREFIX) {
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
}
