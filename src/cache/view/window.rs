//! A reader's window on one resource.

use std::{
    fmt,
    marker::PhantomData,
    sync::Arc,
    time::{Duration, SystemTime},
};

use kube::core::DynamicObject;
use parking_lot::RwLockUpgradableReadGuard;
use tokio::time::Instant;

use super::{
    Cache, Changes, Entry, Error, FieldSelector, Index, LabelSelector, Mode, Namespaces, Object,
    Objects, Query, State, Status,
    handle::Handle,
    mailbox::{Letter, Mailbox},
    reader::Reader,
    record::Record,
    shelf::Shelf,
    table::Partition,
};
use crate::connection::{ResourceName, Served};

/// The objects of one resource within one [`Scope`](super::Scope), read as `K`.
///
/// Clones share one claim on the watch, which ends with the last claim. Every read fails, rather
/// than give a part of the answer, when the namespaces that it touches are not followed or not
/// synced. The namespace of a cluster-scoped object is `""`.
pub struct View<K = DynamicObject> {
    pub(super) handle: Arc<Handle>,
    accept_stale: bool,
    live: bool,
    _type: PhantomData<fn() -> K>,
}

impl<K> View<K> {
    pub(super) fn new(handle: Arc<Handle>) -> Self {
        Self {
            handle,
            accept_stale: false,
            live: false,
            _type: PhantomData,
        }
    }

    /// The same view, read as another type.
    pub fn cast<T>(&self) -> View<T> {
        View {
            handle: self.handle.clone(),
            accept_stale: self.accept_stale,
            live: self.live,
            _type: PhantomData,
        }
    }

    /// The same view, answering from what it last knew when it is stale.
    #[must_use]
    pub fn accept_stale(&self) -> Self {
        Self {
            accept_stale: true,
            ..self.cast()
        }
    }

    /// The same view, whose `get`, `list` and `read` ask the server for a consistent answer.
    #[must_use]
    pub fn live(&self) -> Self {
        Self {
            live: true,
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
        (&self.handle.store.key.labels, &self.handle.store.key.fields)
    }

    /// Whether a label or field selector leaves objects out.
    pub fn is_narrowed(&self) -> bool {
        let (labels, fields) = self.selectors();
        !labels.is_empty() || !fields.is_empty()
    }

    /// How the server describes the resource, once discovery has found it.
    pub fn served(&self) -> Option<Arc<Served>> {
        self.inspect(|shelf, _| shelf.served.clone().ok())
    }

    /// How much of each object it holds.
    pub fn mode(&self) -> Mode {
        match self.inspect(|_, reader| reader.cached) {
            false => Mode::None,
            true if self.handle.access.body => Mode::Full,
            true => Mode::Metadata,
        }
    }

    /// Its status: the worst among its namespaces.
    pub fn status(&self) -> Status {
        self.inspect(|_, reader| reader.status.clone())
    }

    /// Yields after its status or its scope has changed, in any namespace. Changes in a burst are merged.
    pub fn status_changes(&self) -> futures::stream::BoxStream<'static, ()> {
        self.cache().status_changes()
    }

    /// Its status in one namespace, or `None` if it does not follow that one.
    pub fn status_in(&self, namespace: &str) -> Option<Status> {
        self.inspect(|shelf, reader| shelf.status_in(reader, locate(shelf, namespace)))
    }

    /// Whether there has been a moment, since it was first given namespaces, when each of them had
    /// synced or failed. Until then, what it holds is an arbitrary part.
    pub fn has_settled(&self) -> bool {
        self.inspect(|_, reader| reader.settled)
    }

    /// Whether it follows every namespace, or a cluster-scoped resource.
    pub fn follows_everywhere(&self) -> bool {
        self.inspect(|_, reader| reader.coverage.is_all())
    }

    /// Changes its namespaces, for all of its clones. Those that stay are not listed again.
    pub fn set_namespaces(&self, namespaces: Namespaces) {
        self.handle.set_namespaces(namespaces);
    }

    /// Whatever it holds, in any status.
    pub(crate) fn held(&self) -> Vec<Entry<K>> {
        self.inspect(|shelf, reader| {
            partitions(shelf, reader)
                .flat_map(|(_, partition)| partition.records())
                .map(|record| self.wrap(record.clone()))
                .collect()
        })
    }

    /// One object that it holds, in any status.
    pub(crate) fn peek(&self, namespace: &str, name: &str) -> Option<Entry<K>> {
        self.inspect(|shelf, reader| {
            shelf
                .table
                .get(locate(shelf, namespace), name)
                .filter(|record| reader.sees(record))
                .map(|record| self.wrap(record.clone()))
        })
    }

    pub(crate) fn asked_namespaces(&self) -> Namespaces {
        self.handle.namespaces.lock().0.clone()
    }

    /// The namespaces in which it holds objects, whatever their status.
    pub fn namespaces(&self) -> Vec<String> {
        self.inspect(|shelf, reader| {
            let occupied =
                partitions(shelf, reader).filter(|(_, partition)| partition.records().len() > 0);
            occupied
                .map(|(namespace, _)| namespace.to_owned())
                .collect()
        })
    }

    /// How many objects it holds, whatever its status.
    pub fn count(&self) -> usize {
        self.inspect(|shelf, reader| {
            partitions(shelf, reader)
                .map(|(_, partition)| partition.records().len())
                .sum()
        })
    }

    /// When the cache last applied a change, in one namespace or in any.
    pub fn last_change(&self, namespace: Option<&str>) -> Option<SystemTime> {
        self.inspect(|shelf, reader| {
            let asked = partitions(shelf, reader)
                .filter(|(name, _)| namespace.is_none_or(|only| only == *name));
            asked.map(|(_, partition)| partition.changed).max()
        })
    }

    /// When the last list of a namespace ended, if it is synced. No change since was skipped.
    pub fn unbroken_since(&self, namespace: &str) -> Option<Instant> {
        self.inspect(|shelf, _| {
            shelf
                .route(locate(shelf, namespace))
                .filter(|slot| slot.status.state == State::Synced)?
                .listed_at
        })
    }

    /// Waits until it can be read.
    ///
    /// # Errors
    /// When `timeout` passes first. The error says what state the view is in, and why.
    pub async fn synced(&self, timeout: Duration) -> Result<(), Error> {
        let behind = || {
            Some((self.resource().clone(), self.status()))
                .filter(|(_, status)| !status.state.is_ready())
        };
        self.cache()
            .wait(timeout, || behind().into_iter().collect())
            .await
    }

    /// Waits, without a deadline, until a namespace shows every change up to a resourceVersion that
    /// one of its objects has had.
    pub async fn reached(&self, namespace: &str, resource_version: u64) {
        let reached = |shelf: &Shelf| {
            shelf
                .route(locate(shelf, namespace))
                .is_some_and(|slot| slot.progress >= resource_version)
        };
        self.handle.store.until(reached).await;
    }

    /// One object from the cache, still packed.
    ///
    /// # Errors
    /// When its namespace is not followed, not synced or not cached.
    pub fn entry(&self, namespace: &str, name: &str) -> Result<Option<Entry<K>>, Error> {
        self.inspect(|shelf, reader| {
            let namespace = locate(shelf, namespace);
            self.readable(shelf, reader, Some(namespace))?;
            Ok(shelf
                .table
                .get(namespace, name)
                .map(|record| self.wrap(record.clone())))
        })
    }

    /// Objects from the cache, still packed, in order of namespace and name.
    ///
    /// # Errors
    /// When a namespace that the query touches is not followed, not synced or not cached, or an
    /// index needs more than the metadata that the view holds.
    pub fn entries(&self, query: &Query) -> Result<Vec<Entry<K>>, Error> {
        query
            .lookups
            .iter()
            .try_for_each(|(index, _)| self.build_index(index))?;
        self.inspect(|shelf, reader| {
            let namespace = query
                .namespace
                .as_deref()
                .map(|namespace| locate(shelf, namespace));
            self.readable(shelf, reader, namespace)?;
            let mut entries = Vec::new();
            let covers = |namespace: &str| reader.coverage.contains(namespace);
            shelf.table.select(query, namespace, covers, |record| {
                entries.push(self.wrap(record.clone()))
            });
            Ok(entries)
        })
    }

    /// Like [`entries`](Self::entries), but asks the server if the view is uncached or live.
    ///
    /// # Errors
    /// As for `entries`, or when the server does not answer.
    pub async fn read(&self, query: &Query) -> Result<Vec<Entry<K>>, Error> {
        if self.is_live() {
            Box::pin(self.list_live(query)).await
        } else {
            self.entries(query)
        }
    }

    /// Like [`entry`](Self::entry), but asks the server if the view is uncached or live.
    ///
    /// # Errors
    /// As for `entry`, or when the server does not answer.
    pub async fn read_one(&self, namespace: &str, name: &str) -> Result<Option<Entry<K>>, Error> {
        if self.is_live() {
            Box::pin(self.get_live(namespace, name)).await
        } else {
            self.entry(namespace, name)
        }
    }

    /// Builds an index now, rather than in the first query that uses it.
    ///
    /// # Errors
    /// When the index needs more than the metadata that the view holds.
    pub fn build_index(&self, index: &Index) -> Result<(), Error> {
        self.require_body(index.0.needs_body)?;
        let shelf = &self.handle.store.shelf;
        if !shelf.read().table.has_index(index) {
            let shelf = shelf.upgradable_read();
            if !shelf.table.has_index(index) {
                let filing = shelf.table.build_index(index);
                RwLockUpgradableReadGuard::upgrade(shelf)
                    .table
                    .add_index(filing);
            }
        }
        Ok(())
    }

    pub(super) fn wrap(&self, record: Arc<Record>) -> Entry<K> {
        Entry::new(record, self.handle.access)
    }

    pub(super) fn inspect<T>(&self, look: impl FnOnce(&Shelf, &Reader) -> T) -> T {
        let shelf = self.handle.store.shelf.read();
        // A reader is removed only when its handle drops.
        look(&shelf, &shelf.readers[&self.handle.id])
    }

    pub(super) fn require_body(&self, needed: bool) -> Result<(), Error> {
        if needed && !self.handle.access.body {
            Err(Error::MetadataOnly {
                resource: self.resource().clone(),
            })
        } else {
            Ok(())
        }
    }

    pub(super) fn not_followed(&self, namespace: &str) -> Error {
        Error::NotFollowed {
            resource: self.resource().clone(),
            namespace: namespace.into(),
        }
    }

    fn is_live(&self) -> bool {
        self.live || !self.inspect(|_, reader| reader.cached)
    }

    fn readable(
        &self,
        shelf: &Shelf,
        reader: &Reader,
        namespace: Option<&str>,
    ) -> Result<(), Error> {
        let status = match namespace {
            Some(namespace) => &shelf
                .status_in(reader, namespace)
                .ok_or_else(|| self.not_followed(namespace))?,
            None => &reader.status,
        };
        // Stale outranks syncing in the overall status, and must not hide a namespace that never synced.
        let is_whole = || namespace.is_some() || shelf.is_whole(reader);
        match status.state {
            State::Synced => Ok(()),
            State::Stale if self.accept_stale && is_whole() => Ok(()),
            _ => Err(Error::unready(self.resource(), status)),
        }
    }
}

impl<K: 'static> View<K> {
    /// Its changes from now on, after one [`Added`](super::Change::Added) for each object that it
    /// already holds. An uncached view has none.
    pub fn changes(&self) -> Changes<K> {
        let mailbox = Arc::new(Mailbox::default());
        let Shelf { table, readers, .. } = &mut *self.handle.store.shelf.write();
        if let Some(reader) = readers.get_mut(&self.handle.id) {
            let held = table
                .partitions()
                .flat_map(|(_, partition)| partition.records());
            for record in held.filter(|record| reader.sees(record)) {
                mailbox.post(
                    None,
                    Letter::Added {
                        new: record.clone(),
                        listed: true,
                    },
                );
            }
            reader
                .listeners
                .retain(|listener| listener.strong_count() > 0);
            reader.listeners.push(Arc::downgrade(&mailbox));
        }
        Changes::new(self.clone(), mailbox)
    }
}

impl<K: Object> View<K> {
    /// One object, or `None` if it does not exist.
    ///
    /// # Errors
    /// As for [`read_one`](Self::read_one), or when the view holds too little for `K` or the object
    /// does not fit it.
    pub async fn get(&self, namespace: &str, name: &str) -> Result<Option<Arc<K>>, Error> {
        self.require_body(!K::metadata_api())?;
        self.read_one(namespace, name)
            .await?
            .map(|entry| entry.object())
            .transpose()
    }

    /// The objects that a query selects. One that does not fit `K` is set aside in the result.
    ///
    /// # Errors
    /// As for [`read`](Self::read), or when the view holds too little for `K`.
    pub async fn list(&self, query: &Query) -> Result<Objects<K>, Error> {
        self.require_body(!K::metadata_api())?;
        Ok(Objects::decode(&self.read(query).await?))
    }
}

/// Where a table keeps the objects of a namespace: under `""` if the resource is cluster-scoped.
pub(super) fn locate<'a>(shelf: &Shelf, namespace: &'a str) -> &'a str {
    if shelf.served.as_ref().is_ok_and(|served| !served.namespaced) {
        ""
    } else {
        namespace
    }
}

fn partitions<'a>(
    shelf: &'a Shelf,
    reader: &'a Reader,
) -> impl Iterator<Item = (&'a str, &'a Partition)> {
    shelf
        .table
        .partitions()
        .filter(|(namespace, _)| reader.cached && reader.coverage.contains(namespace))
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
