//! What the objects of a namespace add up to.
//!
//! A [`Census`] is the answer at one moment. It is read from the server (`live.rs`), or from the
//! cache by the [`Counter`], which keeps a [`UsageCache`](usage_cache::UsageCache) for each
//! evaluator in use and tells an [`Observer`] when a usage changes.

mod counter;
mod live;
mod observer;
mod totals;
mod usage_cache;

pub use self::totals::{Balance, Census};
pub(super) use self::{
    counter::{Counter, KeysByNamespace},
    observer::{Observer, UsageChange},
};
