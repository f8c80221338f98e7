//! What to follow: namespaces, selectors, how much of each object, and the plan of watches that
//! follows from those. Nothing here does I/O.

mod coverage;
mod detail;
mod glob;
mod namespaces;
pub(super) mod plan;
mod policy;
mod reach;
mod request;
mod selectors;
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
    namespaces::Namespaces,
    policy::Policy,
    reach::Reach,
    request::{Mode, Scope},
    selectors::{FieldSelector, LabelSelector},
};
