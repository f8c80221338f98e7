//! Everything that a store's lock protects, and every decision about it. Nothing here does I/O.
//!
//! One type, [`StoreState`], with a file for each side of it.

mod data;
mod followed;
mod intake;
mod joining;
mod replan;
mod statuses;
#[cfg(test)]
mod tests;
mod writes;

pub(crate) use self::followed::Followed;
pub(crate) use self::{
    data::{StoreState, WatchId},
    joining::CatchUpId,
    replan::Limits,
    statuses::Concerned,
    writes::{FollowUp, Origin},
};
