//! A view's changes, sorted by namespace until they are evaluated.
//!
//! Sorting a change costs next to nothing, and evaluating it may cost much. So whoever counts a
//! namespace sorts all that has come, and evaluates only that namespace's share.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    task::{Context, Poll, Waker},
};

use futures::{FutureExt, StreamExt};
use tokio::{task::coop::unconstrained, time::Instant};

use super::{
    observer::Observer,
    slot::{Slot, Work},
    totals::require_namespaced,
};
use crate::{
    cache::{self, Change, Changes, Entry, Query, View},
    quota::evaluators::Evaluator,
};

/// A namespace that is further behind drops its changes, and is compared with the view instead.
const MOST_CHANGES: usize = 1024;

/// The namespaces that have a tally: those that have been counted, or in which the observer has
/// wanted a change.
///
/// For each, the tally followed by its changes here and then by those in `changes` comes to what
/// the view holds, provided that `compared` is set. Until then it may lack objects.
pub(super) struct Backlog {
    evaluator: Arc<dyn Evaluator>,
    observer: Arc<dyn Observer>,
    view: View,
    changes: Changes,
    namespaces: HashMap<String, Tracked>,
    /// The namespaces that the listener has to see to, in turn.
    waiting: VecDeque<String>,
    listener: Waker,
}

#[derive(Default)]
struct Tracked {
    slot: Arc<Slot>,
    changes: Vec<Change>,
    changes_sorted: u64,
    /// Whether changes have been dropped, so that the tally may have objects that are gone.
    has_overflowed: bool,
    /// The end of the view's list after which the tally was last compared with it. A relist can
    /// replace records with no change to say so, and the old ones must not be kept alive.
    compared: Option<Instant>,
    /// Whether it is in `waiting`.
    is_waiting: bool,
}

impl Backlog {
    pub fn new(evaluator: Arc<dyn Evaluator>, view: View, observer: Arc<dyn Observer>) -> Self {
        Self {
            evaluator,
            observer,
            changes: view.changes(),
            view,
            namespaces: HashMap::new(),
            waiting: VecDeque::new(),
            listener: Waker::noop().clone(),
        }
    }

    /// The slot of a namespace, which is tracked from now on.
    pub fn track(&mut self, namespace: &str) -> Arc<Slot> {
        let tracked = self.namespaces.entry(namespace.into()).or_default();
        tracked.slot.clone()
    }

    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.namespaces.retain(|namespace, _| keep(namespace));
    }

    /// The next namespace that has work.
    pub fn poll_waiting(&mut self, context: &Context<'_>) -> Poll<String> {
        self.listener.clone_from(context.waker());
        self.sort();
        while let Some(namespace) = self.waiting.pop_front() {
            if let Some(tracked) = self.namespaces.get_mut(&namespace) {
                tracked.is_waiting = false;
                return Poll::Ready(namespace);
            }
        }
        Poll::Pending
    }

    /// Gives the listener a namespace, which is tracked from now on.
    pub fn queue(&mut self, namespace: &str) {
        let tracked = self.namespaces.entry(namespace.into()).or_default();
        if !tracked.is_waiting {
            tracked.is_waiting = true;
            self.waiting.push_back(namespace.into());
            self.listener.wake_by_ref();
        }
    }

    /// Gives the listener the namespaces that are synced, and have not been compared since their list.
    pub fn queue_relisted(&mut self) {
        for (namespace, tracked) in &mut self.namespaces {
            let listed = self.view.unbroken_since(namespace);
            if listed.is_some() && listed != tracked.compared && !tracked.is_waiting {
                tracked.is_waiting = true;
                self.waiting.push_back(namespace.clone());
            }
        }
    }

    /// All that is to be done to a tally, whose earlier work the caller has finished. `None` if
    /// that is no longer the namespace's slot.
    pub fn take(&mut self, namespace: &str, slot: &Arc<Slot>) -> Option<Work> {
        let tracked = self.namespaces.get(namespace)?;
        if !Arc::ptr_eq(&tracked.slot, slot) {
            return None;
        }
        self.sort();
        // The view moves on meanwhile. What it says fits the changes only if none came in between,
        // which for a moment this short is nearly always so.
        let (listed, objects) = loop {
            let before = self.activity(namespace);
            let listed = self.view.unbroken_since(namespace);
            let objects = self.objects_to_compare(namespace, listed);
            self.sort();
            if self.activity(namespace) == before {
                break (listed, objects);
            }
        };

        let tracked = self.namespaces.get_mut(namespace)?;
        let changes = std::mem::take(&mut tracked.changes);
        let has_overflowed = std::mem::take(&mut tracked.has_overflowed);
        Some(match objects {
            Ok(objects) => {
                tracked.compared = listed;
                Work {
                    changes,
                    objects,
                    readable: Ok(()),
                    listed,
                }
            }
            Err(error) => Work {
                changes,
                // It may never be readable again, and must not keep what is gone until then.
                objects: has_overflowed.then(Vec::new),
                readable: Err(error),
                listed,
            },
        })
    }

    /// Fails unless the view can be read. `None` if the changes are enough.
    fn objects_to_compare(
        &self,
        namespace: &str,
        listed: Option<Instant>,
    ) -> Result<Option<Vec<Entry>>, cache::Error> {
        require_readable(&self.view, namespace)?;
        if listed.is_some() && listed == self.namespaces[namespace].compared {
            return Ok(None);
        }
        self.view.entries(&Query::namespace(namespace)).map(Some)
    }

    /// A number that rises with each change of a tracked namespace, also one that was merged away.
    fn activity(&self, namespace: &str) -> u64 {
        self.namespaces[namespace].changes_sorted + self.changes.merged()
    }

    /// Sorts every change that has come. Whoever does it, the next one wakes the listener.
    fn sort(&mut self) {
        let listener = self.listener.clone();
        let mut context = Context::from_waker(&listener);
        // A task that has used up its budget would otherwise be told that there is nothing more.
        while let Poll::Ready(Some(change)) =
            unconstrained(self.changes.next()).poll_unpin(&mut context)
        {
            self.add(change);
        }
    }

    fn add(&mut self, change: Change) {
        let namespace = change.entry().namespace();
        let tracked = match self.namespaces.get_mut(namespace) {
            Some(tracked) => tracked,
            None if self.observer.wants(namespace, &*self.evaluator) => {
                self.namespaces.entry(namespace.into()).or_default()
            }
            None => return,
        };
        tracked.changes_sorted += 1;
        if !tracked.is_waiting {
            tracked.is_waiting = true;
            self.waiting.push_back(namespace.into());
            self.listener.wake_by_ref();
        }
        if tracked.changes.len() >= MOST_CHANGES {
            tracked.changes = Vec::new();
            tracked.has_overflowed = true;
            tracked.compared = None;
        }
        if !tracked.has_overflowed {
            tracked.changes.push(change);
        }
    }
}

/// Fails unless a namespace can be counted from a view.
pub(super) fn require_readable(view: &View, namespace: &str) -> Result<(), cache::Error> {
    // No object has this name, so only the status is asked for.
    view.entry(namespace, "")?;
    require_namespaced(view)
}
