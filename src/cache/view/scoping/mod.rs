//! From the namespaces that views ask for to those that there are. Nothing here knows a view.

mod asked;
mod matcher;

pub(super) use self::{
    asked::{Asked, Tracking},
    matcher::{Existing, Matcher, Matches},
};
