//! What users hold: the [`Cache`], and its [`View`]s with their status, reads and changes.

mod cache;
mod changes;
mod follow;
mod handle;
mod live;
#[cfg(feature = "testing")]
mod memory;
mod reads;
mod watcher_events;
mod window;

pub use self::{
    cache::{Cache, Stats},
    changes::{Change, Changes},
    window::View,
};
