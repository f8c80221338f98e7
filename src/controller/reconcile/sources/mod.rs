//! What wakes a controller: each source turns changes into keys.

pub(super) mod descendants;
pub(super) mod follow_set;
mod mapped;
mod wake;

pub(super) use self::{
    mapped::{mapped, owner_key, referrers},
    wake::{Source, Trigger, Wake},
};
