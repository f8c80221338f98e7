//! Notices turns that take too long. It runs in the worker, so it also notices one that blocks its thread.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

use crate::{connection::writes::Journal, controller::reconcile::key::Key};

/// The turns whose reconcilers are running.
pub(super) struct Hangs {
    limit: Duration,
    turns: HashMap<Key, Watched>,
}

struct Watched {
    /// `None` once it has been reported.
    due: Option<Instant>,
    journal: Journal,
}

/// A turn that has just reached the limit.
pub(super) struct Hang {
    pub key: Key,
    /// The request that it is waiting for.
    pub request: Option<String>,
    pub last_write: Option<String>,
}

impl Hangs {
    pub fn new(limit: Duration) -> Self {
        let turns = HashMap::new();
        Self { limit, turns }
    }

    pub fn begin(&mut self, key: &Key, journal: Journal, now: Instant) {
        let due = now.checked_add(self.limit);
        self.turns.insert(key.clone(), Watched { due, journal });
    }

    pub fn end(&mut self, key: &Key) {
        self.turns.remove(key);
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.turns.keys()
    }

    /// The request that a key's turn has waited for longest.
    pub fn request_of(&self, key: &Key) -> Option<String> {
        self.turns.get(key)?.journal.unanswered()
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.turns.values().filter_map(|turn| turn.due).min()
    }

    /// Each turn is given once.
    pub fn take_due(&mut self, now: Instant) -> Vec<Hang> {
        let mut hangs = Vec::new();
        for (key, turn) in &mut self.turns {
            if turn.due.take_if(|due| *due <= now).is_some() {
                hangs.push(Hang {
                    key: key.clone(),
                    request: turn.journal.unanswered(),
                    last_write: turn.journal.last_write(),
                });
            }
        }
        hangs
    }
}
