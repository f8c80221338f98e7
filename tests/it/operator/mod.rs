//! The operator's binary.

pub mod api;
mod cli;
mod faults;
mod follow_sets;
mod monitoring;
pub mod owners;
