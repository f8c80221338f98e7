//! Work whose cost a tenant decides: off the async threads, and in turns between namespaces.
//!
//! | file | holds |
//! | --- | --- |
//! | `turns.rs` | whose job runs next, and on which kind of thread |
//! | `pool.rs` | the threads |

mod pool;
mod turns;

#[cfg(feature = "operator")]
pub(crate) use self::pool::Crowded;
pub(crate) use self::pool::{SLICE, Workers};
