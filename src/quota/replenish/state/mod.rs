//! What is known of quotas over time, and what is due. Nothing here does I/O or takes a lock.
//!
//! | file | holds |
//! | --- | --- |
//! | `history.rs` | the versions of one quota: what may be in flight |
//! | `drifts.rs` | how long each of its drifts has lasted, and which are due |
//! | `schedule.rs` | when it is looked at next |
//! | `quota.rs` | these three together, and the proposal that they come to |
//! | `namespace.rs` | the quotas of one namespace, and their turns |

mod drifts;
mod history;
mod namespace;
mod quota;
mod schedule;
#[cfg(test)]
mod tests;

#[cfg(test)]
pub(super) use self::history::History;
pub(super) use self::{
    namespace::NamespaceState,
    quota::{Proposal, QuotaState},
    schedule::Ended,
};
