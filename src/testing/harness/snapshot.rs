//! The objects of a namespace, without what differs between any two runs.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use crate::{
    cache::{self, Mode, Query, Scope},
    cluster::{Cluster, differences},
    connection::ResourceName,
};

const BOOKKEEPING: [&str; 4] = ["uid", "resourceVersion", "generation", "managedFields"];

/// By kind and name. A generated name is replaced by its prefix and a number.
#[derive(Default)]
pub(super) struct Snapshot(BTreeMap<String, Value>);

/// An object, and a path in it. The path is empty if only one side has the object.
pub(super) type Difference = (String, String);

impl Snapshot {
    pub async fn take(
        admin: &Cluster,
        namespace: &str,
        resources: BTreeSet<ResourceName>,
    ) -> Result<Self, cache::Error> {
        let mut objects = Vec::new();
        // A failure may well leave an Event more.
        for resource in resources
            .into_iter()
            .filter(|name| name.plural() != "events")
        {
            let scope = Scope::namespace(namespace).mode(Mode::Full);
            let view = admin.cache().live_resource(resource, scope);
            for entry in view.read(&Query::all()).await? {
                if entry.namespace() == namespace {
                    objects.push(entry.to_value()?);
                }
            }
        }
        Ok(Self::of(objects, namespace))
    }

    fn of(mut objects: Vec<Value>, namespace: &str) -> Self {
        let mut aliases = vec![(namespace.to_owned(), "NAMESPACE".to_owned())];
        for object in &objects {
            let text = |name: &str| object["metadata"][name].as_str().map(String::from);
            aliases.extend(text("uid").map(|uid| (uid, "UID".into())));
            aliases.extend(text("name").zip(text("generateName")));
        }
        for object in &mut objects {
            if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
                metadata.retain(|name, _| !BOOKKEEPING.contains(&name.as_str()));
            }
            normalize(object, &aliases);
        }
        objects.sort_by_cached_key(Value::to_string);
        let mut by_name = BTreeMap::new();
        for object in objects {
            let [kind, name] = [&object["kind"], &object["metadata"]["name"]].map(Value::as_str);
            let first = format!("{} {}", kind.unwrap_or_default(), name.unwrap_or_default());
            let mut key = first.clone();
            let mut number = 1;
            while by_name.contains_key(&key) {
                number += 1;
                key = format!("{first} (number {number})");
            }
            by_name.insert(key, object);
        }
        Self(by_name)
    }

    pub fn differences(&self, other: &Self) -> BTreeSet<Difference> {
        let mut all = BTreeSet::new();
        for name in self.0.keys().chain(other.0.keys()) {
            for path in differences(self.object(name), other.object(name)) {
                all.insert((name.clone(), path));
            }
        }
        all
    }

    /// Says how `other` differs from this one, which is what was expected.
    pub fn describe(&self, other: &Self, (name, path): &Difference) -> String {
        match (self.object(name), other.object(name)) {
            (Value::Null, _) => format!("{name} is one too many"),
            (_, Value::Null) => format!("{name} is missing"),
            (expected, _) if expected["kind"] == "Secret" => format!("{name} differs at {path}"),
            (expected, found) => {
                format!("{name} differs at {path}\nexpected: {expected}\nfound:    {found}")
            }
        }
    }

    fn object(&self, name: &str) -> &Value {
        self.0.get(name).unwrap_or(&Value::Null)
    }
}

fn normalize(value: &mut Value, aliases: &[(String, String)]) {
    match value {
        Value::String(text) if text.parse::<Timestamp>().is_ok() => *text = "TIME".into(),
        Value::String(text) => {
            for (original, alias) in aliases {
                *text = text.replace(original, alias);
            }
        }
        Value::Array(items) => {
            for item in items {
                normalize(item, aliases);
            }
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                normalize(field, aliases);
                // Their order depends on which was set first.
                if let ("conditions" | "finalizers", Value::Array(items)) = (name.as_str(), field) {
                    items.sort_by_cached_key(|item| item.get("type").unwrap_or(item).to_string());
                }
            }
        }
        _ => {}
    }
}
