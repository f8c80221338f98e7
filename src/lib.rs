//! A Kubernetes controller framework on [kube], and the operator that is built on it.
//!
//! | module | what it is for |
//! | --- | --- |
//! | [`connection`] | one API server: credentials, discovery, health |
//! | [`cache`] | shared watches, packed objects, views, indexes and change streams |
//! | [`cluster`] | a connection with its cache and writer, and the map of many clusters |
//! | `webhook` | admission and conversion webhooks (feature `webhook`) |
//! | [`controller`] | the work queue, reconcile loops, leader election, shards, metrics and probes |
//! | [`owners`] | the top-level owner of any object |
//! | [`quota`] | exact quantities, usage evaluators and safe replenishment |
//! | `operator` | the `watchkeeper` binary and its CRDs (default feature `operator`) |
//! | `testing` | a harness on a real control plane, or views with none, for tests (feature `testing`) |
//!
//! A module uses only those above it. With `default-features = false` you choose k8s-openapi's
//! Kubernetes version and kube's TLS provider yourself.
//!
//! A whole controller:
//!
//! ```no_run
//! use std::sync::Arc;
//! use watchkeeper::{
//!     BoxError,
//!     cache::Scope,
//!     cluster::Cluster,
//!     controller::{Action, Controller, Runtime},
//!     k8s_openapi::api::core::v1::Pod,
//! };
//!
//! async fn reconcile(pod: Arc<Pod>, _context: Arc<()>) -> Result<Action, BoxError> {
//!     println!("{:?} has changed", pod.metadata.name);
//!     Ok(Action::await_change())
//! }
//!
//! #[tokio::main]
//! async fn main() -> Result<(), BoxError> {
//!     let cluster = Cluster::infer().await?;
//!     let pods = cluster.cache().follow::<Pod>(Scope::all());
//!     let runtime = Runtime::builder(&cluster).start().await?;
//!     runtime.add(Controller::new("printer", &pods).reconcile(reconcile, Arc::new(())))?;
//!     runtime.run().await;
//!     Ok(())
//! }
//! ```

pub mod cache;
pub mod cluster;
pub mod connection;
pub mod controller;
mod crds;
#[cfg(feature = "operator")]
pub mod operator;
pub mod owners;
mod protobuf;
pub mod quota;
#[cfg(feature = "tls")]
// The webhook's tokens and the reviews of reads are the operator's alone.
#[cfg_attr(not(feature = "operator"), allow(dead_code, unused_imports))]
mod server;
#[cfg(feature = "testing")]
pub mod testing;
#[cfg(feature = "webhook")]
pub mod webhook;

pub use http;
pub use k8s_openapi;
pub use kube;
pub use prometheus;

/// Any error.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Yields after each change of a value from now on, merging those that come faster than they are read.
fn ticks<T>(sender: &tokio::sync::watch::Sender<T>) -> impl futures::Stream<Item = ()> + use<T> {
    futures::stream::unfold(sender.subscribe(), |mut receiver| async {
        receiver.changed().await.ok().map(|()| ((), receiver))
    })
}

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
