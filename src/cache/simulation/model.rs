//! The history of one resource, as etcd keeps it, and every state that it has lately been in.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use serde_json::{Value, json};
use tokio::time::Instant;

pub(super) const NAMESPACES: [&str; 3] = ["a", "b", "c"];
/// How old the state of a synced view may be.
const PROMISE: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Object {
    pub uid: u64,
    pub version: u64,
    /// No two writes have the same, in any history.
    pub content: u64,
}

/// The objects of one namespace, by name.
pub(super) type Objects = BTreeMap<String, Object>;

impl Object {
    pub fn json(self, namespace: &str, name: &str) -> Value {
        json!({"metadata": {
            "namespace": namespace,
            "name": name,
            "uid": self.uid.to_string(),
            "resourceVersion": self.version.to_string(),
            "labels": {"content": self.content.to_string()},
        }})
    }
}

#[derive(Clone)]
pub(super) struct Event {
    pub namespace: &'static str,
    pub version: u64,
    pub line: String,
}

/// What a backup holds.
#[derive(Clone)]
pub(super) struct Data {
    pub revision: u64,
    pub objects: BTreeMap<&'static str, Objects>,
    /// Every event after `compacted`.
    pub events: Vec<Event>,
    pub compacted: u64,
}

pub(super) struct Model {
    pub data: Data,
    backup: Data,
    writes: u64,
    /// By namespace, the states before the present one, each with when it ended.
    past: BTreeMap<&'static str, VecDeque<(Instant, Objects)>>,
}

impl Model {
    pub fn new() -> Self {
        let data = Data {
            revision: 1,
            objects: NAMESPACES.map(|name| (name, Objects::new())).into(),
            events: Vec::new(),
            compacted: 1,
        };
        Self {
            backup: data.clone(),
            data,
            writes: 0,
            past: BTreeMap::new(),
        }
    }

    /// Creates or updates.
    pub fn put(&mut self, namespace: &'static str, name: &str) -> Event {
        self.writes += 1;
        let before = self.data.objects[namespace].get(name);
        let kind = before.map_or("ADDED", |_| "MODIFIED");
        let object = Object {
            uid: before.map_or(self.writes, |before| before.uid),
            version: self.data.revision + 1,
            content: self.writes,
        };
        self.edit(namespace).insert(name.into(), object);
        self.log(kind, namespace, name, object)
    }

    pub fn delete(&mut self, namespace: &'static str, name: &str) -> Option<Event> {
        let mut last = self.edit(namespace).remove(name)?;
        last.version = self.data.revision + 1;
        Some(self.log("DELETED", namespace, name, last))
    }

    pub fn compact(&mut self) {
        self.compact_to(self.data.revision);
    }

    /// Forgets the events up to a revision.
    pub fn compact_to(&mut self, revision: u64) {
        self.data.events.retain(|event| event.version > revision);
        self.data.compacted = revision;
    }

    pub fn back_up(&mut self) {
        self.backup = self.data.clone();
    }

    pub fn restore(&mut self) {
        for namespace in NAMESPACES {
            self.edit(namespace);
        }
        self.data = self.backup.clone();
    }

    /// Whether a namespace has held exactly these objects at some moment within the promise.
    pub fn held_lately(&self, namespace: &str, objects: &Objects) -> bool {
        let mut past = self.past.get(namespace).into_iter().flatten();
        self.data.objects[namespace] == *objects
            || past.any(|(ended, held)| ended.elapsed() <= PROMISE && held == objects)
    }

    /// Ends the present state of a namespace.
    fn edit(&mut self, namespace: &'static str) -> &mut Objects {
        let objects = self.data.objects.get_mut(namespace).unwrap();
        let past = self.past.entry(namespace).or_default();
        while past
            .pop_front_if(|(ended, _)| ended.elapsed() > PROMISE)
            .is_some()
        {}
        past.push_back((Instant::now(), objects.clone()));
        objects
    }

    fn log(&mut self, kind: &str, namespace: &'static str, name: &str, object: Object) -> Event {
        self.data.revision = object.version;
        let event = json!({"type": kind, "object": object.json(namespace, name)});
        let event = Event {
            namespace,
            version: object.version,
            line: format!("{event}\n"),
        };
        self.data.events.push(event.clone());
        event
    }
}
