//! Replicas that share the namespaces in shards.

mod handover;
mod processes;
mod scene;
mod sharing;
mod views;
