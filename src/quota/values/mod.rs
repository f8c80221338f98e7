//! The values that all of quota counts with. Nothing here does I/O or takes a lock.

mod device_classes;
pub(super) mod keys;
mod limits;
mod quantity;
mod unknown;
mod usage;

pub(super) use self::{device_classes::DeviceClasses, quantity::Amounts, usage::ClaimLink};
pub use self::{
    keys::is_kubernetes_key,
    limits::Limits,
    quantity::{Quantity, QuantityError},
    unknown::Unknown,
    usage::{Total, Usage},
};
