//! Validators and mutators.
//!
//! | file | holds |
//! | --- | --- |
//! | `hook.rs`, `handlers.rs` | one [`Webhook`] as it is registered, and the typed functions behind it |
//! | `request.rs`, `verdict.rs` | what such a function is told, and what it answers |
//! | `patch.rs`, `pairing.rs` | from a changed object to a JSON patch that keeps unknown fields |

mod handlers;
mod hook;
mod pairing;
mod patch;
mod request;
mod verdict;

pub(super) use self::hook::Phase;
pub use self::{hook::Webhook, request::Request, verdict::Verdict};
