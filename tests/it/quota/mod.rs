//! Counting, replenishing and enforcing quota.

mod enforcement;
mod quota_oracle;
mod quota_versions;
pub mod replenish;
pub mod rules;
