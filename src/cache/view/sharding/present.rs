//! Waits until a view shows what other processes have written so far.

use futures::future::join_all;

use crate::cache::{
    View,
    store::{Store, StoreState},
    watch::Backoff,
};

impl<K> View<K> {
    /// Resolves once each namespace shows every write from before this call, or cannot be read until
    /// it does. With no backlog that takes up to a second. A sharded view waits only for the
    /// namespaces that `is_gained`.
    pub(crate) async fn shows_present(&self, is_gained: &impl Fn(&str) -> bool) {
        let watches = self.handle.inspect(|state, subscriber| {
            let is_whole = subscriber.sharding.whole_coverage.is_none();
            let serves = |key: &str| {
                key.is_empty()
                    || (subscriber.coverage.contains(key) && (is_whole || is_gained(key)))
            };
            let own = state
                .watches
                .iter()
                .filter(|(key, _)| subscriber.cached && serves(key));
            Vec::from_iter(own.map(|(key, slot)| (key.clone(), slot.serial)))
        });
        let store = &self.handle.store;
        join_all(
            watches
                .iter()
                .map(|(key, serial)| catch_up(store, key, *serial)),
        )
        .await;
    }
}

/// Waits for the watch with this key and serial.
async fn catch_up(store: &Store, key: &str, serial: u64) {
    // A watch that replaces it, or one that recovers from a failure, begins with a list.
    let is_over = |state: &StoreState| {
        let slot = state.watches.get(key);
        slot.is_none_or(|slot| slot.serial != serial || slot.status.state.is_failed())
    };
    let position = |state: &StoreState| {
        let slot = state.watches.get(key).filter(|slot| slot.is_confirmed())?;
        Some((slot.progress, slot.format.clone(), slot.run()))
    };
    let is_current = async {
        let mut backoff = Backoff::default();
        loop {
            store.until(|state| position(state).is_some()).await;
            let Some((progress, format, run)) = position(&store.state.read()) else {
                continue;
            };
            let end = match store.source(format, key).end_of_backlog(progress).await {
                Ok(Some(end)) => end,
                unanswered => {
                    tracing::warn!(resource = %store.key.resource, ?unanswered, "a gained shard waits, as the server does not tell whether a view is current");
                    tokio::time::sleep(backoff.fail()).await;
                    continue;
                }
            };
            // After a break the versions may be those of another history, so it asks again.
            let has_reached = |state: &StoreState| match position(state) {
                Some((progress, _, same)) if same == run => Some(progress >= end),
                _ => None,
            };
            store.until(|state| has_reached(state) != Some(false)).await;
            if has_reached(&store.state.read()) == Some(true) {
                return;
            }
        }
    };
    tokio::select! {
        () = store.until(is_over) => {}
        () = is_current => {}
    }
}
