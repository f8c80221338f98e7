//! A view as kube's `watcher` would give it, for kube's reflectors and controllers.

use futures::{StreamExt, stream, stream::BoxStream};
use kube::runtime::watcher::{self, Event};

use super::Change;
use crate::cache::{Entry, Error, Object, State, View};

impl<K: Object> View<K> {
    /// The stream that `kube::runtime::watcher` would give for this view's objects, with no watch of its own.
    ///
    /// Once the view has synced it yields `Init`, its objects and `InitDone`, and then their changes.
    /// A relist comes as the changes that were missed, and an object that leaves the scope as a
    /// `Delete`. An object that does not fit `K` is an error item. So is, before the first sync, a
    /// view that is forbidden, not served, invalid or uncached. The stream goes on after either, and
    /// needs no backoff. While the server cannot be reached it is silent, and [`status`](Self::status)
    /// says why.
    ///
    /// ```no_run
    /// use watchkeeper::{cache::{Cache, Scope}, k8s_openapi::api::core::v1::Pod, kube::runtime::reflector};
    ///
    /// # fn demo(cache: Cache) {
    /// let (reader, writer) = reflector::store();
    /// let events = reflector(writer, cache.follow::<Pod>(Scope::all()).watcher_events());
    /// # }
    /// ```
    pub fn watcher_events(&self) -> BoxStream<'static, watcher::Result<Event<K>>> {
        // Whoever keeps these events would take another replica's objects for absent.
        self.need_whole();
        let statuses = stream::iter([()]).chain(self.status_changes());
        let view = self.clone();
        // The events from a sync never end, so no later status is looked at.
        statuses.flat_map(move |()| view.events_from_sync()).boxed()
    }

    /// Every event if the view is synced now. Otherwise nothing, or the reason why it cannot sync.
    fn events_from_sync(&self) -> BoxStream<'static, watcher::Result<Event<K>>> {
        let (entries, changes) = match self.snapshot_and_changes() {
            Ok(start) => start,
            Err(status) if matches!(status.state, State::Syncing | State::Stale) => {
                return stream::empty().boxed();
            }
            Err(status) => {
                let error = watcher::Error::InitialListFailed(for_kube(Error::unready(
                    self.resource(),
                    &status,
                )));
                return stream::iter([Err(error)]).boxed();
            }
        };
        let initial = stream::iter(entries).map(|entry| decode(&entry).map(Event::InitApply));
        let later = changes.with_arrival().map(|(change, _)| match change {
            Change::Added(entry) | Change::Updated { new: entry, .. } => {
                decode(&entry).map(Event::Apply)
            }
            Change::Deleted(entry) | Change::Unfollowed(entry) => decode(&entry).map(Event::Delete),
        });
        stream::iter([Ok(Event::Init)])
            .chain(initial)
            .chain(stream::iter([Ok(Event::InitDone)]))
            .chain(later)
            .boxed()
    }
}

fn decode<K: Object>(entry: &Entry<K>) -> watcher::Result<K> {
    entry
        .owned_object()
        .map_err(|error| watcher::Error::WatchFailed(for_kube(error)))
}

fn for_kube(error: Error) -> kube::Error {
    kube::Error::Service(error.into())
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use k8s_openapi::api::core::v1::ConfigMap;
    use kube::ResourceExt;

    use super::*;
    use crate::{
        cache::{Cache, Mode, Scope, codec::fixtures},
        connection::Connection,
    };

    type Events = BoxStream<'static, watcher::Result<Event<ConfigMap>>>;

    fn map(name: &str, version: u64) -> ConfigMap {
        serde_json::from_value(fixtures::object(&format!("shop/{name}"), version)).unwrap()
    }

    /// The events that are ready now.
    fn ready(events: &mut Events) -> Vec<String> {
        let describe = |event: watcher::Result<Event<ConfigMap>>| match event {
            Ok(Event::Init) => "init".into(),
            Ok(Event::InitApply(map)) => format!("has {}", map.name_any()),
            Ok(Event::InitDone) => "done".into(),
            Ok(Event::Apply(map)) => format!("apply {}", map.name_any()),
            Ok(Event::Delete(map)) => format!("delete {}", map.name_any()),
            Err(error) => error.to_string(),
        };
        std::iter::from_fn(|| events.next().now_or_never()?)
            .map(describe)
            .collect()
    }

    #[tokio::test]
    async fn nothing_comes_before_the_view_has_synced() {
        let cache = Cache::new(Connection::offline());
        let mut events = cache.follow::<ConfigMap>(Scope::all()).watcher_events();
        assert_eq!(ready(&mut events), [""; 0]);
        let _held = cache.fill(&[map("a", 1), map("b", 2)]);
        assert_eq!(ready(&mut events), ["init", "has a", "has b", "done"]);
    }

    #[tokio::test]
    async fn a_relist_comes_as_its_differences() {
        let cache = Cache::new(Connection::offline());
        let mut events = cache
            .fill(&[map("a", 1), map("b", 2), map("c", 3)])
            .watcher_events();
        ready(&mut events);
        let _held = cache.fill(&[map("a", 1), map("b", 4), map("d", 5)]);
        assert_eq!(ready(&mut events), ["apply b", "apply d", "delete c"]);
    }

    #[tokio::test]
    async fn a_view_that_can_never_sync_says_so() {
        let cache = Cache::new(Connection::offline());
        let _held = cache.fill(&[map("a", 1)]);
        let mut events = cache
            .follow::<ConfigMap>(Scope::all().mode(Mode::None))
            .watcher_events();
        assert!(
            ready(&mut events)
                .concat()
                .contains("configmaps is not cached")
        );
    }
}
