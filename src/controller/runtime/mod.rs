//! Runs controllers beside an election, metrics and probes, and shuts them down in order.
//!
//! | file | its job |
//! | --- | --- |
//! | `handle` | [`Runtime`](handle::Runtime) and its builder |
//! | `running` | starts and stops the task of one controller |
//! | `across` | one worker for each cluster of a map |
//! | `listeners` | which routes go on which address |
//! | `server`, `probes` | `/metrics`, `/healthz` and `/readyz` |
//! | `routes`, `secure`, `debug` | the author's routes, TLS with access reviews, and the debug listener |
//! | `tasks` | work for the leader alone |

mod across;
mod debug;
pub(super) mod error;
pub(super) mod handle;
mod listeners;
mod probes;
mod routes;
mod running;
#[cfg(feature = "tls")]
pub(super) mod secure;
pub(super) mod server;
pub(super) mod signal;
mod tasks;
