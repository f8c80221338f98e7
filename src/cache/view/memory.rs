//! Views that are filled by hand, for tests with no server.

use std::{collections::BTreeMap, sync::Arc};

use serde::Serialize;
use serde_json::Value;

use crate::{
    cache::{
        FieldSelector, Object, Status,
        record::{Format, scan::Cursor},
        scope::{Coverage, plan::WIDE},
        store::{Demand, Feed, Rescope, Store, StoreKey},
        watch::Sink,
    },
    connection::ResourceName,
};

/// The objects that each resource was last filled with.
pub(super) type Fillings = BTreeMap<ResourceName, Arc<Filling>>;

/// All objects of one resource.
pub(super) struct Filling {
    format: Format,
    objects: Vec<Value>,
}

impl Filling {
    pub fn of<K>(objects: &[K]) -> Self
    where
        K: Object<DynamicType = (), Scope: 'static> + Serialize,
    {
        let mut values = Vec::new();
        for object in objects {
            match serde_json::to_value(object) {
                Ok(value) => values.push(value),
                Err(error) => {
                    tracing::error!(name = object.meta().name, %error, "leaving out an object");
                }
            }
        }
        Self {
            format: Format::of::<K>(),
            objects: values,
        }
    }

    pub fn resource(&self) -> &ResourceName {
        &self.format.served.name
    }

    /// Makes those that a store selects the whole of it. From then on it runs no watches.
    pub fn pour_into(&self, store: &Arc<Store>) {
        if store.is_open() {
            store.close();
            if store.key.is_narrowed() {
                self.cover_everything(store);
            }
        }
        store.reconfigure(|state| state.served = Ok(self.format.served.clone()));
        // A policy may leave the resource uncached, or confine it.
        let Some(mut feed) = Feed::by_hand(store, WIDE) else {
            return;
        };
        feed.begin_list();
        for object in &self.objects {
            if !selects(&store.key, object) {
                continue;
            }
            let json = object.to_string();
            match Cursor::new(json.as_bytes()).object() {
                Ok(object) => feed.listed(&object),
                Err(error) => tracing::error!(%error, "leaving out an object"),
            }
        }
        feed.finish_list(0, Status::SYNCED);
    }

    /// Gives a store a subscriber that never leaves, so that one feed serves whatever its views ask.
    fn cover_everything(&self, store: &Arc<Store>) {
        let id = store.subscribe(Demand {
            version: None,
            detail: self.format.detail,
            cached: true,
        });
        let everywhere = Rescope {
            added: vec![Coverage::all()],
            active: true,
            ..Rescope::default()
        };
        store.rescope(id, everywhere);
    }
}

fn selects(key: &StoreKey, object: &Value) -> bool {
    let fields = BTreeMap::from_iter(
        key.fields
            .fields()
            .map(|field| (field, field_of(object, field, &key.fields))),
    );
    let labels = &object["metadata"]["labels"];
    key.labels.matches(|label| labels[label].as_str())
        && key
            .fields
            .matches(|field| fields.get(field).map(String::as_str))
}

/// As the server does, it takes a field that is left out as empty, or as false.
fn field_of(object: &Value, field: &str, selector: &FieldSelector) -> String {
    match field.split('.').fold(object, |value, name| &value[name]) {
        Value::Null if selector.required(field) == Some("false") => "false".into(),
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
