//! What the tests share: control planes, an administrator, the operator's process and a proxy.
//!
//! No helper turns a failure into an empty value, which a check for absence would take for success.

mod admin;
pub mod api;
mod checks;
mod events;
mod fixtures;
pub mod kubelet;
mod operator;
mod planes;
mod prometheus;
mod proxy;
mod reconciles;
pub mod releases;
mod requests;
mod service;
mod tools;

pub use self::prometheus::*;
pub use admin::*;
pub use checks::*;
pub use fixtures::*;
pub use operator::*;
pub use planes::*;
pub use proxy::*;
pub use reconciles::*;
pub use requests::*;
pub use serde_json::{Value, json};
pub use service::*;
pub use tools::*;
pub use watchkeeper::testing::{ControlPlane, eventually, within};
