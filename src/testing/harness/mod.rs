//! Runs an operator on a real API server, one turn at a time.
//!
//! | file | its job |
//! | --- | --- |
//! | `handle` | [`Harness`] as a test holds it |
//! | `stage` | the control plane, and the CRDs and conversions that its tests share |
//! | `admission` | one test's validators and mutators |
//! | `replica` | one life of the operator's controllers, and how far their views have come |
//! | `gateway` | what all of the operator's requests pass: its identity, and faults |
//! | `steps`, `error` | what a test gets back |
//! | `convergence`, `snapshot` | a scenario under every fault, and what its runs are compared by |

#[cfg(feature = "webhook")]
mod admission;
mod convergence;
mod error;
mod gateway;
mod handle;
mod replica;
mod snapshot;
mod stage;
mod steps;

pub use self::{
    error::HarnessError,
    handle::Harness,
    steps::{Step, Steps},
};
