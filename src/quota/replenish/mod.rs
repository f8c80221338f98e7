//! Corrects `status.used` where Kubernetes has recorded something other than what is in use.
//!
//! # Why a correction cannot overshoot
//!
//! Admission adds to `status.used` before the object is stored. Every write that it has charged is
//! therefore either stored, failed, or still in flight, and a correction must keep the charge of
//! the first and the last. [`Replenisher::reconcile`] does that with three steps in a fixed order:
//!
//! 1. Take one version of the quota, and the most that can be in flight of what that version has
//!    charged. The two are taken under one lock, as a [`Proposal`](state::Proposal).
//!    `in_flight.rs` explains the bound.
//! 2. Only then read the objects from the server. A write that lands before the read is in it, and
//!    one that lands later was in flight in step 1. It may be counted twice, but never not at all.
//! 3. Write actual plus in flight, on condition that the quota still has that version. A write
//!    that was charged after step 1 has changed the version, so the correction is refused.
//!
//! | file | holds |
//! | --- | --- |
//! | `in_flight.rs` | the bound for one key, and the value to write |
//! | `state.rs` | one quota over time: which drifts are due |
//! | `table.rs` | all quotas, fed by their watch and by the census |
//! | `zone.rs`, `doubt.rs` | where a correction is allowed, and of which keys |
//! | `replenisher.rs` | the three steps |
//! | `status.rs`, `events.rs` | what is written, and what is announced |

mod doubt;
mod events;
mod in_flight;
mod replenisher;
#[cfg(test)]
mod simulation;
mod state;
mod status;
mod table;
mod zone;

pub use self::{doubt::Doubt, zone::Zone};
pub(super) use self::{replenisher::Replenisher, table::QuotaTable, zone::Zones};
