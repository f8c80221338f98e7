//! Runs controllers beside an election, metrics and probes, and shuts them down in order.
//!
//! | file | its job |
//! | --- | --- |
//! | `builder` | [`RuntimeBuilder`](builder::RuntimeBuilder): what an operator consists of |
//! | `manifests` | the rights and the YAML that follow from that |
//! | `handle`, `start` | [`Runtime`](handle::Runtime), and the order in which it comes up |
//! | `running` | starts and stops the task of one controller |
//! | `across` | one worker for each cluster of a map |
//! | `listeners` | metrics, probes and other routes |
//! | `tasks` | work for the leader alone |

mod across;
pub(super) mod builder;
pub(super) mod error;
pub(super) mod handle;
pub(super) mod listeners;
mod manifests;
mod running;
pub(super) mod signal;
mod start;
mod tasks;
