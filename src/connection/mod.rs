//! One API server: credentials, discovery and health.
//!
//! ```no_run
//! use watchkeeper::connection::{Connection, Credentials};
//!
//! # async fn demo() -> Result<(), Box<dyn std::error::Error>> {
//! let connection = Connection::open(Credentials::infer()).await?;
//! let deployments = connection.discovery().resource(&"deploy".parse()?).await?;
//! println!("{} is served as {}", deployments.name, deployments.api_version());
//! # Ok(()) }
//! ```

mod builtin;
mod credentials;
mod discovery;
mod explain;
mod handle;
mod health;
mod name;
mod request;
mod transport;
pub(crate) mod writes;

pub use self::{
    credentials::{Credentials, CredentialsError, Endpoint},
    discovery::{Discovery, DiscoveryError, Served},
    explain::explain,
    handle::Connection,
    health::Health,
    name::{NameError, ResourceName, is_object_name},
};
pub(crate) use self::{
    explain::explain_chain,
    request::{RequestError, get, get_encoded, segment, within},
};
