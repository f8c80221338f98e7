//! Views that are filled by hand, for tests with no server.

use std::sync::Arc;

use serde::Serialize;

use super::{
    Cache, Object, Scope, View,
    plan::WIDE,
    record::Format,
    scan::Cursor,
    store::{Feed, Store, StoreKey},
};

impl Cache {
    /// Makes these objects the whole of their resource, for as long as the returned view is held.
    /// Other views of the resource share them, and listeners see the difference.
    pub(crate) fn fill<K>(&self, objects: &[K]) -> View<K>
    where
        K: Object<DynamicType = (), Scope: 'static> + Serialize,
    {
        let format = Format::of::<K>();
        let key = StoreKey {
            resource: format.served.name.clone(),
            labels: Default::default(),
            fields: Default::default(),
        };
        let store = {
            let mut stores = self.0.stores.lock();
            stores
                .iter()
                .find(|store| store.key == key)
                .cloned()
                .unwrap_or_else(|| {
                    stores.push(Store::new(key, self.0.context.clone()));
                    Arc::clone(&stores[stores.len() - 1])
                })
        };
        store.close();
        let view = self.follow::<K>(Scope::all());
        store.reconfigure(|shelf| shelf.served = Ok(format.served.clone()));
        let Some((id, format)) = store
            .shelf
            .read()
            .route(WIDE)
            .map(|slot| (slot.id, slot.format.clone()))
        else {
            return view;
        };
        let (feed, shape) = (
            Feed {
                id,
                namespace: WIDE.into(),
            },
            store.packer.lock().shape(&format),
        );
        let list = store.begin_list(&feed);
        for json in objects
            .iter()
            .filter_map(|object| serde_json::to_vec(object).ok())
        {
            store.put(
                &feed,
                &Cursor::new(&json).object().unwrap_or_default(),
                &shape,
                Some(list),
            );
        }
        store.finish_list(&feed, list, 0);
        view
    }
}
