//! From changes to reconciles.

pub(crate) mod action;
pub(crate) mod builder;
pub(crate) mod descendants;
pub(crate) mod follow_set;
pub(crate) mod key;
pub(crate) mod queue;
pub(crate) mod worker;
