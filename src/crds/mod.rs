//! The types of the custom resources, with no behaviour. Users reach them through `operator`.

#[cfg(feature = "operator")]
mod definitions;
#[cfg(feature = "operator")]
mod follow_set;
mod quota_mode;
#[cfg(feature = "operator")]
mod quota_rule;
#[cfg(feature = "operator")]
mod shared_quota;

#[cfg(feature = "operator")]
pub(crate) use self::follow_set::InvalidGrace;
pub use self::quota_mode::Mode;
#[cfg(feature = "operator")]
pub use self::{
    definitions::definitions,
    follow_set::{
        ClusterRef, FollowSet, FollowSetSpec, FollowSetStatus, OwnersSpec, QuotaSpec, SecretKeyRef,
    },
    quota_rule::{
        Enforcement, Exempt, FailurePolicy, InvalidObject, QuotaRule, QuotaRuleSpec,
        QuotaRuleStatus,
    },
    shared_quota::{NamespaceUsage, SharedQuota, SharedQuotaSpec, SharedQuotaStatus},
};
