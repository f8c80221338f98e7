//! What one object uses: the [`Evaluator`] trait, the evaluators for what Kubernetes itself counts,
//! and the [`Registry`] that finds them by key.
//!
//! Each evaluator is a pure function of one object, and decodes only the fields that it needs. A
//! new built-in one is a file here, and a line in `Builtin::new` in `registry.rs`. `CONTRIBUTING.md`
//! lists what else has to know of it.

#[cfg(feature = "operator")]
mod demand;
mod devices;
mod evaluator;
mod extended;
mod object_count;
mod pods;
mod registry;
mod services;
mod versions;
mod volume_claims;

#[cfg(feature = "operator")]
pub(crate) use self::demand::{Demand, Obstacle, refusal};
#[cfg(feature = "operator")]
pub(super) use self::pods::is_infeasible;
pub use self::{
    evaluator::{Charge, Evaluator, OutOfTime},
    registry::{NoEvaluator, Registry},
};
pub(super) use self::{
    evaluator::{EvaluatorId, cache_mode},
    extended::share_of_claims,
    object_count::is_object_count,
    registry::Builtin,
    versions::{NEWEST_MINOR, count_alike},
};
