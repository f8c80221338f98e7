//! The command line.
//!
//! A command is a module with `Arguments` and `run`, and a variant of `Command` in `entry`. The doc
//! comments of flags are the text of `--help`.

mod argv;
mod connect;
mod crds;
mod entry;
mod files;
mod output;
mod owners;
mod quota;
mod rbac;
mod rule;
mod run;
mod version;

pub use self::entry::main;
