//! The commands that need no operator, and the files that are generated from the code.

mod commands;
mod generated;
mod habits;
mod rbac;
mod rule_test;
