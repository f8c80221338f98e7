//! Which replica may act.
//!
//! An `elector` takes part in an `election` on a Lease, and tells `leadership` when a term begins,
//! is renewed or ends. With `shards`, each shard has a leadership of its own. Workers see either
//! only through a `gate`.

pub(super) mod election;
pub(super) mod elector;
pub(super) mod gate;
pub(super) mod leadership;
pub(super) mod shards;
