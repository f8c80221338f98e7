//! The requests for one collection, and their replies as they arrive.

mod inflate;
mod relay;
mod reply;
mod source;
pub(super) mod streaming;

pub(in crate::cache) use self::{
    relay::on_one_thread,
    source::{Listed, Source},
};
pub(super) use self::{reply::Reply, source::out_of_place};
