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
mod shard;
mod tally;

pub use self::shard::shard_of;
pub(super) use self::{
    coverage::{AllExcept, Coverage, CoverageChange, CoverageUnion},
    detail::Detail,
    namespaces::{ExistingNamespace, Filter},
    shard::ShardSet,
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
