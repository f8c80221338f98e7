//! The values that all of quota counts with.

pub(super) mod limits;
pub(super) mod quantity;
pub(super) mod usage;
