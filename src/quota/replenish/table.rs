//! Takes the changes of quotas and of counted objects into the books, and asks for the recounts
//! that they make necessary.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::{Duration, SystemTime},
};

use futures::StreamExt;
use k8s_openapi::{api::core::v1::ResourceQuota, jiff::Timestamp};
use tokio::time::Instant;

use crate::quota::{
    Doubt, Limits, Usage,
    accountant::{Shared, concerns},
    census::usage_cache::UsageCache,
    replenish::state::QuotaState,
};
use crate::{
    cache::{Change, Changes},
    connection::Connection,
};

/// How far an API server's clock may be ahead of ours, beyond the lead that its replies show.
const CLOCK_SKEW: Duration = Duration::from_secs(1);

impl Shared {
    fn take_quota(&self, change: &Change<ResourceQuota>) {
        let (entry, now, mut all) = (change.entry(), Instant::now(), self.books.lock());
        let limits = entry
            .decode::<ResourceQuota>()
            .ok()
            .filter(|_| !change.is_removal())
            .map(|quota| Limits::from(&quota));
        let books = all.entry(entry.namespace().into()).or_default();
        let before = books.remove(entry.name());
        let keys = |limits: &Limits| limits.hard.keys().cloned().collect::<Vec<_>>();
        if before.as_ref().map(|book| keys(&book.limits)) != limits.as_ref().map(keys) {
            self.rearrange.notify_one();
        }
        let book = match (before, limits) {
            (_, None) => return drop(books.is_empty().then(|| all.remove(entry.namespace()))),
            (Some(mut book), Some(limits)) => {
                book.update(entry.clone(), limits, now);
                book
            }
            (None, Some(limits)) => QuotaState::new(entry.clone(), limits, now),
        };
        self.recount(&book);
        books.insert(entry.name().into(), book);
    }

    /// Recounts the quotas for which a change of an object makes a difference.
    fn take_object(&self, meter: &UsageCache, change: &Change) {
        let (namespace, evaluator, now) = (
            change.entry().namespace(),
            &*meter.evaluator,
            Timestamp::now(),
        );
        if !self
            .books
            .lock()
            .get(namespace)
            .is_some_and(|books| books.values().any(|book| concerns(book, evaluator)))
        {
            return;
        }
        let usages: Vec<_> = change
            .entries()
            .map(|entry| meter.charge(entry.clone(), now).usage.ok())
            .collect();
        change
            .entries()
            .take(usize::from(!matches!(change, Change::Added(_))))
            .for_each(|past| meter.forget(past));
        let mut books = self.books.lock();
        for book in books
            .get_mut(namespace)
            .into_iter()
            .flat_map(BTreeMap::values_mut)
            .filter(|book| concerns(book, evaluator))
        {
            match (change, &usages[..]) {
                (Change::Updated { .. }, [Some(old), Some(new)])
                    if is_same_for(&book.limits, old, new) =>
                {
                    continue;
                }
                // An object that has been edited since may not have been charged what it uses now.
                (Change::Added(entry), [Some(usage)])
                    if book.limits.covers(usage) && entry.generation() <= 1 =>
                {
                    if let Some(created) = self.earliest_creation(entry.created()) {
                        book.ledgers.iter_mut().for_each(|(key, ledger)| {
                            ledger.arrive(entry.uid(), created, usage.amount(key))
                        });
                    }
                }
                _ => {}
            }
            self.recount(book);
        }
    }

    /// The earliest time on our clock at which an object with this creationTimestamp was created.
    fn earliest_creation(&self, created: Timestamp) -> Option<Instant> {
        let (now, margin) = (
            Instant::now(),
            CLOCK_SKEW + self.cluster.connection().clock_lead(),
        );
        // One that lies in the future shows a clock further ahead than allowed for, and earns no credit.
        now.checked_sub(
            (SystemTime::now() + margin)
                .duration_since(created.into())
                .ok()?,
        )
    }
}

fn is_same_for(limits: &Limits, old: &Usage, new: &Usage) -> bool {
    match (limits.covers(old), limits.covers(new)) {
        (true, true) => {
            old.changes_at == new.changes_at
                && old.claim_link == new.claim_link
                && limits.hard.keys().all(|key| old.agrees_on(new, key))
        }
        (was, is) => was == is,
    }
}

pub(in crate::quota) async fn keep_books(
    shared: Weak<Shared>,
    mut changes: Changes<ResourceQuota>,
) {
    let mut merged = 0;
    while let Some((change, shared)) = changes.next().await.zip(shared.upgrade()) {
        // A merged change may hide a rise.
        if std::mem::replace(&mut merged, changes.merged()) != merged {
            shared
                .books
                .lock()
                .values_mut()
                .flat_map(BTreeMap::values_mut)
                .for_each(|book| book.gap = Some(Instant::now()));
        }
        shared.take_quota(&change);
    }
}

/// A device class decides what the claims of every namespace count towards.
pub(in crate::quota) async fn listen_to_device_classes(shared: Weak<Shared>, mut changes: Changes) {
    while changes.next().await.is_some() {
        let Some(shared) = shared.upgrade() else {
            return;
        };
        let builtin = shared.registry().builtin;
        shared.recount_where(|book| {
            book.limits
                .hard
                .keys()
                .any(|key| builtin.is_fed_by_claims(key))
        });
    }
}

/// The evaluators, and which keys may be corrected, go by the server's version.
pub(in crate::quota) async fn listen_to_versions(shared: Weak<Shared>, connection: Connection) {
    let mut changes = connection.probe_changes();
    let mut known = (None, Some(Doubt::NoAnswer));
    loop {
        let (minor, doubt) = (connection.minor_version(), Doubt::about(&connection));
        if (minor, doubt) != known {
            known = (minor, doubt);
            let Some(shared) = shared.upgrade() else {
                return;
            };
            if let Some(doubt) = doubt.filter(|doubt| *doubt != Doubt::NoAnswer) {
                tracing::warn!(
                    cluster = shared.cluster.name(),
                    "{doubt}; without an opt-in, only counts of objects are corrected"
                );
            }
            shared.arrange();
            shared.recount_where(|_| true);
        }
        if changes.next().await.is_none() {
            return;
        }
    }
}

pub(in crate::quota) async fn listen(shared: Weak<Shared>, meter: Arc<UsageCache>) {
    let mut changes = meter.view.changes();
    while let Some((change, shared)) = changes.next().await.zip(shared.upgrade()) {
        shared.take_object(&meter, &change);
    }
}
