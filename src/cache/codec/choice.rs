//! Which encoding to ask a server for.

use super::{Codec, json::Json};
use crate::cache::record::Format;

/// JSON keeps unknown fields, and every resource is served in it.
pub(crate) fn choose(_: &Format) -> &'static dyn Codec {
    &Json
}
