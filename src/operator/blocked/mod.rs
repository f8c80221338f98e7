//! Which workloads want a pod that does not fit in a quota. Nothing here does I/O, so the command
//! and the metric go by the same reasoning.
//!
//! | file | holds |
//! | --- | --- |
//! | `wish.rs` | whether a workload wants more than it has |
//! | `next.rs` | the objects that it would create next, as admission would complete them |
//! | `findings.rs` | what each quota would hold against those, and why |

mod findings;
mod next;
mod wish;

pub(super) use self::{
    findings::{Cause, Constraint, Finding, Need},
    next::Surroundings,
    wish::{Wish, workload_resources},
};
