//! Runs controllers beside an election, metrics and probes, and shuts them down in order.
//!
//! | file | its job |
//! | --- | --- |
//! | `handle` | [`Runtime`](handle::Runtime) and its builder |
//! | `running` | starts and stops the task of one controller |
//! | `across` | one worker for each cluster of a map |
//! | `server`, `probes` | `/metrics`, `/healthz` and `/readyz` |

mod across;
pub(super) mod error;
pub(super) mod handle;
mod probes;
mod running;
pub(super) mod server;
pub(super) mod signal;
