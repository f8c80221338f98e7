//! Tests against a real control plane. They share one binary, as each would take long to link.

mod authoring;
mod cache;
mod chart;
mod cli;
mod clusters;
mod connection;
mod controller;
mod examples;
mod faults;
mod operator;
mod owners;
mod parsers;
mod quota;
mod release;
mod shards;
mod shared;
mod support;
