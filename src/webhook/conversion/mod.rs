//! The versions of a CRD, converted through one of them.

mod hub;
mod partial;
mod review;
mod round_trip;
mod samples;
#[cfg(test)]
mod tests;

pub(super) use self::hub::Versions;
pub(super) use self::review::answer;
pub use self::{
    hub::{Conversion, Version},
    round_trip::RoundTripError,
};
