//! Admission and conversion webhooks, as plain functions of typed objects.
//!
//! The runtime serves them on every replica, makes their certificate, and keeps them registered.
//!
//! ```no_run
//! use watchkeeper::{
//!     cluster::Cluster,
//!     controller::Runtime,
//!     k8s_openapi::api::apps::v1::Deployment,
//!     kube::ResourceExt,
//!     webhook::{Request, Verdict, Webhook, Webhooks},
//! };
//!
//! fn validate(_old: Option<&Deployment>, new: &Deployment, _: &Request) -> Verdict {
//!     let mut verdict = Verdict::allow();
//!     if !new.labels().contains_key("team") {
//!         verdict.deny_field("metadata.labels", "must name a team");
//!     }
//!     verdict
//! }
//!
//! # async fn demo(cluster: Cluster) -> Result<(), watchkeeper::BoxError> {
//! let webhooks = Webhooks::new("teams").admit(Webhook::validating(validate));
//! Runtime::builder(&cluster).webhooks(webhooks).start().await?.run().await;
//! # Ok(()) }
//! ```
//!
//! | folder | what it is for |
//! | --- | --- |
//! | `serving` | what every call goes through: limits, metrics, the review, the address |
//! | `admission` | validators and mutators, and the patch of a mutation |
//! | `conversion` | versions around a hub, and the check of their round trips |
//! | `registrar.rs` | keeps the configurations and the CRDs' conversions right |
//! | `set.rs` | an operator's webhooks, put together |

mod admission;
mod conversion;
mod error;
mod registrar;
pub(crate) mod serving;
mod set;

pub use kube::core::admission::Operation;

pub use self::{
    admission::{Request, Verdict, Webhook},
    conversion::{Conversion, RoundTripError, Version},
    set::Webhooks,
};
pub(crate) use self::{error::SetupError, registrar::Registrar, set::Served};
pub use crate::server::tls::Certificate;
