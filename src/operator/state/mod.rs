//! What the operator holds, for each cluster and over all of them, and the metrics that show it.
//!
//! Locks are taken in this order: `OperatorState::remote`, `ClusterState::members`, then those of
//! the resolver or the accountant, then the cache's. None is held across an `await`.

mod blocked;
mod chains;
mod cluster;
mod gaps;
mod members;
pub(super) mod metrics;
mod notices;
mod operator;
mod rule_metrics;
mod shared;
mod valid_set;
mod workload_metrics;

pub(super) use self::{
    cluster::ClusterState,
    notices::{REFRESH, state_changes},
    operator::{NotStarted, OperatorState, Options, Placement},
    shared::{Checked, limits_of},
    valid_set::ValidSet,
};
