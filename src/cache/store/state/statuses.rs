//! How far each subscriber can be trusted, from the watches that serve it.

use super::data::{StoreState, WatchSlot};
use crate::cache::{
    State, Status,
    scope::plan::WIDE,
    store::subscriber::{Assessment, Subscriber},
};

/// Whose status may have changed.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Concerned<'a> {
    Everyone,
    /// Those who are served by the watch with this key.
    ServedBy(&'a str),
}

impl StoreState {
    /// Assesses subscribers anew, and tells those for whom anything has changed. Returns whether there were any.
    pub fn update_statuses(&mut self, concerned: Concerned<'_>) -> bool {
        let is_concerned = |subscriber: &Subscriber| match concerned {
            Concerned::Everyone | Concerned::ServedBy(WIDE) => true,
            Concerned::ServedBy(namespace) => subscriber.coverage.contains(namespace),
        };
        let subscribers = self
            .subscribers
            .iter()
            .filter(|(_, subscriber)| is_concerned(subscriber));
        let assessments: Vec<_> = subscribers
            .map(|(id, subscriber)| (*id, self.assess(subscriber)))
            .collect();
        let mut is_news = false;
        for (id, assessment) in assessments {
            if let Some(subscriber) = self.subscribers.get_mut(&id) {
                is_news |= subscriber.set_assessment(assessment);
            }
        }
        is_news
    }

    fn assess(&self, subscriber: &Subscriber) -> Assessment {
        let revisions = self.watches_of(subscriber).map(|(_, slot)| slot.revision);
        Assessment {
            status: self.status(subscriber),
            settled: subscriber.active
                && (subscriber.assessment.settled || !self.is_waiting(subscriber)),
            revision: if subscriber.cached {
                revisions.max()
            } else {
                None
            },
        }
    }

    /// Whether any part of what a subscriber asks for has neither synced nor failed yet.
    fn is_waiting(&self, subscriber: &Subscriber) -> bool {
        let mut statuses = self
            .statuses(subscriber)
            .chain(subscriber.unresolved.clone());
        self.served.is_err() || statuses.any(|status| status.state == State::Syncing)
    }

    /// The worst status among a subscriber's namespaces.
    fn status(&self, subscriber: &Subscriber) -> Status {
        // A cluster-scoped resource is followed whole, whichever namespaces there turn out to be.
        let unresolved = if self.is_cluster_scoped() {
            None
        } else {
            subscriber.unresolved.clone()
        };
        match self.overall(subscriber) {
            Some(status) if status.state == State::Uncached => unresolved.unwrap_or(status),
            Some(status) => status,
            None => {
                let statuses = self.statuses(subscriber).chain(unresolved);
                statuses
                    .max_by_key(|status| status.state)
                    .unwrap_or(Status::SYNCED)
            }
        }
    }

    /// A subscriber's status in one namespace, or `None` if it does not follow that one.
    pub fn status_in(&self, subscriber: &Subscriber, namespace: &str) -> Option<Status> {
        if subscriber.coverage.contains(namespace) {
            let of_watch = || Some(self.route(namespace)?.status_for(subscriber, namespace));
            return self.overall(subscriber).or_else(of_watch);
        }
        match &self.served {
            // The resource may yet turn out to be cluster-scoped, and then this is followed.
            Err(status) if namespace.is_empty() && subscriber.active => Some(status.clone()),
            _ => subscriber.unresolved.clone(),
        }
    }

    /// Whether each of a subscriber's namespaces has been synced at some time.
    pub fn is_whole(&self, subscriber: &Subscriber) -> bool {
        subscriber.unresolved.is_none()
            && self
                .statuses(subscriber)
                .all(|status| status.state != State::Syncing)
    }

    /// What keeps a subscriber from every namespace alike, or makes it live.
    fn overall(&self, subscriber: &Subscriber) -> Option<Status> {
        let served = match &self.served {
            Ok(served) => served,
            Err(status) => return Some(status.clone()),
        };
        let name = &served.name;
        if let Some(wanted) = &subscriber.demand.version
            && *wanted != served.version
        {
            let cause = format!(
                "the server serves {name} as {}, not {wanted}",
                served.version
            );
            Some(Status::new(State::NotFound, cause))
        } else if !subscriber.cached {
            Some(Status::new(State::Uncached, ""))
        } else if !served.watchable {
            Some(Status::new(
                State::Invalid,
                format!("{name} cannot be watched; read it uncached"),
            ))
        } else {
            None
        }
    }

    /// A subscriber's status under each of its watches.
    fn statuses<'a>(&'a self, subscriber: &'a Subscriber) -> impl Iterator<Item = Status> {
        self.watches_of(subscriber)
            .map(|(namespace, slot)| slot.status_for(subscriber, namespace))
    }

    /// The watches that serve a subscriber, each with the key or the namespace that it serves it for.
    fn watches_of<'a>(
        &'a self,
        subscriber: &'a Subscriber,
    ) -> impl Iterator<Item = (&'a str, &'a WatchSlot)> {
        let coverage = &subscriber.coverage;
        let in_open_coverage =
            |key: &&String| coverage.is_open() && (*key == WIDE || coverage.contains(key));
        let keys = self
            .watches
            .keys()
            .filter(in_open_coverage)
            .chain(coverage.names());
        keys.filter_map(|key| Some((key.as_str(), self.route(key)?)))
    }
}

impl WatchSlot {
    /// A watch that is not synced is stale for those whose objects the table has once held in full,
    /// and still syncing for the others.
    fn status_for(&self, subscriber: &Subscriber, namespace: &str) -> Status {
        let held = match &self.held {
            None if self.inherited.contains_key(namespace) => Some(&self.format),
            held => held.as_ref(),
        };
        let has_been_whole = held.is_some_and(|held| subscriber.demand.is_met_by(held));
        if self.status.state == State::Stale && !has_been_whole {
            Status::new(State::Syncing, &*self.status.message)
        } else {
            self.status.clone()
        }
    }
}
