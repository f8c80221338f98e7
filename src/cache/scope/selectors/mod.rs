//! Label and field selectors.

mod fields;
mod label_grammar;
mod labels;

pub use self::{fields::FieldSelector, labels::LabelSelector};
pub(super) use self::{label_grammar::Term, labels::all_hold};
