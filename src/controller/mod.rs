//! Reconcile loops, and the runtime that gives them a leader or shards, and serves their metrics.
//!
//! ```no_run
//! use std::sync::Arc;
//! use watchkeeper::{
//!     cache::Scope,
//!     cluster::Cluster,
//!     controller::{Action, Controller, Election, Runtime},
//!     k8s_openapi::api::core::v1::ConfigMap,
//! };
//!
//! async fn reconcile(map: Arc<ConfigMap>, _: Arc<()>) -> Result<Action, std::io::Error> {
//!     println!("{:?}", map.metadata.name);
//!     Ok(Action::await_change())
//! }
//!
//! # async fn demo() -> Result<(), Box<dyn std::error::Error>> {
//! let cluster = Cluster::infer().await?;
//! let maps = cluster.cache().follow::<ConfigMap>(Scope::all());
//! let runtime = Runtime::builder(&cluster).election(Election::new("printer")).serve(":8080").start().await?;
//! runtime.add(Controller::new("printer", &maps).reconcile(reconcile, Arc::new(())))?;
//! runtime.run().await;
//! # Ok(()) }
//! ```

// Each folder uses only those before it: `leader`, `metrics`, `reconcile`, `runtime`.
pub mod finalizer;
mod leader;
mod metrics;
pub mod predicate;
mod reconcile;
mod runtime;

#[cfg(feature = "testing")]
pub(crate) use self::reconcile::worker::stepper::{Stepped, Stepper};
pub use self::{
    finalizer::{finalizer, with_finalizer},
    leader::{election::Election, leadership::Leadership},
    metrics::exposition::Exposition,
    predicate::Watched,
    reconcile::{
        action::{Action, Terminal},
        builder::Controller,
        declared::{Declaring, Turn},
        key::Key,
        plan::Runnable,
        queue::Priority,
    },
    runtime::{
        builder::RuntimeBuilder, error::Error, handle::Runtime, listeners::listen,
        signal::shutdown_signal,
    },
};
#[cfg(feature = "tls")]
pub use crate::server::tls::Certificate;
