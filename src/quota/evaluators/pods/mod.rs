//! Pods: their keys, their scopes, and the sums over their containers.

mod compute;
mod evaluator;
mod fields;
mod scopes;
#[cfg(feature = "operator")]
mod unstated;

pub(super) use self::evaluator::Pods;
#[cfg(feature = "operator")]
pub(super) use self::unstated::{Unstated, unstated};
