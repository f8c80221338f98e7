//! What to follow: namespaces, selectors, how much of each object, and the plan of watches that
//! follows from those. Nothing here does I/O.

mod coverage;
mod detail;
mod fields;
mod glob;
mod label_grammar;
mod labels;
mod namespaces;
pub(super) mod plan;
mod policy;
mod reach;
mod request;
mod tally;

pub(super) use self::{
    coverage::{Coverage, CoverageChange, CoverageUnion},
    detail::Detail,
    namespaces::{ExistingNamespace, Filter},
    tally::Tally,
};
pub use self::{
    fields::FieldSelector,
    labels::LabelSelector,
    namespaces::Namespaces,
    policy::Policy,
    reach::Reach,
    request::{Mode, Scope},
};
