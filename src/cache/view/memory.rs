//! Views that are filled by hand, for tests with no server.

use serde::Serialize;

use super::{Cache, View};
use crate::cache::{
    FieldSelector, LabelSelector, Object, Scope, Status,
    record::{Format, scan::Cursor},
    scope::plan::WIDE,
    store::{Feed, StoreKey},
    watch::Sink,
};

impl Cache {
    /// Makes these objects the whole of their resource, for as long as the returned view is held.
    /// Other views of the resource share them, and listeners see the difference.
    pub(crate) fn fill<K>(&self, objects: &[K]) -> View<K>
    where
        K: Object<DynamicType = (), Scope: 'static> + Serialize,
    {
        let served = Format::of::<K>().served;
        let store = self.store_to_fill(StoreKey {
            resource: served.name.clone(),
            labels: LabelSelector::default(),
            fields: FieldSelector::default(),
        });
        let view = self.follow::<K>(Scope::all());
        store.reconfigure(|state| state.served = Ok(served));
        // A policy may leave the resource uncached, or confine it.
        let Some(mut feed) = Feed::by_hand(&store, WIDE) else {
            return view;
        };
        feed.begin_list();
        for object in objects {
            if let Err(error) = list_one(&mut feed, object) {
                tracing::error!(name = object.meta().name, %error, "leaving out an object");
            }
        }
        feed.finish_list(0, Status::SYNCED);
        view
    }
}

fn list_one(feed: &mut Feed, object: &impl Serialize) -> Result<(), crate::BoxError> {
    let json = serde_json::to_vec(object)?;
    feed.listed(&Cursor::new(&json).object()?);
    Ok(())
}
