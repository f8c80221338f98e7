//! A turn's own writes, as they come back through the cache.
//!
//! Those of a failed turn must not wake its key, or backoff would never apply. Those of a successful
//! one do wake it, and a key that goes on like that is in a loop.

mod echoes;
mod proof;

pub(super) use self::echoes::{Echoes, Heard};
