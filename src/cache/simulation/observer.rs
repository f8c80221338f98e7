//! A view with one listener, and what has to be true of both.

use std::collections::BTreeMap;

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use tokio::time::Instant;

use super::model::{Model, NAMESPACES, Object, Objects};
use crate::cache::{Change, Changes, Entry, Query, View};

#[derive(Debug, thiserror::Error)]
pub(super) enum Violation {
    #[error("{namespace} is synced with {held:?}, which the server has not had in the last 30 s")]
    Untrue {
        namespace: &'static str,
        held: Objects,
    },
    #[error("{0} does not follow from the changes before it")]
    OutOfOrder(String),
    #[error("the changes replay to {replayed:?}, and the view holds {held:?}")]
    WrongReplay { replayed: Replayed, held: Replayed },
    #[error("a view has not recovered: {0}")]
    Stuck(String),
}

/// By `NAMESPACE/NAME`.
type Replayed = BTreeMap<String, Object>;

pub(super) struct Observer {
    pub view: View<ConfigMap>,
    /// The listener reads nothing before this.
    pub stalled_until: Instant,
    changes: Changes<ConfigMap>,
    replayed: Replayed,
}

impl Observer {
    pub fn new(view: View<ConfigMap>) -> Self {
        Self {
            stalled_until: Instant::now(),
            changes: view.changes(),
            replayed: Replayed::new(),
            view,
        }
    }

    /// Returns how many namespaces it found synced.
    pub fn check_view(&self, model: &Model) -> Result<u64, Violation> {
        let mut synced = 0;
        for namespace in NAMESPACES {
            let Ok(entries) = self.view.entries(&Query::namespace(namespace)) else {
                continue;
            };
            let named = |entry: &Entry<ConfigMap>| (entry.name().into(), object(entry));
            let held: Objects = entries.iter().map(named).collect();
            if !model.held_lately(namespace, &held) {
                return Err(Violation::Untrue { namespace, held });
            }
            synced += 1;
        }
        Ok(synced)
    }

    pub async fn check_listener(&mut self) -> Result<(), Violation> {
        if Instant::now() < self.stalled_until {
            return Ok(());
        }
        while !self.changes.is_caught_up() {
            let change = self.changes.next().await.unwrap();
            self.replay(&change)?;
        }
        let with_path = |entry: &Entry<ConfigMap>| (entry.to_string(), object(entry));
        let held: Replayed = self.view.held().iter().map(with_path).collect();
        if held != self.replayed {
            let replayed = self.replayed.clone();
            return Err(Violation::WrongReplay { replayed, held });
        }
        Ok(())
    }

    /// How many changes its queue has merged.
    pub fn merged(&self) -> u64 {
        self.changes.merged()
    }

    fn replay(&mut self, change: &Change<ConfigMap>) -> Result<(), Violation> {
        let path = change.entry().to_string();
        let new = object(change.entry());
        let follows = match change {
            Change::Added(_) => self.replayed.insert(path, new).is_none(),
            Change::Updated { old, .. } => {
                let old = object(old);
                self.replayed.insert(path, new) == Some(old) && old != new
            }
            Change::Deleted(_) | Change::Unfollowed(_) => {
                let before = self.replayed.remove(&path);
                before.is_some_and(|before| before.uid == new.uid)
            }
        };
        if !follows {
            return Err(Violation::OutOfOrder(format!("{change:?}")));
        }
        Ok(())
    }
}

fn object(entry: &Entry<ConfigMap>) -> Object {
    Object {
        uid: entry.uid().parse().unwrap(),
        version: entry.resource_version(),
        content: entry.label("content").unwrap().parse().unwrap(),
    }
}
