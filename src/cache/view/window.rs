//! A view itself: what it is of, how it is doing, and what it holds whatever its status.

use std::{
    fmt,
    marker::PhantomData,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::{StreamExt, stream::BoxStream};
use kube::core::DynamicObject;
use tokio::time::Instant;

use super::{
    cache::{Cache, until_none_behind},
    handle::Handle,
};
use crate::{
    cache::{
        Entry, Error, FieldSelector, LabelSelector, Mode, Namespaces, Query, Status,
        record::Record,
        store::{Followed, Partition, StoreState, Subscriber},
    },
    connection::{ResourceName, Served},
};

/// The objects of one resource within one [`Scope`](crate::cache::Scope), read as `K`.
///
/// Clones share one claim on the watch, which ends with the last claim. Every read fails, rather
/// than give a part of the answer, when the namespaces that it touches are not followed or not
/// synced. The namespace of a cluster-scoped object is `""`.
///
/// ```no_run
/// use watchkeeper::{cache::{Cache, Scope}, k8s_openapi::api::core::v1::Service};
///
/// # async fn demo(cache: Cache) -> Result<(), watchkeeper::cache::Error> {
/// let services = cache.follow::<Service>(Scope::namespace("shop"));
/// services.synced(std::time::Duration::from_secs(30)).await?;
/// if let Some(service) = services.get("shop", "web").await? {
///     println!("{:?}", service.spec);
/// }
/// # Ok(()) }
/// ```
pub struct View<K = DynamicObject> {
    pub(super) handle: Arc<Handle>,
    pub(super) accepts_stale: bool,
    pub(super) reads_live: bool,
    /// The only version that it reads, where its subscriber takes whichever is served.
    pub(super) only_version: Option<Arc<str>>,
    _type: PhantomData<fn() -> K>,
}

impl<K> View<K> {
    pub(super) fn new(handle: Arc<Handle>) -> Self {
        Self {
            handle,
            accepts_stale: false,
            reads_live: false,
            only_version: None,
            _type: PhantomData,
        }
    }

    /// The same view, read as another type.
    pub fn cast<T>(&self) -> View<T> {
        View {
            handle: self.handle.clone(),
            accepts_stale: self.accepts_stale,
            reads_live: self.reads_live,
            only_version: self.only_version.clone(),
            _type: PhantomData,
        }
    }

    /// The same view, answering from what it last knew when it is stale.
    #[must_use]
    pub fn accept_stale(&self) -> Self {
        Self {
            accepts_stale: true,
            ..self.cast()
        }
    }

    /// The same view, whose `get`, `list` and `read` ask the server for a consistent answer.
    #[must_use]
    pub fn live(&self) -> Self {
        Self {
            reads_live: true,
            ..self.cast()
        }
    }

    /// The cache that it belongs to.
    pub fn cache(&self) -> &Cache {
        &self.handle.cache
    }

    /// Its resource.
    pub fn resource(&self) -> &ResourceName {
        &self.handle.store.key.resource
    }

    /// The selectors that the server applies for it.
    pub fn selectors(&self) -> (&LabelSelector, &FieldSelector) {
        let key = &self.handle.store.key;
        (&key.labels, &key.fields)
    }

    /// Whether a label or field selector leaves objects out.
    pub fn is_narrowed(&self) -> bool {
        self.handle.store.key.is_narrowed()
    }

    /// How the server describes the resource, once discovery has found it.
    pub fn served(&self) -> Option<Arc<Served>> {
        self.handle
            .inspect(|state, _| state.served.as_ref().ok().cloned())
    }

    /// How much of each object it holds.
    pub fn mode(&self) -> Mode {
        if !self.is_cached() {
            Mode::None
        } else if self.handle.access.body {
            Mode::Full
        } else {
            Mode::Metadata
        }
    }

    /// Its status: the worst among its namespaces.
    pub fn status(&self) -> Status {
        self.handle
            .inspect(|_, subscriber| subscriber.assessment.status.clone())
    }

    /// Its status in one namespace, or `None` if it does not follow that one.
    pub fn status_in(&self, namespace: &str) -> Option<Status> {
        self.handle
            .inspect(|state, subscriber| state.status_in(subscriber, state.locate(namespace)))
    }

    /// Yields after its status in any namespace, or its scope, has changed. Changes in a burst are
    /// merged. The stream does not keep the view's watch open, and ends when that does.
    pub fn status_changes(&self) -> BoxStream<'static, ()> {
        self.handle
            .inspect(|_, subscriber| crate::ticks(&subscriber.status_changed).boxed())
    }

    /// Whether there has been a moment, since it was first given namespaces, when each of them had
    /// synced or failed. Until then, what it holds is an arbitrary part.
    pub fn has_settled(&self) -> bool {
        self.handle
            .inspect(|_, subscriber| subscriber.assessment.settled)
    }

    /// Whether it follows every namespace, or a cluster-scoped resource.
    pub fn follows_everywhere(&self) -> bool {
        self.handle
            .inspect(|_, subscriber| subscriber.coverage.is_all())
    }

    /// The namespaces in which it holds objects, whatever their status.
    pub fn namespaces(&self) -> Vec<String> {
        self.handle.inspect(|state, subscriber| {
            let occupied =
                partitions(state, subscriber).filter(|(_, partition)| partition.objects() > 0);
            occupied
                .map(|(namespace, _)| namespace.to_owned())
                .collect()
        })
    }

    /// How many objects it holds, whatever its status.
    pub fn count(&self) -> usize {
        self.handle.inspect(|state, subscriber| {
            partitions(state, subscriber)
                .map(|(_, partition)| partition.objects())
                .sum()
        })
    }

    /// When the cache last applied a change, in one namespace or in any.
    pub fn last_change(&self, namespace: Option<&str>) -> Option<SystemTime> {
        self.handle.inspect(|state, subscriber| {
            let asked = partitions(state, subscriber)
                .filter(|(name, _)| namespace.is_none_or(|only| only == *name));
            asked.map(|(_, partition)| partition.changed).max()
        })
    }

    /// When the last list of a namespace ended, if it is synced and not checking for a restore of
    /// etcd. No change since was skipped.
    pub fn unbroken_since(&self, namespace: &str) -> Option<Instant> {
        self.handle
            .inspect(|state, _| state.confirmed(namespace)?.listed_at)
    }

    /// Waits until it can be read.
    ///
    /// # Errors
    /// When `timeout` passes first. The error says what state the view is in, and why.
    pub async fn synced(&self, timeout: Duration) -> Result<(), Error> {
        let behind = || match self.status() {
            status if status.state.is_ready() => Vec::new(),
            status => vec![(self.resource().clone(), status)],
        };
        until_none_behind(timeout, self.status_changes(), behind).await
    }

    /// Waits, without a deadline, until a namespace shows every change up to a resourceVersion that
    /// one of its objects has had. After a broken connection it also waits until the server has
    /// confirmed the cache's history, as a restore of etcd gives the same versions out again.
    pub async fn reached(&self, namespace: &str, resource_version: u64) {
        let reached = |state: &StoreState| {
            let confirmed = state.confirmed(namespace);
            confirmed.is_some_and(|confirmed| confirmed.progress >= resource_version)
        };
        self.handle.store.until(reached).await;
    }

    /// While a namespace is synced with no doubt about a restore of etcd, a number that stays the
    /// same until its watch breaks or is replaced, and never comes back.
    pub(crate) fn confirmation(&self, namespace: &str) -> Option<u64> {
        self.handle
            .inspect(|state, _| Some(state.confirmed(namespace)?.serial))
    }

    /// Whether a namespace is synced, with no doubt about a restore of etcd.
    #[cfg(feature = "operator")]
    pub(crate) fn is_confirmed(&self, namespace: &str) -> bool {
        self.confirmation(namespace).is_some()
    }

    /// Whatever it holds, in any status.
    pub(crate) fn held(&self) -> Vec<Entry<K>> {
        self.held_without_repeats(|_, _| false)
    }

    /// The same, with only the first of each run of neighbours that `are_alike`.
    pub(crate) fn held_without_repeats(
        &self,
        are_alike: impl Fn(&Entry<K>, &Entry<K>) -> bool,
    ) -> Vec<Entry<K>> {
        self.handle.inspect(|state, subscriber| {
            let mut entries = Vec::new();
            for (_, partition) in partitions(state, subscriber) {
                for record in partition.records() {
                    let entry = self.entry_of(record.clone());
                    if !entries.last().is_some_and(|last| are_alike(last, &entry)) {
                        entries.push(entry);
                    }
                }
            }
            entries
        })
    }

    /// One object that it holds, in any status.
    pub(crate) fn peek(&self, namespace: &str, name: &str) -> Option<Entry<K>> {
        self.handle.inspect(|state, subscriber| {
            let record = state.table.get(state.locate(namespace), name);
            record
                .filter(|record| subscriber.sees(record))
                .map(|record| self.entry_of(record.clone()))
        })
    }

    /// Yields after an object has entered or left it, and not after an update. Changes in a burst
    /// are merged, and no object is held for the listener.
    #[cfg(feature = "operator")]
    pub(crate) fn member_changes(&self) -> BoxStream<'static, ()> {
        self.handle.inspect(|_, subscriber| {
            crate::ticks(subscriber.members_changed.get_or_init(Default::default)).boxed()
        })
    }

    /// What a query selects among all that it holds, in any status. Its indexes have to be built.
    pub(crate) fn held_matching(&self, query: &Query) -> Vec<Entry<K>> {
        self.handle.inspect(|state, subscriber| {
            let mut entries = Vec::new();
            let namespace = query.namespace.as_deref().map(|name| state.locate(name));
            let take = |record: &Arc<Record>| {
                if subscriber.sees(record) {
                    entries.push(self.entry_of(record.clone()));
                }
            };
            state
                .table
                .select(query, namespace, &subscriber.coverage, take);
            entries
        })
    }

    /// Has its objects come with `managedFields` from now on. That takes a list, unless they do.
    pub(crate) fn fetch_managed_fields(&self) {
        self.handle
            .change_subscriber(|subscriber| subscriber.wants_managed_fields = true);
    }

    /// Whether it is synced but for joining namespaces whose lists keep failing.
    pub(crate) fn lacks_only_failing_lists(&self) -> bool {
        self.handle.inspect(StoreState::lacks_only_failing_lists)
    }

    /// Whether its reads give more than metadata.
    pub(crate) fn holds_bodies(&self) -> bool {
        self.handle.access.body
    }

    /// The same view, whose reads fail while it is stale.
    pub(crate) fn refuse_stale(&self) -> Self {
        Self {
            accepts_stale: false,
            ..self.cast()
        }
    }

    pub(crate) fn followed(&self) -> Followed {
        self.handle
            .inspect(|_, subscriber| self.handle.store.followed_by(subscriber))
    }

    pub(crate) fn asked_namespaces(&self) -> Namespaces {
        self.handle.asked.lock().namespaces()
    }

    pub(super) fn is_cached(&self) -> bool {
        self.handle.inspect(|_, subscriber| subscriber.cached)
    }

    pub(super) fn entry_of(&self, record: Arc<Record>) -> Entry<K> {
        Entry::new(record, self.handle.access)
    }

    /// Fails if whole objects are `needed` and it holds only metadata.
    pub(super) fn require_body(&self, needed: bool) -> Result<(), Error> {
        if needed && !self.handle.access.body {
            return Err(Error::MetadataOnly {
                resource: self.resource().clone(),
            });
        }
        Ok(())
    }

    pub(super) fn not_followed(&self, namespace: &str) -> Error {
        Error::NotFollowed {
            resource: self.resource().clone(),
            namespace: namespace.into(),
        }
    }
}

/// The namespaces of a table that a subscriber covers.
fn partitions<'a>(
    state: &'a StoreState,
    subscriber: &'a Subscriber,
) -> impl Iterator<Item = (&'a str, &'a Partition)> {
    let covered = subscriber
        .cached
        .then(|| state.table.covered(&subscriber.coverage));
    covered.into_iter().flatten()
}

impl<K> Clone for View<K> {
    fn clone(&self) -> Self {
        self.cast()
    }
}

impl<K> fmt::Debug for View<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "View({}: {})", self.resource(), self.status())
    }
}
