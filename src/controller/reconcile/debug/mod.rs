//! What a worker can tell of itself: its queue, its views, and why each key has run.
//!
//! None of it is collected unless the runtime has a debug listener.

mod history;
mod inspectors;
mod paths;

pub(in crate::controller) use self::inspectors::{Inspectors, Topic};
pub(super) use self::{history::History, inspectors::Question};
