//! Which replica may act.

pub(crate) mod election;
pub(crate) mod leadership;
