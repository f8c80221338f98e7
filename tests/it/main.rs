//! Tests against a real control plane. They share one binary, as each would take long to link.

mod api;
mod cache;
mod cache_scopes;
mod cache_truth;
mod chart;
mod cli;
mod clusters;
mod connection;
mod controller;
mod election;
mod enforcement;
mod examples;
mod faults;
mod follow_sets;
mod monitoring;
mod owners;
mod parsers;
mod quota;
mod quota_oracle;
mod quota_versions;
mod release;
mod rules;
mod support;
