//! What users hold: the [`Cache`], and its [`View`]s with their status, reads and changes.

mod cache;
mod follow;
mod groups;
mod handle;
mod live;
#[cfg(feature = "testing")]
mod memory;
mod own_writes;
mod reads;
mod scoping;
mod sharding;
mod streams;
mod window;

pub(crate) use self::groups::{Directory, JointReach, Share};
pub(crate) use self::sharding::ShardFilter;
pub(crate) use self::streams::Arrival;
pub use self::{
    cache::{Cache, Stats},
    streams::{Change, Changes},
    window::View,
};
