//! The subscription that all clones of a view share, and that ends with the last of them.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Cache, scoping::Asked};
use crate::cache::{
    record::Access,
    store::{Store, StoreState, Subscriber, SubscriberId},
};

/// The store has a subscriber with this `id` for as long as the handle lives.
pub(super) struct Handle {
    pub cache: Cache,
    pub store: Arc<Store>,
    pub id: SubscriberId,
    /// Whether the store is this view's own, and not one of the cache's.
    pub is_detached: bool,
    pub access: Access,
    /// Held while the subscriber is told of them, so that two changes cannot cross.
    pub asked: Mutex<Asked>,
}

impl Handle {
    /// Looks at the store and the subscriber, under the read lock.
    pub fn inspect<T>(&self, look: impl FnOnce(&StoreState, &Subscriber) -> T) -> T {
        let state = self.store.state.read();
        look(&state, &state.subscribers[&self.id])
    }

    /// Changes the subscriber, and brings the store's watches into line.
    pub fn change_subscriber(&self, change: impl FnOnce(&mut Subscriber)) {
        self.store
            .reconfigure(|state| state.subscribers.get_mut(&self.id).map(change));
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if self.is_detached {
            self.store.close();
        } else {
            self.cache.leave(&self.store, self.id);
        }
    }
}
