//! Corrects `status.used` where Kubernetes has recorded something other than what is in use.
//!
//! # Why a correction cannot overshoot
//!
//! Admission adds to `status.used` before the object is stored. Every write that it has charged is
//! therefore either stored, failed, or still in flight, and a correction must keep the charge of
//! the first and the last. A namespace's turn does that with three steps in a fixed order:
//!
//! 1. For each quota, take one version and the most that can be in flight of what that version has
//!    charged. The two are taken under one lock, as a [`Proposal`](state::Proposal).
//!    `in_flight.rs` explains the bound.
//! 2. Only after the last of them, read the objects from the server, once for all. A write that
//!    lands before the read is in it, and one that lands later was in flight in step 1. It may be
//!    counted twice, but never not at all. A quota that is due later waits for the next read.
//! 3. Write actual plus in flight to each quota, on condition that it still has that version. A
//!    write that was charged after step 1 has changed the version, so the correction is refused.
//!
//! A restore of etcd uses versions again, so all three have to fall within one unbroken watch.
//!
//! | file | holds |
//! | --- | --- |
//! | `in_flight.rs` | the bound for one key, and the value to write |
//! | `state/` | quotas over time: which drifts are due, and when to look |
//! | `table.rs` | all quotas, fed by their watch and by the census |
//! | `zone.rs`, `doubt.rs` | where a correction is allowed, and of which keys |
//! | `replenisher.rs` | a namespace's turn, and step 1 |
//! | `correction.rs` | steps 2 and 3 |
//! | `validity.rs` | whether a proposal still holds |
//! | `status.rs`, `events.rs` | what is written, and what is announced |

mod correction;
mod doubt;
mod events;
mod in_flight;
mod replenisher;
#[cfg(test)]
mod simulation;
mod state;
mod status;
mod table;
mod validity;
mod zone;

pub use self::{doubt::Doubt, zone::Zone};
pub(super) use self::{
    replenisher::Replenisher,
    table::QuotaTable,
    zone::{FollowedZone, Zones},
};
