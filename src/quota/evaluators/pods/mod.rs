//! Pods: their keys, their scopes, and the sums over their containers.

mod compute;
mod evaluator;
mod fields;
#[cfg(feature = "operator")]
mod resize;
mod scopes;
#[cfg(feature = "operator")]
mod unstated;

pub(super) use self::evaluator::Pods;
#[cfg(feature = "operator")]
pub(in crate::quota) use self::resize::is_infeasible;
#[cfg(feature = "operator")]
pub(super) use self::unstated::{Unstated, unstated};
