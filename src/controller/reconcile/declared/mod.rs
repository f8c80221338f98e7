//! Reconcilers that say what should exist, and leave the writing to the framework.

mod builder;
mod reconciler;
mod turn;

pub(in crate::controller) use self::reconciler::is_in_declared_turn;
pub use self::{builder::Declaring, turn::Turn};
