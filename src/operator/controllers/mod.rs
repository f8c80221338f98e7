//! The controllers of the custom resources.

pub(super) mod follow_sets;
pub(super) mod quota_rules;
mod status;
