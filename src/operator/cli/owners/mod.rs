//! The commands about owners. They need no operator.
//!
//! | file | holds |
//! | --- | --- |
//! | `owner.rs`, `tree.rs` | `watchkeeper owner` and `watchkeeper tree` |
//! | `objects.rs` | the objects that a command line names, in kubectl's forms |

mod objects;
pub(super) mod owner;
pub(super) mod tree;
