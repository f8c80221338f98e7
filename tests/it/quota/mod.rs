//! Counting, replenishing and enforcing quota.

mod bursts;
mod costly;
mod crd_changes;
mod decisions;
mod enforcement;
mod huge_amounts;
mod in_its_place;
mod leaks;
mod many_quotas;
mod quota_oracle;
mod quota_versions;
mod registration;
mod restores;
mod rule_edits;
mod rules;
mod seeded;
mod shipped_rules;
mod webhook;
