//! From a change in the cache to a call of the reconciler.
//!
//! | file | its job |
//! | --- | --- |
//! | `builder` | [`Controller`](builder::Controller), which collects a `plan` |
//! | `sources` | turn changes into keys |
//! | `feedback` | tells a key's own writes from other changes |
//! | `queue` | deduplicates and orders keys, and backs off |
//! | `views` | says whether the cache can be read for a key |
//! | `worker` | the loop that joins these, and asks the gate |
//! | `attempt` | one call of the reconciler, and how it ended |
//! | `declared` | a reconciler that declares children and a status, as one that takes keys |
//! | `debug` | what a worker can tell of itself |

pub(super) mod action;
mod attempt;
pub(super) mod builder;
pub(super) mod debug;
pub(super) mod declared;
mod feedback;
pub(super) mod key;
pub(super) mod plan;
pub(super) mod queue;
mod sources;
mod views;
pub(super) mod worker;
