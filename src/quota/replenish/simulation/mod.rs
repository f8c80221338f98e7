//! A seeded model against which corrections must be safe: one namespace with three quotas, slow and
//! failing writes, late watches, stalled turns, a restart, and a restore of etcd.
//!
//! Each rule of the method is also broken once, to show that the model would notice.

mod controller;
mod server;
mod tests;
