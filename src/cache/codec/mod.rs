//! From a reply's bytes to records. Nothing here does I/O.
//!
//! [`boundary`] says what a codec is, and is all that the rest of the cache knows of encodings. The
//! [`Packer`] makes records of the objects that a codec finds.
//!
//! A new encoding is a file beside `json.rs` that implements [`Decoder`], and a part of the [`Offer`].

mod boundary;
mod choice;
#[cfg(feature = "operator")]
mod detached;
#[cfg(test)]
pub(super) mod fixtures;
mod json;
mod last_made;
mod packer;
mod protobuf;
#[cfg(test)]
mod protobuf_tests;
mod sampler;
mod sharing;

pub(super) use self::{
    boundary::{
        DecodeError, Decoder, Identity, Item, MAX_OBJECT_BYTES, RawObject, ReplyKind,
        version_number,
    },
    choice::Offer,
    packer::Packer,
};
