//! What the operator holds: for each cluster, and over all of them.

mod cluster;
pub(super) mod metrics;
mod operator;

pub(super) use self::{
    cluster::{ClusterState, resolves_owners},
    operator::OperatorState,
};
