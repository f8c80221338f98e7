//! The commands that need no operator, and the files that are generated from the code.

mod commands;
mod generated;
mod rbac;
mod rule_test;
