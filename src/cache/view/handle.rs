//! The counted claim on a store that all clones of a view share.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::Namespace;
use kube::core::PartialObjectMeta;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Cache, Namespaces, Query, Scope, State, Status, View, entry::Access, namespaces::Coverage,
    store::Store,
};

/// Namespaces often come in bursts, and each recount looks at all of them.
const RECOUNT_PAUSE: Duration = Duration::from_millis(50);

pub(super) struct Handle {
    pub cache: Cache,
    pub store: Arc<Store>,
    pub id: u64,
    pub access: Access,
    /// The namespaces asked for, and the task that matches them against those that exist.
    pub namespaces: Mutex<(Namespaces, Option<AbortOnDropHandle<()>>)>,
}

impl Handle {
    pub fn set_namespaces(self: &Arc<Self>, namespaces: Namespaces) {
        let mut current = self.namespaces.lock();
        if current.0 == namespaces {
            return;
        }
        let (fixed, needs_list) = (
            namespaces.resolve::<()>(&[]),
            namespaces.needs_namespace_list(),
        );
        self.store.reconfigure(|shelf| {
            let Some(reader) = shelf.readers.get_mut(&self.id) else {
                return;
            };
            reader.active = !namespaces.is_none();
            reader.unresolved = needs_list
                .then(|| Status::new(State::Syncing, "waiting for the list of namespaces"));
            if needs_list {
                // What was followed stays until the new set is known, so that the overlap is not listed again.
                reader.asked.named.extend(fixed.named);
                reader.asked.all_except.extend(fixed.all_except);
            } else {
                reader.asked = fixed;
            }
        });
        let task = needs_list.then(|| {
            let existing = self.cache.follow(Scope::all());
            let tracking = track(Arc::downgrade(self), existing, namespaces.clone());
            AbortOnDropHandle::new(self.store.context.runtime.spawn(tracking))
        });
        *current = (namespaces, task);
    }

    /// Applies what `namespaces` came to, unless they have been replaced meanwhile.
    fn resolve(
        &self,
        namespaces: &Namespaces,
        asked: Option<Coverage>,
        unresolved: Option<Status>,
    ) {
        let current = self.namespaces.lock();
        let is_news = self
            .store
            .shelf
            .read()
            .readers
            .get(&self.id)
            .is_some_and(|reader| {
                reader.unresolved != unresolved
                    || asked.as_ref().is_some_and(|asked| *asked != reader.asked)
            });
        if current.0 == *namespaces && is_news {
            self.store.reconfigure(|shelf| {
                let Some(reader) = shelf.readers.get_mut(&self.id) else {
                    return;
                };
                reader.unresolved = unresolved;
                reader.asked = asked.unwrap_or_else(|| std::mem::take(&mut reader.asked));
            });
        }
    }
}

async fn track(
    handle: Weak<Handle>,
    existing: View<PartialObjectMeta<Namespace>>,
    namespaces: Namespaces,
) {
    let existing = existing.accept_stale();
    let mut changes = existing.changes();
    let mut statuses = existing.cache().status_changes();
    let mut was_resolved = false;
    loop {
        let before = existing.status();
        let (asked, unresolved) = match existing.entries(&Query::all()) {
            Ok(entries) => (Some(namespaces.resolve(&entries)), None),
            Err(error) => {
                let state = if before.state == State::Uncached {
                    State::Invalid
                } else {
                    before.state.max(State::Syncing)
                };
                // What an earlier set of namespaces covered must not linger behind a lasting failure.
                let fixed =
                    (state.is_failed() && !was_resolved).then(|| namespaces.resolve::<()>(&[]));
                (
                    fixed,
                    Some(Status::new(
                        state,
                        format!("globs and selectors need the list of namespaces: {error}"),
                    )),
                )
            }
        };
        was_resolved |= unresolved.is_none();
        match handle.upgrade() {
            Some(handle) => handle.resolve(&namespaces, asked, unresolved),
            None => return,
        }
        tokio::time::sleep(RECOUNT_PAUSE).await;
        let status_changed =
            async { while existing.status() == before && statuses.next().await.is_some() {} };
        tokio::select! {
            _ = changes.next() => {}
            () = status_changed => {}
        }
        while tokio::task::coop::unconstrained(changes.next())
            .now_or_never()
            .is_some()
        {}
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.cache.leave(&self.store, self.id);
    }
}
