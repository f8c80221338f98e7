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
mod census;
mod evaluators;
mod replenish;
mod values;

pub use self::{
    accountant::Accountant,
    census::totals::{Balance, Census, Charge, Unknown},
    evaluators::registry::{Evaluator, NoEvaluator, Registry, is_kubernetes_key},
    replenish::doubt::Doubt,
    replenish::zone::Zone,
    values::limits::Limits,
    values::quantity::{Quantity, QuantityError},
    values::usage::{Total, Usage},
};
pub use crate::crds::Mode;
