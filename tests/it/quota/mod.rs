//! Counting, replenishing and enforcing quota.

mod enforcement;
mod huge_amounts;
mod in_its_place;
mod leaks;
mod many_quotas;
mod quota_oracle;
mod quota_versions;
mod restores;
mod rules;
mod seeded;
mod webhook;
