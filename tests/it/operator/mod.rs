//! The running operator: its FollowSets, its read API and its metrics.

mod api;
mod follow_sets;
mod many_sets;
mod monitoring;
mod starting;
