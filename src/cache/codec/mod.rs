//! From a reply's bytes to records. Nothing here does I/O.
//!
//! [`boundary`] says what a codec is, and is all that the rest of the cache knows of encodings. The
//! [`Packer`] makes records of the objects that a codec finds.
//!
//! A new encoding is a file beside `json.rs` that implements [`Codec`], and a choice in [`choose`].

mod boundary;
mod choice;
#[cfg(test)]
pub(super) mod fixtures;
mod json;
mod packer;

pub(super) use self::{
    boundary::{Codec, DecodeError, Decoder, Identity, Item, RawObject, ReplyKind, version_number},
    choice::choose,
    packer::Packer,
};
