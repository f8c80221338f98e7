//! One evaluator over its view: a tally for each namespace, kept up to date by the change.

use std::{future::poll_fn, pin::pin, sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{task::yield_now, time::sleep};

use super::{
    backlog::{Backlog, Work},
    interner::Interner,
    observer::{Observer, UsageChange},
    tally::Tally,
    totals::Count,
};
use crate::{
    cache::{Change, Entry, View},
    quota::evaluators::{Charge, Evaluator},
};

/// Statuses change in bursts, and each look at them covers every namespace.
const SETTLE: Duration = Duration::from_millis(500);

/// Each state of each object is evaluated once, by the listener or by a count that gets there first.
/// States are told apart by the view's changes and records and never by their resourceVersions, so
/// a restore of etcd is a relist like any other.
///
/// Lock order: one tally, then `backlog` or `interner`, then the observer's or the object cache's.
/// The evaluator runs under the lock of its namespace's tally alone.
pub(super) struct UsageCache {
    pub view: View,
    evaluator: Arc<dyn Evaluator>,
    observer: Arc<dyn Observer>,
    backlog: Mutex<Backlog>,
    interner: Mutex<Interner>,
}

impl UsageCache {
    pub fn new(evaluator: Arc<dyn Evaluator>, view: View, observer: Arc<dyn Observer>) -> Self {
        let backlog = Backlog::new(evaluator.clone(), view.clone(), observer.clone());
        Self {
            view,
            evaluator,
            observer,
            backlog: Mutex::new(backlog),
            interner: Mutex::default(),
        }
    }

    /// The charge of every object in a namespace, as the view holds them at some moment of this call.
    pub fn count(&self, namespace: &str, now: Timestamp) -> Count {
        // It takes a second round only if the namespace is dropped at this very moment.
        loop {
            let shared = self.backlog.lock().track(namespace);
            let mut tally = shared.lock();
            let work = self.backlog.lock().take(namespace, &shared);
            if let Some(work) = work {
                self.bring_up_to_date(namespace, &mut tally, &work, now);
                return work.readable.map(|()| tally.clone());
            }
        }
    }

    /// Drops the tallies of the other namespaces. A count makes one anew.
    pub fn retain_namespaces(&self, keep: impl Fn(&str) -> bool) {
        self.backlog.lock().retain(keep);
    }

    /// Takes in the changes that no count has, one namespace at a time.
    pub async fn listen(self: Arc<Self>) {
        let mut statuses = pin!(self.view.status_changes().then(|()| sleep(SETTLE)));
        loop {
            let waiting = poll_fn(|context| self.backlog.lock().poll_waiting(context));
            tokio::select! {
                namespace = waiting => {
                    // Why it cannot be read is told to whoever counts.
                    let _ = self.count(&namespace, Timestamp::now());
                    yield_now().await;
                }
                Some(()) = statuses.next() => self.backlog.lock().queue_relisted(),
            }
        }
    }

    fn bring_up_to_date(&self, namespace: &str, tally: &mut Tally, work: &Work, now: Timestamp) {
        let mut changes = Vec::new();
        for change in &work.changes {
            changes.extend(self.apply(tally, change, now));
        }
        if let Some(objects) = &work.objects
            && self.make_equal(tally, objects, now)
        {
            changes.push(UsageChange::Recounted);
        }
        // The observer is not told of these, as each census says when they come.
        for object in tally.expired(now) {
            tally.put(self.charge(object, now));
        }
        if !changes.is_empty() {
            self.observer
                .usage_changed(namespace, &*self.evaluator, &changes);
        }
    }

    /// `None` if the object uses what it did before.
    fn apply<'a>(
        &self,
        tally: &mut Tally,
        change: &'a Change,
        now: Timestamp,
    ) -> Option<UsageChange<'a>> {
        let object = change.entry();
        if change.is_removal() {
            tally.remove(object.name());
            return Some(UsageChange::Removed);
        }
        let charge = self.charge(object.clone(), now);
        let usage = charge.usage.clone().ok();
        let previous = tally.put(charge);
        if let Change::Added(_) = change {
            return Some(UsageChange::Added { object, usage });
        }
        let old = previous.and_then(|previous| previous.usage.ok());
        if old.is_some() && old == usage {
            return None;
        }
        Some(UsageChange::Updated { old, new: usage })
    }

    /// Has a tally hold exactly these objects, which are in the order of their names. Returns
    /// whether it did not already.
    fn make_equal(&self, tally: &mut Tally, objects: &[Entry], now: Timestamp) -> bool {
        let is_gone = |held: &&Entry| {
            let place = objects.binary_search_by_key(&held.name(), Entry::name);
            place.is_err()
        };
        let held = tally.charges().map(|charge| &charge.object);
        let gone: Vec<Entry> = held.filter(is_gone).cloned().collect();
        for object in &gone {
            tally.remove(object.name());
        }

        let mut has_changed = !gone.is_empty();
        for object in objects {
            let held = tally.get(object.name());
            if !held.is_some_and(|held| held.object.is_same_record(object)) {
                tally.put(self.charge(object.clone(), now));
                has_changed = true;
            }
        }
        has_changed
    }

    fn charge(&self, object: Entry, now: Timestamp) -> Charge {
        let mut charge = Charge::new(&*self.evaluator, object, now);
        if let Ok(usage) = &mut charge.usage {
            self.interner.lock().intern(usage);
        }
        charge
    }
}
