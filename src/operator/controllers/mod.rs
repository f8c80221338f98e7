//! The controllers of the custom resources. Every replica puts them in force, and the leader writes
//! their status.

mod cluster_names;
pub(super) mod follow_sets;
pub(super) mod quota_rules;
pub(super) mod rule_compiler;
mod rule_triggers;
pub(super) mod shared_quotas;
mod status;
