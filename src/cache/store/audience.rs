//! Which subscribers a namespace concerns, so that an event or a status is brought to no others.

use std::collections::{BTreeSet, HashMap};

use super::subscriber::{Subscriber, SubscriberId};

/// A store's subscribers by namespace. It is told of every change of a coverage.
#[derive(Default)]
pub(crate) struct Audience {
    /// Those who have the namespace by name, in order. No list is empty.
    by_name: HashMap<String, Vec<SubscriberId>>,
    /// Those whose coverage has no end, or is not known yet.
    anywhere: BTreeSet<SubscriberId>,
}

impl Audience {
    /// Once each, all who cover a namespace or may turn out to. Some may have excluded it.
    pub fn of(&self, namespace: &str) -> impl Iterator<Item = SubscriberId> {
        let by_name = self.by_name.get(namespace).into_iter().flatten();
        by_name
            .filter(|id| !self.anywhere.contains(id))
            .chain(&self.anywhere)
            .copied()
    }

    /// Files a subscriber anew, whose names are as before but for those that have `changed`.
    pub fn update(&mut self, id: SubscriberId, subscriber: &Subscriber, changed: &BTreeSet<&str>) {
        if subscriber.coverage.is_open() || subscriber.unresolved.is_some() {
            self.anywhere.insert(id);
        } else {
            self.anywhere.remove(&id);
        }
        for &namespace in changed {
            let ids = self.by_name.entry(namespace.into()).or_default();
            match (
                ids.binary_search(&id),
                subscriber.coverage.has_name(namespace),
            ) {
                (Err(place), true) => ids.insert(place, id),
                (Ok(place), false) => {
                    ids.remove(place);
                }
                _ => {}
            }
            if ids.is_empty() {
                self.by_name.remove(namespace);
            }
        }
    }
}
