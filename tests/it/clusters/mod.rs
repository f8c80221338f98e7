//! Many clusters from one process.

mod remote;
