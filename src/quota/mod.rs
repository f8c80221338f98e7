//! What objects really use of their ResourceQuotas, and giving back what Kubernetes has leaked.
//!
//! *Recorded* usage is a quota's `status.used`. *Actual* usage is what the stored objects add up to.
//!
//! ```no_run
//! use watchkeeper::{
//!     cache::Namespaces,
//!     cluster::Cluster,
//!     controller::Runtime,
//!     quota::{Accountant, Mode, Zone},
//! };
//!
//! # async fn demo(cluster: Cluster, runtime: Runtime) -> Result<(), Box<dyn std::error::Error>> {
//! let (accountant, job) = Accountant::new(&cluster, runtime.leadership(), "my-operator");
//! accountant.set_zones(vec![Zone::new(Namespaces::all().into(), Mode::Replenish)]);
//! runtime.add(job)?;
//! # Ok(()) }
//! ```

mod accountant;
mod book;
mod census;
mod doubt;
mod evaluators;
mod extended;
mod intake;
mod ledger;
mod limits;
mod meter;
mod quantity;
mod registry;
mod replenish;
#[cfg(test)]
mod simulation;
mod usage;
mod zone;

pub use self::{
    accountant::Accountant,
    census::{Balance, Census, Charge, Unknown},
    doubt::Doubt,
    limits::Limits,
    quantity::{Quantity, QuantityError},
    registry::{Evaluator, NoEvaluator, Registry, is_kubernetes_key},
    usage::{Total, Usage},
    zone::Zone,
};
pub use crate::crds::Mode;
