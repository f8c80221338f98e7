//! One resource under one pair of selectors: its table, its indexes, its subscribers and the
//! watches that feed it.
//!
//! [`StoreState`] is plain data with no tasks of its own, and holds every decision. [`Store`] puts
//! it behind a lock, and a [`Feed`](feed::Feed) is the sink through which one reflector writes to it.

mod audience;
mod catch_up;
mod change_queue;
mod discovery;
mod feed;
mod index_build;
mod index_table;
mod query;
mod shared;
mod state;
mod subscriber;
mod table;

#[cfg(feature = "testing")]
pub(super) use self::feed::Feed;
pub use self::query::{Index, Query};
pub(crate) use self::state::Followed;
pub(super) use self::{
    change_queue::{ChangeQueue, Exit, Queued},
    shared::{Store, StoreKey},
    state::StoreState,
    subscriber::{Demand, Rescope, Subscriber, SubscriberId},
    table::Partition,
};
