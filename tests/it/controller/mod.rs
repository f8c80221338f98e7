//! Controllers and their runtime, as a library.

mod election;
pub mod reconciles;
