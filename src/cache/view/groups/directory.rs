//! Finds the views of a namespace among many, by asking their stores.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    cache::{
        View,
        store::{Store, SubscriberId},
    },
    connection::ResourceName,
};

/// Views, each with a value. It holds them until they are removed.
pub(crate) struct Directory<T> {
    /// Then by the address of the store, which the views keep alive. No map is empty.
    by_resource: BTreeMap<ResourceName, BTreeMap<usize, InStore<T>>>,
}

struct InStore<T> {
    store: Arc<Store>,
    views: BTreeMap<SubscriberId, (View, T)>,
}

impl<T> Default for Directory<T> {
    fn default() -> Self {
        Self {
            by_resource: BTreeMap::new(),
        }
    }
}

impl<T> Directory<T> {
    pub fn insert<K>(&mut self, view: &View<K>, value: T) {
        let stores = self.by_resource.entry(view.resource().clone()).or_default();
        let in_store = stores.entry(address(view)).or_insert_with(|| InStore {
            store: view.handle.store.clone(),
            views: BTreeMap::new(),
        });
        in_store.views.insert(view.handle.id, (view.cast(), value));
    }

    pub fn remove<K>(&mut self, view: &View<K>) {
        let Some(stores) = self.by_resource.get_mut(view.resource()) else {
            return;
        };
        if let Some(in_store) = stores.get_mut(&address(view)) {
            in_store.views.remove(&view.handle.id);
            if in_store.views.is_empty() {
                stores.remove(&address(view));
            }
        }
        if stores.is_empty() {
            self.by_resource.remove(view.resource());
        }
    }

    #[cfg(feature = "operator")]
    pub fn resources(&self) -> impl Iterator<Item = &ResourceName> {
        self.by_resource.keys()
    }

    #[cfg(feature = "operator")]
    pub fn all(&self) -> impl Iterator<Item = &(View, T)> {
        let stores = self.by_resource.values().flat_map(BTreeMap::values);
        stores.flat_map(|in_store| in_store.views.values())
    }

    /// The views of a resource that follow a namespace, or every namespace for `""`, among a few
    /// that do not. Each store has at least one here, so the caller can tell how it is served.
    pub fn candidates(&self, resource: &ResourceName, namespace: &str) -> Vec<&(View, T)> {
        let mut candidates = Vec::new();
        let stores = self.by_resource.get(resource).into_iter();
        for InStore { store, views } in stores.flat_map(BTreeMap::values) {
            let found_before = candidates.len();
            let state = store.state.read();
            let audience = state.audience.of(state.locate(namespace));
            candidates.extend(audience.filter_map(|id| views.get(&id)));
            if candidates.len() == found_before {
                candidates.extend(views.values().next());
            }
        }
        candidates
    }
}

fn address<K>(view: &View<K>) -> usize {
    Arc::as_ptr(&view.handle.store).addr()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        cache::{Cache, Scope},
        connection::Connection,
    };

    /// A view of pods for each of a hundred namespaces, with the namespace's number.
    fn hundred() -> (Directory<usize>, Vec<View>) {
        let cache = Cache::new(Connection::offline());
        let mut directory = Directory::default();
        let mut views = Vec::new();
        for number in 0..100 {
            let view = cache.follow_resource(pods(), Scope::namespace(format!("n{number}")));
            directory.insert(&view, number);
            views.push(view);
        }
        (directory, views)
    }

    fn pods() -> ResourceName {
        ResourceName::new("", "pods")
    }

    fn numbers(directory: &Directory<usize>, namespace: &str) -> Vec<usize> {
        let candidates = directory.candidates(&pods(), namespace);
        candidates.iter().map(|(_, number)| *number).collect()
    }

    #[tokio::test]
    async fn the_views_of_other_namespaces_are_no_candidates() {
        let (mut directory, views) = hundred();
        let everywhere = views[0].cache().follow_resource(pods(), Scope::all());
        directory.insert(&everywhere, 100);
        assert_eq!(numbers(&directory, "n42"), [42, 100]);
    }

    #[tokio::test]
    async fn a_namespace_that_nobody_follows_has_one_candidate() {
        assert_eq!(numbers(&hundred().0, "other").len(), 1);
    }

    #[tokio::test]
    async fn nothing_is_left_of_views_that_were_removed() {
        let (mut directory, views) = hundred();
        for view in &views {
            directory.remove(view);
        }
        assert!(directory.by_resource.is_empty());
    }
}
