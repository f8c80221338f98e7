//! The values that all of quota counts with. Nothing here does I/O or takes a lock.

#[cfg(feature = "operator")]
mod arithmetic;
mod device_classes;
pub(super) mod keys;
mod limits;
mod packed_limits;
mod quantity;
mod sums;
mod total;
#[cfg(feature = "operator")]
mod units;
mod unknown;
mod usage;

#[cfg(feature = "operator")]
pub(super) use self::units::in_unit_of;
pub(super) use self::{
    device_classes::DeviceClasses,
    packed_limits::PackedLimits,
    quantity::Amounts,
    sums::{ExactSum, Sums},
    usage::ClaimLink,
};
pub use self::{
    keys::is_kubernetes_key,
    limits::Limits,
    quantity::{Quantity, QuantityError},
    total::Total,
    unknown::Unknown,
    usage::Usage,
};
