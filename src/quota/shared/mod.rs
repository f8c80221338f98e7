//! Limits over many namespaces: which namespaces those are, and what they add up to.
//!
//! | file | holds |
//! | --- | --- |
//! | `limits.rs` | one SharedQuota's spec, checked |
//! | `totals.rs` | the censuses of its namespaces, taken together |
//! | `table.rs` | those that are in force, and the view of namespaces that they select from |

mod limits;
mod table;
mod totals;

pub(crate) use self::{
    limits::{InvalidSpec, SharedLimits},
    table::SharedTable,
    totals::SharedCensus,
};
