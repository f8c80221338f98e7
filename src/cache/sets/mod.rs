//! Whole selections of resources and namespaces, kept by name.

mod applied;
mod selection;

pub use self::{
    applied::{ResourceStatus, Sets},
    selection::{Expanded, NamespaceFilter, Preset, ResourceRule, Selection},
};
