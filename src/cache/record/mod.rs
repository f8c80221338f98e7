//! One packed object and its metadata.
//!
//! A [`Record`] never changes once it is made: a new state of its object is a new record. Stores,
//! indexes, change queues and users' [`Entry`]s all share it through an `Arc`.

mod body;
mod compression;
mod decoded;
mod entry;
mod family;
mod format;
mod labels;
mod objects;
mod packed;
pub(super) mod scan;
mod unpacked;

pub(super) use self::{
    body::{Body, Ids, Known, Packing, differences, keep_model},
    compression::{Compressed, Dictionary, Method, compress},
    entry::Access,
    family::{Family, Model, Parentage},
    format::{Format, Shape},
    labels::{LabelTexts, Labels},
    packed::{Parts, Record},
    unpacked::hand_over,
};
pub use self::{
    entry::{Entry, Object},
    family::OwnerRef,
    objects::Objects,
};
