//! SharedQuotas, and the workloads that a quota blocks.

mod beside_release;
mod blocked;
mod enforcement;
mod membership;
mod outages;
mod scene;
mod totals;
