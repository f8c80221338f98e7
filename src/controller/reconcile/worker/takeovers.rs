//! The shards that a worker has gained, until its views show what their last holders wrote.

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};

use crate::controller::{
    leader::shards::{Holdings, Terms},
    reconcile::views::Views,
};

/// Each term in `noticed` is in `complete`, or in one of `pending`.
#[derive(Default)]
pub(super) struct Takeovers {
    noticed: Terms,
    complete: Terms,
    pending: FuturesUnordered<BoxFuture<'static, Terms>>,
}

impl Takeovers {
    /// Takes the present terms, and begins to wait for the views in those that are new.
    pub fn notice(&mut self, holdings: &Holdings, views: &Views) {
        let terms = holdings.terms();
        let mut gained = terms.clone();
        gained.retain(|shard, term| self.noticed.get(shard) != Some(term));
        self.complete
            .retain(|shard, term| terms.get(shard) == Some(term));
        self.noticed = terms;
        if self.noticed.is_empty() {
            self.pending.clear();
        }
        if !gained.is_empty() {
            let (views, holdings) = (views.clone(), holdings.clone());
            let shown = async move {
                let is_gained = |name: &str| gained.contains_key(&holdings.shard_of(name));
                views.show_present(is_gained).await;
                gained
            };
            self.pending.push(shown.boxed());
        }
    }

    /// The shards whose keys may now start. It is safe to cancel.
    pub async fn next(&mut self) -> Option<Terms> {
        let mut shown = self.pending.next().await?;
        shown.retain(|shard, term| self.noticed.get(shard) == Some(term));
        self.complete.extend(&shown);
        Some(shown)
    }

    pub fn is_complete(&self, shard: u32, term: Option<u64>) -> bool {
        self.complete.get(&shard).copied() == term
    }
}
