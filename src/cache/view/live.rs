//! A view's reads that go to the server. They keep to its scope, and leave its store as it is.

use std::sync::Arc;

use super::View;
use crate::{
    cache::{
        Entry, Error, FieldSelector, LabelSelector, Query, Status,
        codec::{Packer, RawObject},
        record::{Format, Record},
        scope::Detail,
        watch::{Backoff, Failure, Listed, Source},
    },
    connection::{RequestError, is_object_name},
};

/// How to ask for one object.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verb {
    Get,
    /// A cached view is sure to have only this right.
    List,
}

impl<K> View<K> {
    pub(super) async fn get_live(
        &self,
        namespace: &str,
        name: &str,
        verb: Verb,
    ) -> Result<Option<Entry<K>>, Error> {
        let format = self.format().await?;
        let [namespace] = &self.places(Some(namespace))?[..] else {
            return Ok(None);
        };
        let mut source = self.handle.store.source(format, namespace);
        // RBAC may allow a view of one name to ask for no other.
        let only_name = source.fields.required("metadata.name");
        if !is_object_name(name) || only_name.is_some_and(|only| only != name) {
            return Ok(None);
        }
        let found = if verb == Verb::List || self.is_narrowed() {
            // A get would ignore the selectors.
            source.fields = source.fields.and("metadata.name", name);
            list(&source, Packer::plain)
                .await
                .map(|mut records| records.pop())
        } else {
            get(&source, name).await
        };
        match found {
            Ok(record) => Ok(record.map(|record| self.entry_of(record))),
            Err(error) if Failure::of(&error) == Failure::NotFound => Ok(None),
            Err(error) => Err(self.failed(&error)),
        }
    }

    pub(super) async fn list_live(&self, query: &Query) -> Result<Vec<Entry<K>>, Error> {
        self.require_body(query.lookups.iter().any(|(index, _)| index.0.needs_body))?;
        let format = self.format().await?;
        let mut records = Vec::new();
        for namespace in self.places(query.namespace.as_deref())? {
            let mut source = self.handle.store.source(format.clone(), &namespace);
            if source.labels.is_empty() {
                source.labels = query.labels.clone();
            }
            // A list may be long, so its records are packed.
            let listed = list(&source, Packer::pack).await;
            records.extend(listed.map_err(|error| self.failed(&error))?);
        }
        let coverage = self
            .handle
            .inspect(|_, subscriber| subscriber.whole_coverage().clone());
        records.retain(|record| {
            coverage.contains(record.namespace()) && query.labels.matches(|key| record.label(key))
        });
        if !query.lookups.is_empty() {
            records = self.keep_looked_up(records, query).await?;
        }
        Ok(records
            .into_iter()
            .map(|record| self.entry_of(record))
            .collect())
    }

    /// The records that are under all of a query's keys. Index functions may be slow, so this takes a blocking thread.
    async fn keep_looked_up(
        &self,
        mut records: Vec<Arc<Record>>,
        query: &Query,
    ) -> Result<Vec<Arc<Record>>, Error> {
        let lookups = query.lookups.clone();
        let filter = move || {
            for (index, key) in &lookups {
                records.retain(|record| index.0.keys(record).contains(key));
            }
            records
        };
        let kept = self.handle.store.context.runtime.spawn_blocking(filter);
        kept.await.map_err(|error| Error::Request {
            resource: self.resource().clone(),
            cause: error.to_string(),
        })
    }

    /// Whether the server says that an object no longer exists. It asks with a list, which is a
    /// right that every view has, and goes on asking until the server gives a verdict.
    pub(super) async fn is_gone(&self, entry: &Entry<K>) -> bool {
        let format = Format {
            served: entry.served().clone(),
            detail: Detail::default(),
        };
        let source = Source {
            labels: LabelSelector::default(),
            fields: FieldSelector::name(entry.name()),
            ..self.handle.store.source(format, entry.namespace())
        };
        let mut backoff = Backoff::default();
        loop {
            let listed = lists_uid(&source, entry.uid()).await;
            match listed.map_err(|error| Failure::of(&error)) {
                Ok(is_there) => return !is_there,
                Err(Failure::NotFound) => return true,
                Err(Failure::Forbidden | Failure::Invalid) => return false,
                Err(_) => tokio::time::sleep(backoff.fail()).await,
            }
        }
    }

    /// The format to ask for. After this, the view's coverage is fit for [`places`](Self::places).
    async fn format(&self) -> Result<Format, Error> {
        let store = &self.handle.store;
        let resource = self.resource();
        if let Some(cause) = store.context.abandoned.get() {
            return Err(Error::Request {
                resource: resource.clone(),
                cause: cause.clone(),
            });
        }
        let demand = self.handle.inspect(|_, subscriber| {
            let mut demand = subscriber.demand.clone();
            demand.detail.managed_fields |= subscriber.wants_managed_fields;
            demand
        });
        let discovery = store.context.connection.discovery();
        let served = match &demand.version {
            Some(version) => discovery.version(resource, version).await,
            None => discovery.resource(resource).await,
        };
        let served = served.map_err(|error| Error::unready(resource, &Status::from(error)))?;
        // Coverage depends on whether the store knows the resource to be namespaced.
        if self.served().is_none() {
            store.reconfigure(|state| state.served = Ok(served.clone()));
        }
        Ok(Format {
            served,
            detail: demand.detail,
        })
    }

    /// The namespaces to send a request to; `""` is the whole cluster.
    fn places(&self, namespace: Option<&str>) -> Result<Vec<String>, Error> {
        self.handle.inspect(|state, subscriber| {
            let coverage = subscriber.whole_coverage();
            let namespace = namespace.map(|namespace| state.locate(namespace));
            let is_namespaced = state.served.as_ref().is_ok_and(|served| served.namespaced);
            match (namespace, &subscriber.unresolved) {
                // No namespaced object is in no namespace.
                (Some(""), _) if is_namespaced => Ok(Vec::new()),
                (Some(namespace), _) if coverage.contains(namespace) => Ok(vec![namespace.into()]),
                (_, Some(status)) if is_namespaced => Err(Error::unready(self.resource(), status)),
                (Some(namespace), _) => Err(self.not_followed(namespace)),
                (None, _) if coverage.is_open() => Ok(vec![String::new()]),
                (None, _) => Ok(coverage.names().cloned().collect()),
            }
        })
    }

    fn failed(&self, error: &RequestError) -> Error {
        let resource = self.resource().clone();
        let cause = error.to_string();
        match Failure::of(error) {
            Failure::Forbidden => Error::Forbidden { resource, cause },
            Failure::NotFound => Error::NotServed { resource, cause },
            _ => Error::Request { resource, cause },
        }
    }
}

async fn get(source: &Source, name: &str) -> Result<Option<Arc<Record>>, RequestError> {
    let mut packer = Packer::default();
    let mut found = None;
    source
        .get(name, |object| {
            found = Some(packer.plain(object, &source.format).into())
        })
        .await?;
    Ok(found)
}

async fn list(
    source: &Source,
    record_of: fn(&mut Packer, &dyn RawObject, &Format) -> Record,
) -> Result<Vec<Arc<Record>>, RequestError> {
    let mut packer = Packer::default();
    let mut records = Vec::new();
    let collect = |listed: Listed<'_>| match listed {
        Listed::Accepted => records.clear(),
        Listed::Object(object) => {
            records.push(record_of(&mut packer, object, &source.format).into())
        }
    };
    source.list(collect).await?;
    Ok(records)
}

async fn lists_uid(source: &Source, uid: &str) -> Result<bool, RequestError> {
    let mut is_there = false;
    let compare = |listed: Listed<'_>| {
        if let Listed::Object(object) = listed {
            is_there |= object.identity().uid == uid;
        }
    };
    source.list(compare).await?;
    Ok(is_there)
}
