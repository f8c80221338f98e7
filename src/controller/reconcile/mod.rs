//! From a change in the cache to a call of the reconciler.
//!
//! | file | its job |
//! | --- | --- |
//! | `builder` | [`Controller`](builder::Controller), which collects a `plan` |
//! | `sources`, `descendants`, `follow_set` | turn changes into keys |
//! | `queue` | deduplicates and orders keys, and backs off |
//! | `views` | says whether the cache can be read for a key |
//! | `worker` | the loop that joins these, and asks the gate |
//! | `attempt` | one call of the reconciler, and how it ended |

pub(super) mod action;
mod attempt;
pub(super) mod builder;
mod descendants;
mod follow_set;
pub(super) mod key;
pub(super) mod plan;
mod queue;
mod sources;
mod views;
pub(super) mod worker;
