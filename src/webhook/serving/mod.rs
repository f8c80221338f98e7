//! What every webhook has in common, an author's and the operator's own.

mod address;
mod endpoint;
mod metrics;
pub(crate) mod review;

pub(crate) use self::{
    address::Address,
    endpoint::{Endpoint, Limit, json_reply},
    metrics::Metrics,
};
