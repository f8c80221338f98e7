//! One evaluator over its view: a tally for each namespace, kept up to date by the change.

use std::{
    collections::HashMap,
    future::poll_fn,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream::FuturesUnordered};
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{sync::watch, task::yield_now, time::sleep};

use super::{
    backlog::{Backlog, require_readable},
    interner::Interner,
    observer::{Observer, UsageChange},
    slot::{Extent, Slot, Update},
    totals::Count,
};
use crate::{
    cache::{self, Change, Entry, View},
    quota::{
        evaluators::{Charge, Evaluator},
        workers::{SLICE, Workers},
    },
};

/// Statuses change in bursts, and each look at them covers every namespace.
const SETTLE: Duration = Duration::from_millis(500);

/// Each state of each object is evaluated once, by the listener or by a count that gets there first.
/// States are told apart by the view's changes and records and never by their resourceVersions, so
/// a restore of etcd is a relist like any other.
///
/// Lock order: one slot's `update`, then its `held` or `backlog` or `interner`, then the observer's
/// or the object cache's. The evaluator runs under its namespace's `update` alone. With an
/// [`Offload`], only the workers and [`count`](Self::count) take that lock.
pub(super) struct UsageCache {
    pub view: View,
    pub offload: Option<Offload>,
    evaluator: Arc<dyn Evaluator>,
    observer: Arc<dyn Observer>,
    backlog: Mutex<Backlog>,
    interner: Mutex<Interner>,
}

/// Where an evaluator runs that may be costly.
#[derive(Clone)]
pub(super) struct Offload {
    pub workers: Workers,
    /// Told after an update that has left or mended an object without a usage, or that somebody missed.
    pub unreadable_changed: watch::Sender<()>,
}

/// One stretch of work on one namespace.
#[derive(Clone, Copy)]
struct Step<'a> {
    namespace: &'a str,
    now: Timestamp,
    /// No further object is begun after this.
    until: Option<Instant>,
}

impl Step<'_> {
    fn is_over(&self) -> bool {
        self.until.is_some_and(|until| Instant::now() > until)
    }
}

impl UsageCache {
    pub fn new(evaluator: Arc<dyn Evaluator>, view: View, observer: Arc<dyn Observer>) -> Self {
        let backlog = Backlog::new(evaluator.clone(), view.clone(), observer.clone());
        Self {
            view,
            offload: None,
            evaluator,
            observer,
            backlog: Mutex::new(backlog),
            interner: Mutex::default(),
        }
    }

    /// The charge of every object in a namespace, as the view holds them at some moment of this call.
    pub fn count(&self, namespace: &str, now: Timestamp) -> Count {
        let asked = Instant::now();
        let step = Step {
            namespace,
            now,
            until: None,
        };
        loop {
            if let Some(count) = self.advance(step, asked) {
                return count;
            }
        }
    }

    /// Like [`count`](Self::count). With an [`Offload`] it takes turns with the other namespaces,
    /// and what it has done is kept if the caller gives up.
    pub async fn count_in_turn(self: &Arc<Self>, namespace: &str) -> Count {
        let Some(offload) = &self.offload else {
            return self.count(namespace, Timestamp::now());
        };
        let asked = Instant::now();
        loop {
            let cache = self.clone();
            let name = namespace.to_owned();
            let slice = move || {
                let step = Step {
                    namespace: &name,
                    now: Timestamp::now(),
                    until: Some(Instant::now() + SLICE),
                };
                cache.advance(step, asked)
            };
            if let Some(count) = offload.workers.run(namespace, slice).await {
                return count;
            }
        }
    }

    /// Like [`count`](Self::count). With an [`Offload`] it evaluates nothing, and lacks the changes
    /// that the observer has not heard of yet. It fails until the view's list has been counted.
    pub fn count_so_far(&self, namespace: &str) -> Count {
        let now = Timestamp::now();
        if self.offload.is_none() {
            return self.count(namespace, now);
        }
        require_readable(&self.view, namespace)?;
        let listed = self.view.unbroken_since(namespace);
        let slot = self.backlog.lock().track(namespace);

        let mut held = slot.held.lock();
        let tally = held.extent.covers(listed).then(|| held.tally.clone());
        let is_behind = match &tally {
            Some(tally) => tally.changes_at().is_some_and(|at| at < now),
            None => true,
        };
        held.was_missed |= is_behind;
        drop(held);

        if is_behind {
            self.backlog.lock().queue(namespace);
        }
        tally.ok_or_else(|| cache::Error::NotSynced {
            resource: self.evaluator.resource(),
            cause: "its objects are being counted".into(),
        })
    }

    /// Drops the tallies of the other namespaces. A count makes one anew.
    pub fn retain_namespaces(&self, keep: impl Fn(&str) -> bool) {
        self.backlog.lock().retain(keep);
    }

    /// Takes in the changes that no count has. No namespace waits until another is done.
    pub async fn listen(self: Arc<Self>) {
        let mut statuses = pin!(self.view.status_changes().then(|()| sleep(SETTLE)));
        let mut counts = FuturesUnordered::new();
        // The namespaces in `counts`, and whether each has been asked for again since.
        let mut counting = HashMap::<String, bool>::new();
        loop {
            let waiting = poll_fn(|context| self.backlog.lock().poll_waiting(context));
            tokio::select! {
                namespace = waiting => {
                    if self.offload.is_none() {
                        self.clone().take_in(namespace).await;
                        yield_now().await;
                    } else if let Some(is_asked_again) = counting.get_mut(&namespace) {
                        *is_asked_again = true;
                    } else {
                        counting.insert(namespace.clone(), false);
                        counts.push(self.clone().take_in(namespace));
                    }
                }
                Some(namespace) = counts.next() => {
                    if counting.remove(&namespace) == Some(true) {
                        self.backlog.lock().queue(&namespace);
                    }
                }
                Some(()) = statuses.next() => self.backlog.lock().queue_relisted(),
            }
        }
    }

    async fn take_in(self: Arc<Self>, namespace: String) -> String {
        // Why it cannot be read is told to whoever counts.
        let _ = self.count_in_turn(&namespace).await;
        namespace
    }

    /// Goes on with a namespace's update, or begins one. Returns a count if that finishes an update
    /// which is no older than `asked`.
    fn advance(&self, step: Step<'_>, asked: Instant) -> Option<Count> {
        let slot = self.backlog.lock().track(step.namespace);
        let mut unfinished = slot.update.lock();
        let (mut update, is_new_enough) = match unfinished.take() {
            Some(update) => {
                let is_new_enough = update.began > asked;
                (*update, is_new_enough)
            }
            None => (self.begin(step.namespace, &slot)?, true),
        };
        let had_gaps = slot.held.lock().tally.has_gaps();
        let is_finished = self.apply_changes(step, &slot, &mut update)
            && self.make_equal(step, &slot, &mut update)
            && self.renew_expired(step, &slot, &mut update);
        if is_finished {
            self.finish(step, &slot, &update);
        }

        let tally = slot.held.lock().tally.clone();
        let has_changed = !update.work.changes.is_empty() || update.has_differed;
        if let Some(offload) = &self.offload
            && has_changed
            && (had_gaps || tally.has_gaps())
        {
            offload.unreadable_changed.send_replace(());
        }
        if !is_finished {
            *unfinished = Some(update.into());
            return None;
        }
        is_new_enough.then(|| update.work.readable.map(|()| tally))
    }

    /// `None` if the namespace has been dropped at this very moment.
    fn begin(&self, namespace: &str, slot: &Arc<Slot>) -> Option<Update> {
        let began = Instant::now();
        let work = self.backlog.lock().take(namespace, slot)?;
        if work.readable.is_err() {
            slot.held.lock().extent = Extent::Partial;
        }
        Some(Update {
            work,
            began,
            changes_done: 0,
            objects_done: 0,
            expired: None,
            has_differed: false,
        })
    }

    /// Returns whether none is left.
    fn apply_changes(&self, step: Step<'_>, slot: &Slot, update: &mut Update) -> bool {
        let mut changes = Vec::new();
        for change in &update.work.changes[update.changes_done..] {
            changes.extend(self.apply(slot, change, step.now));
            update.changes_done += 1;
            if step.is_over() {
                break;
            }
        }
        if !changes.is_empty() {
            self.observer
                .usage_changed(step.namespace, &*self.evaluator, &changes);
        }
        update.changes_done == update.work.changes.len()
    }

    /// `None` if the object uses what it did before.
    fn apply<'a>(
        &self,
        slot: &Slot,
        change: &'a Change,
        now: Timestamp,
    ) -> Option<UsageChange<'a>> {
        let object = change.entry();
        if change.is_removal() {
            slot.held.lock().tally.remove(object.name());
            return Some(UsageChange::Removed);
        }
        let charge = self.charge(object.clone(), now);
        let usage = charge.usage.clone().ok();
        let previous = slot.held.lock().tally.put(charge);
        if let Change::Added(_) = change {
            return Some(UsageChange::Added { object, usage });
        }
        let old = previous.and_then(|previous| previous.usage.ok());
        if old.is_some() && old == usage {
            return None;
        }
        Some(UsageChange::Updated { old, new: usage })
    }

    /// Has the tally hold exactly the work's objects, if it has any. Returns whether that is done.
    fn make_equal(&self, step: Step<'_>, slot: &Slot, update: &mut Update) -> bool {
        let Some(objects) = &update.work.objects else {
            return true;
        };
        for object in &objects[update.objects_done..] {
            update.objects_done += 1;
            let held = slot.held.lock().tally.get(object.name()).cloned();
            if !held.is_some_and(|held| held.object.is_same_record(object)) {
                let charge = self.charge(object.clone(), step.now);
                slot.held.lock().tally.put(charge);
                update.has_differed = true;
                if step.is_over() {
                    return false;
                }
            }
        }

        let is_gone = |held: &&Entry| {
            let place = objects.binary_search_by_key(&held.name(), Entry::name);
            place.is_err()
        };
        let tally = slot.held.lock().tally.clone();
        let held = tally.charges().map(|charge| &charge.object);
        let gone: Vec<Entry> = held.filter(is_gone).cloned().collect();
        drop(tally);
        for object in &gone {
            slot.held.lock().tally.remove(object.name());
            update.has_differed = true;
        }
        true
    }

    /// Evaluates again what was late, or has changed by itself. Returns whether that is done.
    fn renew_expired(&self, step: Step<'_>, slot: &Slot, update: &mut Update) -> bool {
        let expired = update
            .expired
            .get_or_insert_with(|| slot.held.lock().tally.expired(step.now));
        while let Some(object) = expired.pop() {
            let charge = self.charge(object, step.now);
            let previous = slot.held.lock().tally.put(charge);
            // The observer is not told of a usage that changes by itself, as each census says when.
            update.has_differed |= previous.is_some_and(|previous| previous.usage.is_err());
            if step.is_over() {
                return false;
            }
        }
        true
    }

    fn finish(&self, step: Step<'_>, slot: &Slot, update: &Update) {
        let mut was_missed = false;
        if update.work.readable.is_ok() {
            let mut held = slot.held.lock();
            // A watch that is broken for a moment goes on from the same list.
            if !held.extent.covers(update.work.listed) {
                held.extent = Extent::Whole(update.work.listed);
            }
            was_missed = std::mem::take(&mut held.was_missed);
        }
        if update.has_differed || was_missed {
            self.observer.usage_changed(
                step.namespace,
                &*self.evaluator,
                &[UsageChange::Recounted],
            );
        }
        if let Some(offload) = &self.offload
            && was_missed
        {
            offload.unreadable_changed.send_replace(());
        }
    }

    fn charge(&self, object: Entry, now: Timestamp) -> Charge {
        let mut charge = Charge::new(&*self.evaluator, object, now);
        if let Ok(usage) = &mut charge.usage {
            self.interner.lock().intern(usage);
        }
        charge
    }
}
