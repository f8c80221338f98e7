//! How far each subscriber can be trusted, from the watches that serve it.

use super::data::{StoreState, WatchSlot};
use crate::cache::{
    State, Status,
    scope::plan::WIDE,
    store::subscriber::{Assessment, Standings, Subscriber, SubscriberId},
};

#[cfg(test)]
thread_local! {
    /// How often this thread has worked out how one subscriber does in one namespace.
    pub(super) static STANDINGS_UPDATED: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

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
        let mut is_news = false;
        match concerned {
            Concerned::Everyone | Concerned::ServedBy(WIDE) => {
                for id in Vec::from_iter(self.subscribers.keys().copied()) {
                    is_news |= self.reassess(id);
                }
            }
            Concerned::ServedBy(namespace) => {
                for id in Vec::from_iter(self.audience.of(namespace)) {
                    is_news |= self.reassess_in(id, [namespace]);
                }
            }
        }
        is_news
    }

    /// Assesses one subscriber from all of its watches. Returns whether it was told of news.
    pub(super) fn reassess(&mut self, id: SubscriberId) -> bool {
        self.reassess_with(id, |state, subscriber, standings| {
            standings.behind.clear();
            if subscriber.coverage.is_open() {
                for key in state.watches.keys().chain(state.intake.joining.keys()) {
                    state.update_standing(subscriber, key, standings);
                }
            }
            for namespace in subscriber.coverage.names() {
                state.update_standing(subscriber, namespace, standings);
            }
        })
    }

    /// Like [`reassess`](Self::reassess), when nothing has changed outside these namespaces.
    pub(super) fn reassess_in<'a>(
        &mut self,
        id: SubscriberId,
        namespaces: impl IntoIterator<Item = &'a str>,
    ) -> bool {
        self.reassess_with(id, |state, subscriber, standings| {
            for namespace in namespaces {
                state.update_standing(subscriber, namespace, standings);
            }
        })
    }

    fn reassess_with(
        &mut self,
        id: SubscriberId,
        update: impl FnOnce(&Self, &Subscriber, &mut Standings),
    ) -> bool {
        // It is taken out, so that it can change while the rest of the state is read.
        let Some(mut subscriber) = self.subscribers.remove(&id) else {
            return false;
        };
        let mut standings = std::mem::take(&mut subscriber.standings);
        update(self, &subscriber, &mut standings);
        subscriber.standings = standings;
        let is_news = subscriber.set_assessment(self.assess(&subscriber));
        self.subscribers.insert(id, subscriber);
        is_news
    }

    /// Notes how a subscriber does under one key, which is a namespace or [`WIDE`].
    fn update_standing(&self, subscriber: &Subscriber, key: &str, standings: &mut Standings) {
        #[cfg(test)]
        STANDINGS_UPDATED.set(STANDINGS_UPDATED.get() + 1);
        standings.behind.retain(|_, keys| {
            keys.remove(key);
            !keys.is_empty()
        });
        if let Some(joined) = self.intake.joined(key)
            && subscriber.coverage.contains(key)
        {
            standings.revision = standings.revision.max(Some(joined.serial));
        }
        let Some(slot) = self.watch_for(subscriber, key) else {
            return;
        };
        standings.revision = standings.revision.max(Some(slot.revision));
        let state = self.status_under(slot, subscriber, key).state;
        if state != State::Synced {
            standings
                .behind
                .entry(state)
                .or_default()
                .insert(key.into());
        }
    }

    /// The watch that serves a subscriber under a key. It has a key for each of its names, and with
    /// an open coverage also for each watch that it draws on, and each namespace that is joining.
    fn watch_for(&self, subscriber: &Subscriber, key: &str) -> Option<&WatchSlot> {
        let coverage = &subscriber.coverage;
        let is_joining = || self.intake.joining.contains_key(key) && coverage.contains(key);
        if coverage.has_name(key) || is_joining() {
            self.route(key)
        } else if coverage.is_open() && (key == WIDE || coverage.contains(key)) {
            self.watches.get(key)
        } else {
            None
        }
    }

    fn assess(&self, subscriber: &Subscriber) -> Assessment {
        Assessment {
            status: self.status(subscriber),
            settled: subscriber.active
                && (subscriber.assessment.settled || !self.is_waiting(subscriber)),
            revision: if subscriber.cached {
                subscriber.standings.revision
            } else {
                None
            },
        }
    }

    /// Whether any part of what a subscriber asks for has neither synced nor failed yet.
    fn is_waiting(&self, subscriber: &Subscriber) -> bool {
        let unresolved = subscriber.unresolved.as_ref();
        self.served.is_err()
            || subscriber.standings.behind.contains_key(&State::Syncing)
            || unresolved.is_some_and(|status| status.state == State::Syncing)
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
                let statuses = self.worst_watch(subscriber).into_iter().chain(unresolved);
                statuses
                    .max_by_key(|status| status.state)
                    .unwrap_or(Status::SYNCED)
            }
        }
    }

    /// A subscriber's status in one namespace, or `None` if it does not follow that one.
    pub fn status_in(&self, subscriber: &Subscriber, namespace: &str) -> Option<Status> {
        if subscriber.coverage.contains(namespace) {
            let of_watch =
                || Some(self.status_under(self.route(namespace)?, subscriber, namespace));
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
            && !subscriber.standings.behind.contains_key(&State::Syncing)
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

    /// A subscriber's status under the worst of its watches, unless all are synced.
    fn worst_watch(&self, subscriber: &Subscriber) -> Option<Status> {
        let (_, keys) = subscriber.standings.behind.last_key_value()?;
        let key = keys.last()?;
        Some(self.status_under(self.route(key)?, subscriber, key))
    }

    /// A subscriber's status under one key, which `slot` serves.
    fn status_under(&self, slot: &WatchSlot, subscriber: &Subscriber, key: &str) -> Status {
        let of_watch = slot.status_for(subscriber, key);
        let Some(joining) = self.intake.joining.get(key) else {
            return of_watch;
        };
        let state = match of_watch.state {
            State::Synced | State::Stale if joining.was_whole || slot.inherited.contains(key) => {
                State::Stale
            }
            State::Synced | State::Stale => State::Syncing,
            _ => return of_watch,
        };
        match &joining.problem {
            _ if of_watch.state == State::Stale => Status::new(state, of_watch.message),
            Some(problem) => Status::new(state, format!("cannot list {key}: {problem}")),
            None => Status::new(state, "listing"),
        }
    }
}

impl WatchSlot {
    /// A watch that is not synced is stale for those whose objects the table has once held in full,
    /// and still syncing for the others.
    fn status_for(&self, subscriber: &Subscriber, namespace: &str) -> Status {
        let held = match &self.held {
            None if self.inherited.contains(namespace) => Some(&self.format),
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
