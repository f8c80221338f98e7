//! What the objects of a namespace add up to.
//!
//! A [`Census`] is the answer at one moment. It is read from the server, or from the cache by the
//! [`Counter`], which tells an [`Observer`] when a usage changes.
//!
//! | file | holds |
//! | --- | --- |
//! | `tally.rs` | one evaluator's charges in one namespace, with sums that follow each change |
//! | `totals.rs` | the census: from tallies to the total of one key of one quota |
//! | `live.rs` | tallies from the server, which the quotas of a namespace share |
//! | `backlog.rs` | a view's changes, sorted by namespace until they are evaluated |
//! | `slot.rs` | one namespace's tally, and the update of it that is under way |
//! | `usage_cache.rs` | one evaluator's tallies, kept equal to its view |
//! | `counter.rs` | a usage cache for each evaluator in use |
//! | `watchlist.rs` | the keys that are counted although no ResourceQuota names them |

mod backlog;
mod counter;
#[cfg(test)]
mod huge_amount_tests;
mod interner;
mod live;
mod observer;
mod slot;
mod tally;
#[cfg(test)]
mod tests;
mod totals;
mod usage_cache;
mod watchlist;

pub use self::totals::{Balance, Census};
pub(super) use self::{
    counter::Counter,
    interner::{KeysByNamespace, share_with_neighbour},
    live::LiveRead,
    observer::{Observer, UsageChange},
    watchlist::Watchlist,
};
