//! Views for many parties at once, where one party's coming and going costs only its own part.

mod directory;
mod joint_reach;

pub(crate) use self::{
    directory::Directory,
    joint_reach::{JointReach, Share},
};
