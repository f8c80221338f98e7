//! The cache, as a library.

mod reads;
mod scopes;
mod truth;
