//! An object's status: its conditions, whether it is ready, and one write for all of it.

mod condition;
mod kstatus;
mod readiness;
mod update;

pub(super) use self::condition::with_conditions;
pub use self::{
    condition::{condition, set_condition},
    readiness::{Readiness, Standing},
    update::{StatusError, StatusUpdate},
};
