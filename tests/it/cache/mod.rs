//! The cache, as a library.

mod connecting;
mod discovery;
mod listening;
mod live;
mod protobuf;
mod queries;
mod reads;
mod restores;
mod scopes;
mod sets;
mod truth;
