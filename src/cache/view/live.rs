//! A view's reads that go to the server.

use std::{sync::Arc, time::Duration};

use super::{
    Entry, Error, FieldSelector, LabelSelector, Query, Status, View,
    pack::Packer,
    record::{Format, Record},
    scan::Scanned,
    view::locate,
    wire::Source,
};
use crate::connection::RequestError;

impl<K> View<K> {
    pub(super) async fn get_live(
        &self,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Entry<K>>, Error> {
        let format = self.format().await?;
        let [namespace] = &self.places(Some(namespace))?[..] else {
            return Ok(None);
        };
        let mut source = self.handle.store.source(format, namespace);
        if !crate::connection::is_object_name(name) {
            return Ok(None);
        }
        let mut found = Vec::new();
        let fetched = if source.labels.is_empty() && source.fields.is_empty() {
            source
                .get(name, collector(&source, &mut found, false))
                .await
        } else {
            source.fields = source.fields.and("metadata.name", name);
            source
                .list(&mut collector(&source, &mut found, false))
                .await
                .map(drop)
        };
        match fetched {
            Ok(()) | Err(RequestError { code: 404, .. }) => {
                Ok(found.pop().map(|record| self.wrap(record)))
            }
            Err(error) => Err(self.failed(error)),
        }
    }

    pub(super) async fn list_live(&self, query: &Query) -> Result<Vec<Entry<K>>, Error> {
        self.require_body(query.lookups.iter().any(|(index, _)| index.0.needs_body))?;
        let (format, mut records) = (self.format().await?, Vec::new());
        for namespace in self.places(query.namespace.as_deref())? {
            let mut source = self.handle.store.source(format.clone(), &namespace);
            if source.labels.is_empty() {
                source.labels = query.labels.clone();
            }
            source
                .list(&mut collector(&source, &mut records, true))
                .await
                .map_err(|error| self.failed(error))?;
        }
        let coverage = self.inspect(|_, reader| reader.coverage.clone());
        records.retain(|record| {
            coverage.contains(&record.namespace)
                && query.labels.matches(|key| record.label(key))
                && query
                    .lookups
                    .iter()
                    .all(|(index, key)| index.0.keys(record).contains(key))
        });
        Ok(records
            .into_iter()
            .map(|record| self.wrap(record))
            .collect())
    }

    /// Whether the server says that an object no longer exists. It asks with a list, which is a
    /// right that every view has.
    pub(super) async fn is_gone(&self, entry: &Entry<K>) -> bool {
        let format = Format {
            served: entry.served().clone(),
            detail: Default::default(),
        };
        let mut source = self.handle.store.source(format, entry.namespace());
        (source.labels, source.fields) =
            (LabelSelector::default(), FieldSelector::name(entry.name()));
        let mut pause = Duration::from_millis(200);
        loop {
            let mut exists = false;
            match source
                .list(&mut |object: &Scanned<'_>| exists |= object.text("uid") == entry.uid())
                .await
            {
                Ok(_) | Err(RequestError { code: 404, .. }) => return !exists,
                Err(RequestError {
                    code: 400 | 403, ..
                }) => return false,
                Err(_) => tokio::time::sleep(pause).await,
            }
            pause = (2 * pause).min(Duration::from_secs(15));
        }
    }

    /// The format to ask for.
    async fn format(&self) -> Result<Format, Error> {
        let (store, resource) = (&self.handle.store, self.resource());
        if let Some(cause) = store.context.abandoned.get() {
            return Err(Error::Request {
                resource: resource.clone(),
                cause: cause.clone(),
            });
        }
        let demand = self.inspect(|_, reader| reader.demand.clone());
        let discovery = store.context.connection.discovery();
        let served = match &demand.version {
            Some(version) => discovery.version(resource, version).await,
            None => discovery.resource(resource).await,
        };
        let served = served.map_err(|error| Error::unready(resource, &Status::from(error)))?;
        // What the view covers depends on whether the store knows the resource to be namespaced.
        if store.shelf.read().served.is_err() {
            store.reconfigure(|shelf| shelf.served = Ok(served.clone()));
        }
        Ok(Format {
            served,
            detail: demand.detail,
        })
    }

    /// The namespaces to send a request to; `""` is the whole cluster.
    fn places(&self, namespace: Option<&str>) -> Result<Vec<String>, Error> {
        self.inspect(|shelf, reader| {
            let (coverage, namespace) = (
                &reader.coverage,
                namespace.map(|namespace| locate(shelf, namespace)),
            );
            let is_namespaced = shelf.served.as_ref().is_ok_and(|served| served.namespaced);
            match (namespace, &reader.unresolved) {
                (Some(""), _) if is_namespaced => Ok(Vec::new()),
                (Some(namespace), _) if coverage.contains(namespace) => Ok(vec![namespace.into()]),
                (_, Some(status)) if is_namespaced => Err(Error::unready(self.resource(), status)),
                (Some(namespace), _) => Err(self.not_followed(namespace)),
                (None, _) if coverage.is_open() => Ok(vec![String::new()]),
                (None, _) => Ok(coverage.names().cloned().collect()),
            }
        })
    }

    fn failed(&self, error: RequestError) -> Error {
        let (resource, cause) = (self.resource().clone(), error.message);
        match error.code {
            403 => Error::Forbidden { resource, cause },
            404 => Error::NotServed { resource, cause },
            _ => Error::Request { resource, cause },
        }
    }
}

/// Gathers records. Those of a list are packed, as it may be long.
fn collector<'a>(
    source: &Source,
    records: &'a mut Vec<Arc<Record>>,
    packed: bool,
) -> impl FnMut(&Scanned<'_>) + use<'a> {
    let mut packer = Packer::default();
    let shape = packer.shape(&source.format);
    move |object| {
        records.push(Arc::new(if packed {
            packer.pack(object, &shape)
        } else {
            packer.plain(object, &shape)
        }))
    }
}
