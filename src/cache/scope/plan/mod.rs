//! Decides which watches serve the subscribers of a store.
//!
//! Two views of `shop` and `web` get a watch each, so Roles are enough. A third view of everything
//! brings the wide watch, which replaces the two once the server has accepted it.

mod needs;
mod situation;

pub(crate) use self::{
    needs::Needs,
    situation::{Situation, WIDE, WideAccess},
};
