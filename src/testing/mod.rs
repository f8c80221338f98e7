//! Help for tests: a [`Harness`] that runs an operator turn by turn, the real control plane under it,
//! or views with no server at all.
//!
//! ```no_run
//! use watchkeeper::{cache::Scope, k8s_openapi::api::core::v1::ConfigMap, testing::{ControlPlane, eventually}};
//!
//! # async fn demo() -> Result<(), watchkeeper::BoxError> {
//! let plane = ControlPlane::start().await?;
//! plane.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: default}}").await?;
//! let maps = plane.cluster().await?.cache().follow::<ConfigMap>(Scope::all());
//! eventually("the map is cached", async || maps.get("default", "a").await.ok()?).await;
//! # Ok(()) }
//! ```

mod control_plane;
mod etcd;
mod flags;
mod harness;
mod host;
mod manifests;
mod memory;
mod process;
mod wait;

pub use self::{
    control_plane::{ControlPlane, ControlPlaneBuilder},
    harness::{Harness, HarnessError, Step, Steps},
    host::{find_binary, free_port},
    memory::Memory,
    process::Process,
    wait::{Probe, eventually, within},
};
