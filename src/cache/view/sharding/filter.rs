//! The shards of one replica, and the views that keep to them.

use std::{
    collections::BTreeSet,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

use crate::cache::{View, scope::ShardSet, view::handle::Handle};

/// Its lock comes before every lock of a cache.
pub(crate) struct ShardFilter(Mutex<Filtered>);

/// Each view has been given `set`.
struct Filtered {
    set: ShardSet,
    views: Vec<Weak<Handle>>,
}

impl ShardFilter {
    /// None of `count` shards.
    pub fn new(count: u32) -> Self {
        let shards = BTreeSet::new();
        Self(Mutex::new(Filtered {
            set: ShardSet { count, shards },
            views: Vec::new(),
        }))
    }

    /// Has a view keep to these shards from now on, unless it is needed whole.
    pub fn lead<K>(&self, view: &View<K>) {
        let weak = Arc::downgrade(&view.handle);
        let mut filtered = self.0.lock();
        if filtered.views.iter().any(|known| known.ptr_eq(&weak)) {
            return;
        }
        filtered.views.retain(|known| known.strong_count() > 0);
        filtered.views.push(weak);
        view.handle.set_shards(Some(filtered.set.clone()));
    }

    /// When it returns, the views have dropped the shards that are lost, and count as syncing in
    /// the namespaces that they have to list.
    pub fn set(&self, shards: BTreeSet<u32>) {
        let mut filtered = self.0.lock();
        if filtered.set.shards == shards {
            return;
        }
        filtered.set.shards = shards;
        for view in filtered.views.iter().filter_map(Weak::upgrade) {
            view.set_shards(Some(filtered.set.clone()));
        }
    }
}

impl Handle {
    fn set_shards(&self, shards: Option<ShardSet>) {
        if self.inspect(|_, subscriber| subscriber.sharding.shards != shards) {
            self.change_subscriber(|subscriber| subscriber.sharding.shards = shards);
        }
    }
}

impl<K> View<K> {
    /// Keeps it out of any sharding for good, unless its scope asks for that.
    pub(crate) fn need_whole(&self) {
        if !self
            .handle
            .inspect(|_, subscriber| subscriber.sharding.is_needed_whole)
        {
            self.handle
                .change_subscriber(|subscriber| subscriber.sharding.is_needed_whole = true);
        }
    }

    /// Whether it holds only the namespaces of some shards.
    pub(crate) fn is_sharded(&self) -> bool {
        self.handle
            .inspect(|_, subscriber| subscriber.sharding.whole_coverage.is_some())
    }

    /// Gives it the shards that another view has at present.
    pub(crate) fn shard_like<T>(&self, other: &View<T>) {
        let shards = other
            .handle
            .inspect(|_, subscriber| subscriber.sharding.in_force().cloned());
        self.handle.set_shards(shards);
    }
}
