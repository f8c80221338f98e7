//! What a program may ask of the API server: as its author says it, as roles, and as the server sees it.
//!
//! | file | holds |
//! | --- | --- |
//! | `right.rs` | one [`Right`], and those that views need |
//! | `grants.rs`, `print.rs` | many of them by namespace, and as YAML |
//! | `review.rs` | which of them the server does not give |

mod grants;
pub(crate) mod print;
mod review;
mod right;

#[cfg(feature = "operator")]
pub(crate) use self::grants::{Grants, Permissions, Target};
pub(crate) use self::review::missing;
pub use self::right::Right;
