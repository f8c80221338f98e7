//! Charges in flight, and corrections.

pub(super) mod doubt;
pub(super) mod in_flight;
pub(super) mod replenisher;
#[cfg(test)]
mod simulation;
pub(super) mod state;
pub(super) mod table;
pub(super) mod zone;
