//! Long runs, after which everything has to be true again and nothing may have leaked.

mod churn;
mod footprint;
mod observers;
mod rounds;
mod run;
mod shared;

/// The owners of the pods in the run of faults.
const GROUPS: &str = "groups.faults.test";
/// The quota of those pods.
const LIMIT: usize = 12;
