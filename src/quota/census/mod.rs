//! What the objects of a namespace add up to.

pub(super) mod totals;
pub(super) mod usage_cache;
