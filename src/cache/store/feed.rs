//! Runs a store's watches. A change of the store starts reflectors, and what they report can change
//! the plan again, so both directions are here.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use parking_lot::RwLockReadGuard;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::{
    shared::Store,
    state::{Concerned, FollowUp, Limits, Origin, StoreState, WatchId},
    subscriber::{Demand, Rescope, SubscriberId},
};
use crate::cache::{
    State, Status,
    codec::RawObject,
    record::{Family, Format},
    watch::{Failure, Reflector, Sink, on_one_thread},
};

impl Store {
    /// Changes what bears on every subscriber, and brings the watches and statuses into line.
    pub fn reconfigure<T>(self: &Arc<Self>, change: impl FnOnce(&mut StoreState) -> T) -> T {
        let mut state = self.state.write();
        let result = change(&mut state);
        self.replan(&mut state);
        result
    }

    /// Adds a subscriber that asks for no namespace yet.
    pub fn subscribe(self: &Arc<Self>, demand: Demand) -> SubscriberId {
        let mut state = self.state.write();
        let id = state.subscribe(demand);
        self.rescope_locked(&mut state, id, Rescope::default());
        id
    }

    /// Changes the namespaces of one subscriber, at the cost of those that it gains and loses.
    pub fn rescope(self: &Arc<Self>, id: SubscriberId, rescope: Rescope) {
        self.rescope_locked(&mut self.state.write(), id, rescope);
    }

    /// Returns whether it was the last one.
    pub fn unsubscribe(self: &Arc<Self>, id: SubscriberId) -> bool {
        let mut state = self.state.write();
        state.unsubscribe(id, &|watch, format| self.start_reflector(watch, format));
        self.start_catch_ups(&mut state);
        self.wake(true);
        state.subscribers.is_empty()
    }

    fn rescope_locked(self: &Arc<Self>, state: &mut StoreState, id: SubscriberId, change: Rescope) {
        let limits = Limits {
            resource: &self.key.resource,
            policy: &self.context.policy.read(),
        };
        let is_news = state.rescope(id, change, limits, &|watch, format| {
            self.start_reflector(watch, format)
        });
        self.start_catch_ups(state);
        self.wake(is_news);
    }

    /// Works out the statuses anew, and wakes those who wait on them.
    fn publish(self: &Arc<Self>, state: &mut StoreState, concerned: Concerned<'_>) {
        self.start_catch_ups(state);
        self.wake(state.update_statuses(concerned));
    }

    pub(super) fn replan(self: &Arc<Self>, state: &mut StoreState) {
        state.update_coverage(&self.key.resource, &self.context.policy.read());
        state.update_watches(&|watch, format| self.start_reflector(watch, format));
        self.publish(state, Concerned::Everyone);
    }

    fn start_reflector(
        self: &Arc<Self>,
        watch: WatchId,
        format: Format,
    ) -> Option<AbortOnDropHandle<()>> {
        if !self.is_open() {
            return None;
        }
        let store = self.clone();
        let run = async move {
            let context = store.context.clone();
            let source = store.source(format.clone(), &watch.namespace);
            let reflector = Reflector::new(context, source, Feed::new(store, watch, format));
            on_one_thread(reflector.run()).await;
        };
        Some(AbortOnDropHandle::new(self.context.runtime.spawn(run)))
    }
}

/// The sink through which one watch writes to its store.
pub(crate) struct Feed {
    store: Arc<Store>,
    watch: WatchId,
    format: Format,
    /// The number of the list that is under way, or was last.
    list: u32,
}

impl Feed {
    fn new(store: Arc<Store>, watch: WatchId, format: Format) -> Self {
        Self {
            store,
            watch,
            format,
            list: 0,
        }
    }

    /// A feed in the name of the watch with this key, for a store that runs no reflectors.
    #[cfg(feature = "testing")]
    pub fn by_hand(store: &Arc<Store>, key: &str) -> Option<Self> {
        let state = store.state.read();
        let slot = state.watches.get(key)?;
        let watch = WatchId {
            serial: slot.serial,
            namespace: key.into(),
        };
        let format = slot.format.clone();
        drop(state);
        Some(Self::new(store.clone(), watch, format))
    }

    fn follow_up(&self, state: &mut StoreState, follow_up: FollowUp) {
        match follow_up {
            FollowUp::Nothing => {}
            FollowUp::Statuses => self
                .store
                .publish(state, Concerned::ServedBy(&self.watch.namespace)),
            FollowUp::Watches => self.store.replan(state),
        }
    }

    /// Applies one event, and wakes those who wait for the watch to reach a version.
    fn apply_event(&self, version: u64, change: impl FnOnce(&mut StoreState)) {
        let mut state = self.store.state.write();
        change(&mut state);
        state.advance(&self.watch, version);
        drop(state);
        self.store.progressed.notify_waiters();
    }

    /// The state, in which an unwanted namespace is passed over before any of its objects is packed.
    fn state_for(&self, namespace: &str) -> RwLockReadGuard<'_, StoreState> {
        let state = self.store.state.read();
        if !state.meets_unwanted(&self.watch, namespace) {
            return state;
        }
        drop(state);
        self.store
            .state
            .write()
            .pass_over_if_unwanted(&self.watch, namespace);
        self.store.state.read()
    }

    /// Moves on past an event that the store has no use for. Returns false if it has.
    fn passes_over(&self, object: &dyn RawObject) -> bool {
        let identity = object.identity();
        let is_dropped = self
            .state_for(&identity.namespace)
            .drops(&self.watch, &identity.namespace);
        if is_dropped {
            self.apply_event(identity.version, |_| ());
        }
        is_dropped
    }

    /// That of the record which the table has for this object's name.
    fn family_of(&self, object: &dyn RawObject) -> Option<Arc<Family>> {
        let identity = object.identity();
        let state = self.store.state.read();
        let record = state.table.get(&identity.namespace, &identity.name)?;
        Some(record.family.clone())
    }

    /// Logs what is news: each new state, and each new cause until the first list.
    fn log(&self, state: &StoreState, status: &Status) {
        let slot = state.watches.get(&self.watch.namespace);
        let Some(slot) =
            slot.filter(|slot| slot.serial == self.watch.serial && slot.status != *status)
        else {
            return;
        };
        let resource = &self.store.key.resource;
        let namespace = &self.watch.namespace;
        if status.state == State::Synced {
            tracing::info!(%resource, namespace, "the watch is back");
        } else if status.state != slot.status.state || slot.listed_at.is_none() {
            tracing::warn!(%resource, namespace, cause = status.message, "cannot watch");
        }
    }
}

impl Sink for Feed {
    fn begin_list(&mut self) {
        let mut state = self.store.state.write();
        let follow_up = state.begin_list(&self.watch);
        self.follow_up(&mut state, follow_up);
        self.list = state.next_list_number();
    }

    fn listed(&mut self, object: &dyn RawObject) {
        let identity = object.identity();
        if !self.store.has_name(&identity.name) {
            return;
        }
        let is_wanted = self.state_for(&identity.namespace).wants_listed(
            &self.watch,
            self.list,
            &identity,
            || object.checksum(),
            &self.format,
        );
        if is_wanted {
            let record = Arc::new(self.store.packer.lock().pack(object, &self.format));
            self.store
                .state
                .write()
                .put(&self.watch, &record, Origin::List(self.list));
        }
    }

    fn finish_list(&mut self, version: u64, status: Status) {
        let mut state = self.store.state.write();
        if state.has_listed(&self.watch) {
            self.store.relists.fetch_add(1, Relaxed);
        }
        let follow_up = state.finish_list(&self.watch, self.list, version, status);
        self.follow_up(&mut state, follow_up);
    }

    fn stored(&mut self, object: &dyn RawObject) {
        if self.passes_over(object) {
            return;
        }
        let last_family = self.family_of(object);
        let mut packer = self.store.packer.lock();
        let record = packer.pack_event(object, &self.format, last_family);
        drop(packer);
        if self.store.has_name(record.name()) {
            self.apply_event(record.version(), |state| {
                state.put(&self.watch, &record, Origin::Event)
            });
        }
    }

    fn deleted(&mut self, object: &dyn RawObject) {
        if self.passes_over(object) {
            return;
        }
        let last = Arc::new(self.store.packer.lock().plain(object, &self.format));
        self.apply_event(last.version(), |state| state.delete(&self.watch, &last));
    }

    /// A bookmark ends each watch in which something may have changed, which makes it the time to
    /// tidy up. One watch does that for the whole store.
    fn bookmark(&mut self, version: u64) {
        let mut is_first_watch = false;
        self.apply_event(version, |state| {
            is_first_watch = state.watches.keys().next() == Some(&self.watch.namespace);
            if is_first_watch {
                state.table.forget_empty_namespaces();
            }
            state.end_rush_if_over(Instant::now());
            if state.wide_watch_needs_list() {
                self.store.replan(state);
            }
        });
        if is_first_watch {
            self.store.packer.lock().sweep();
        }
    }

    fn failed(&mut self, failure: Failure) {
        self.store.errors.fetch_add(1, Relaxed);
        if failure == Failure::NotFound {
            self.store.rediscover.notify_one();
        }
    }

    fn doubt(&mut self) {
        let mut state = self.store.state.write();
        let follow_up = state.doubt(&self.watch);
        self.follow_up(&mut state, follow_up);
    }

    fn report(&mut self, status: Status) {
        let mut state = self.store.state.write();
        self.log(&state, &status);
        let follow_up = state.report(&self.watch, status);
        self.follow_up(&mut state, follow_up);
    }
}
