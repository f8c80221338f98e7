//! The command line.
//!
//! A command is a module with `Arguments` and `run`, and a variant of `Command` in `entry`. The doc
//! comments of flags are the text of `--help`.

mod connect;
mod crds;
mod documents;
mod entry;
mod logging;
mod manifests;
mod output;
mod owner;
mod quota;
mod rbac;
mod rule;
mod run;

pub use self::entry::main;
