//! The Helm chart.

pub mod values;
