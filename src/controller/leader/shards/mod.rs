//! Shares the shards among the replicas, with a Lease for each replica and no coordinator.
//!
//! A replica *claims* a shard by writing it into its own Lease, and then lists the Leases. It
//! *holds* the shard if no other live Lease claims it. Of two that claim at the same time, the
//! later list shows both claims, so they never both hold it.
//!
//! | file | its job |
//! | --- | --- |
//! | `lease` | the stored format |
//! | `peers` | what the other replicas' Leases have said, and which of them are alive |
//! | `share` | which shards a replica should have |
//! | `fence` | the Lease that keeps replicas with an election out |
//! | `member` | one replica's steps, in surroundings that a simulation can stand in for |
//! | `live` | the real surroundings |
//! | `holdings` | what a replica holds, as its workers see it |

mod fence;
mod holdings;
mod lease;
mod live;
mod member;
mod peers;
mod share;
#[cfg(test)]
mod simulation;

pub(in crate::controller) use self::{
    holdings::{Holdings, Terms},
    lease::{MAX_SHARDS, is_group_name, rights},
    live::run,
};
