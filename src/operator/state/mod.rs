//! What the operator holds: for each cluster, and over all of them.

mod cluster;
mod operator;

pub(super) use self::{
    cluster::{ClusterState, resolves_owners},
    operator::OperatorState,
};
