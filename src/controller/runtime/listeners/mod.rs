//! What a runtime serves over HTTP.
//!
//! | file | its job |
//! | --- | --- |
//! | `set` | which routes go on which address |
//! | `server`, `probes` | `/metrics`, `/healthz` and `/readyz` |
//! | `routes`, `secure`, `debug` | the author's routes, TLS with access reviews, and the debug listener |

mod debug;
mod probes;
mod routes;
#[cfg(feature = "tls")]
mod secure;
mod server;
mod set;

pub use self::server::listen;
pub(super) use self::{
    probes::Probe,
    routes::Routes,
    server::{metrics_routes, probe_routes},
    set::{Addresses, Listeners},
};
