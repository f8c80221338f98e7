//! Many clusters from one process, in the library and in the operator.

mod factories;
mod remote;
