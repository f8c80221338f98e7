//! The objects that another one should have: applied, mended and pruned, and never taken from others.
//!
//! | file | its job |
//! | --- | --- |
//! | `child` | what the author declares |
//! | `manifest` | what is sent for it, with the `marks` of its owner |
//! | `fields` | whether a stored object still has all of that |
//! | `claim` | an apply that cannot take an object from someone else |
//! | `keeper` | all children of one owner |

mod child;
mod claim;
mod error;
mod fields;
mod keeper;
mod manifest;
mod marks;

pub use self::{
    child::{Child, ChildState},
    error::ChildError,
};
pub(super) use self::{
    claim::{Claim, Known},
    error::description,
};
pub(crate) use self::{
    keeper::{Applied, Keeper, Place},
    manifest::Owner,
};
