//! A view's changes, as our own stream and as that of kube's `watcher`.

mod changes;
mod watcher_events;

pub(crate) use self::changes::Arrival;
pub use self::changes::{Change, Changes};
