//! The commands about quota. They read from the server with no watch, and need no operator.
//!
//! | file | holds |
//! | --- | --- |
//! | `usage.rs`, `blocked.rs` | `watchkeeper quota` and `watchkeeper blocked` |
//! | `reader.rs` | the reads of both, which go on past what the user may not see |
//! | `shares.rs` | what each workload uses of a key |

pub(super) mod blocked;
mod reader;
mod shares;
pub(super) mod usage;

pub(super) use self::reader::Reader;
