//! What an account holds, and which reserved writes that already includes.
//!
//! | file | holds |
//! | --- | --- |
//! | `usage.rs` | the snapshot, and what a request finds in it |
//! | `namespace.rs`, `shared.rs` | how one is taken for each sort of account, so that it is new enough |

mod namespace;
mod shared;
mod usage;

pub(super) use self::usage::{Source, UsageSnapshot};
