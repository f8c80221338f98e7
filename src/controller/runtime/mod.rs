//! Runs controllers.

pub(crate) mod handle;
pub(crate) mod server;
pub(crate) mod signal;
