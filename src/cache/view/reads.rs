//! A view's reads. Each is answered in full or fails: from the store under one lock, or by the server.

use std::sync::Arc;

use super::{View, live::Verb, own_writes::shows_own_writes};
use crate::{
    cache::{
        Entry, Error, Index, Object, Objects, Query, State,
        store::{StoreState, Subscriber},
    },
    connection::Served,
};

impl<K> View<K> {
    /// One object from the cache, still packed.
    ///
    /// # Errors
    /// When its namespace is not followed, not synced or not cached.
    pub fn entry(&self, namespace: &str, name: &str) -> Result<Option<Entry<K>>, Error> {
        let entry = self.handle.inspect(|state, subscriber| {
            let namespace = state.locate(namespace);
            self.require_readable(state, subscriber, Some(namespace))?;
            let record = state.table.get(namespace, name);
            Ok(record.map(|record| self.entry_of(record.clone())))
        })?;
        self.require_versions(entry.as_slice())?;
        Ok(entry)
    }

    /// Objects from the cache, still packed, in order of namespace and name. An index that is not
    /// built yet is built as by [`build_index`](Self::build_index).
    ///
    /// # Errors
    /// When a namespace that the query touches is not followed, not synced or not cached, or an
    /// index needs more than the metadata that the view holds.
    pub fn entries(&self, query: &Query) -> Result<Vec<Entry<K>>, Error> {
        for (index, _) in &query.lookups {
            self.build_index(index)?;
        }
        let entries = self.handle.inspect(|state, subscriber| {
            let namespace = query
                .namespace
                .as_deref()
                .map(|namespace| state.locate(namespace));
            self.require_readable(state, subscriber, namespace)?;
            let mut entries = Vec::new();
            let coverage = &subscriber.coverage;
            state.table.select(query, namespace, coverage, |record| {
                entries.push(self.entry_of(record.clone()))
            });
            Ok(entries)
        })?;
        self.require_versions(&entries)?;
        Ok(entries)
    }

    /// Like [`entries`](Self::entries), but asks the server if the view is uncached or live, and
    /// builds an index on a blocking thread, so that it holds up no other task. Within a reconcile
    /// it shows what that has written.
    ///
    /// # Errors
    /// As for `entries`, or when the server does not answer.
    pub async fn read(&self, query: &Query) -> Result<Vec<Entry<K>>, Error> {
        if !self.asks_server() {
            for (index, _) in &query.lookups {
                self.require_body(index.0.needs_body)?;
                self.handle.store.build_index_aside(index).await;
            }
            let is_current =
                shows_own_writes(&self.handle.store, query.namespace.as_deref(), None).await;
            let entries = self.entries(query)?;
            if is_current {
                return Ok(entries);
            }
        }
        // Boxed, so that the future of every cached read is not as large as that of a request.
        let entries = Box::pin(self.list_live(query)).await?;
        self.require_versions(&entries)?;
        Ok(entries)
    }

    /// Like [`entry`](Self::entry), but asks the server if the view is uncached or live. Within a
    /// reconcile it shows what that has written.
    ///
    /// # Errors
    /// As for `entry`, or when the server does not answer.
    pub async fn read_one(&self, namespace: &str, name: &str) -> Result<Option<Entry<K>>, Error> {
        let mut verb = Verb::Get;
        if !self.asks_server() {
            let is_current =
                shows_own_writes(&self.handle.store, Some(namespace), Some(name)).await;
            let entry = self.entry(namespace, name)?;
            if is_current {
                return Ok(entry);
            }
            verb = Verb::List;
        }
        let entry = Box::pin(self.get_live(namespace, name, verb)).await?;
        self.require_versions(entry.as_slice())?;
        Ok(entry)
    }

    /// Builds an index now, rather than in the first query that uses it.
    ///
    /// This blocks the caller, but no reader or watch of the cache. A multi-thread runtime moves its
    /// other tasks to another thread meanwhile. On a current-thread runtime or in a `LocalSet` they
    /// wait, so there let [`read`](Self::read) build it, or call this in `spawn_blocking`.
    ///
    /// # Errors
    /// When the index needs more than the metadata that the view holds.
    pub fn build_index(&self, index: &Index) -> Result<(), Error> {
        self.require_body(index.0.needs_body)?;
        self.handle.store.build_index(index);
        Ok(())
    }

    /// The same view, whose reads fail while its objects are in another version.
    pub(in crate::cache) fn only_in_version(mut self, version: &str) -> Self {
        self.only_version = Some(version.into());
        self
    }

    /// Fails if the resource is known to be followed in a version that this view does not read.
    pub(in crate::cache) fn require_served_version(&self) -> Result<(), Error> {
        self.served()
            .map_or(Ok(()), |served| self.require_version(&served))
    }

    /// Entries are in an earlier version than the store until its next list, and a live read looks
    /// the version up for itself. So both are checked.
    fn require_versions(&self, entries: &[Entry<K>]) -> Result<(), Error> {
        if self.only_version.is_none() {
            return Ok(());
        }
        self.require_served_version()?;
        for entry in entries {
            self.require_version(entry.served())?;
        }
        Ok(())
    }

    fn require_version(&self, served: &Served) -> Result<(), Error> {
        match self.only_version.as_deref() {
            Some(wanted) if wanted != served.version => Err(Error::OtherVersion {
                resource: self.resource().clone(),
                followed: served.version.clone(),
                wanted: wanted.into(),
            }),
            _ => Ok(()),
        }
    }

    fn asks_server(&self) -> bool {
        self.reads_live || !self.is_cached()
    }

    /// Fails unless the store can answer for one namespace, or without one for all.
    fn require_readable(
        &self,
        state: &StoreState,
        subscriber: &Subscriber,
        namespace: Option<&str>,
    ) -> Result<(), Error> {
        if subscriber.is_sharded_off(namespace) {
            return Err(match &state.served {
                Ok(_) => Error::OtherShard {
                    resource: self.resource().clone(),
                    namespace: namespace.unwrap_or_default().into(),
                },
                // A resource that turns out to be cluster-scoped is not divided.
                Err(status) => Error::unready(self.resource(), status),
            });
        }
        let status = match namespace {
            Some(namespace) => &state
                .status_in(subscriber, namespace)
                .ok_or_else(|| self.not_followed(namespace))?,
            None => &subscriber.assessment.status,
        };
        // Stale outranks syncing in the overall status, and must not hide a namespace that never synced.
        let is_whole = || namespace.is_some() || state.is_whole(subscriber);
        match status.state {
            State::Synced => Ok(()),
            State::Stale if self.accepts_stale && is_whole() => Ok(()),
            _ => Err(Error::unready(self.resource(), status)),
        }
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
        let entry = self.read_one(namespace, name).await?;
        entry.map(|entry| entry.object()).transpose()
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
