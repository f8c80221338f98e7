//! Pods: their keys, their scopes, and the sums over their containers.

mod compute;
mod evaluator;
mod fields;
mod scopes;

pub(super) use self::evaluator::Pods;
