//! The `watchkeeper` operator: its CRD types, and the entry point of its command line.
//!
//! ```
//! use watchkeeper::{cache::Preset, operator::{FollowSet, FollowSetSpec}};
//!
//! let mut spec = FollowSetSpec::default();
//! spec.selection.presets = vec![Preset::Workloads];
//! spec.owners = Some(Default::default());
//! let set = FollowSet::new("teams", spec);
//! ```

// Each of these uses only those before it: rules, blocked, state, admission, controllers, read_api, cli.
mod admission;
mod blocked;
mod cli;
mod controllers;
mod read_api;
mod rules;
mod state;

pub use self::cli::main;
pub use crate::crds::{
    ClusterRef, Enforcement, Exempt, FailurePolicy, FollowSet, FollowSetSpec, FollowSetStatus,
    InvalidObject, NamespaceUsage, OwnersSpec, QuotaRule, QuotaRuleSpec, QuotaRuleStatus,
    QuotaSpec, SecretKeyRef, SharedQuota, SharedQuotaSpec, SharedQuotaStatus, definitions,
};

/// The field manager of the operator's writes.
const MANAGER: &str = "watchkeeper";
