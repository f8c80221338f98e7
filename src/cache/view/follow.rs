//! Makes views, and keeps their namespaces up to date.
//!
//! Globs and label selectors are matched against a view of the Namespaces themselves, which is made
//! here too. That view follows everything, so it needs no further one.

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
    Cache, View,
    handle::{Asked, Handle},
};
use crate::{
    cache::{
        Mode, Namespaces, Object, Query, Scope, State, Status,
        record::Access,
        scope::{Coverage, Detail},
        store::{Demand, StoreKey},
    },
    connection::ResourceName,
};

/// Namespaces often come in bursts, and each recount looks at all of them.
const RECOUNT_PAUSE: Duration = Duration::from_millis(50);

/// What a view is of, beside its scope.
struct Subject {
    resource: ResourceName,
    /// `None` takes whichever version is served.
    version: Option<String>,
    /// The mode unless the scope has one.
    default_mode: Mode,
    is_live: bool,
}

impl Subject {
    fn by_name(resource: ResourceName) -> Self {
        let default_mode = if resource.is_secrets() {
            Mode::Metadata
        } else {
            Mode::Full
        };
        Self {
            resource,
            version: None,
            default_mode,
            is_live: false,
        }
    }
}

impl Cache {
    /// Follows the resource of a Rust type, in that type's version, until the view is dropped.
    /// `PartialObjectMeta<K>` follows only metadata. The resource need not exist yet.
    pub fn follow<K: Object<DynamicType = ()>>(&self, scope: Scope) -> View<K> {
        let mut subject = Subject::by_name(ResourceName::of::<K>());
        if K::metadata_api() {
            subject.default_mode = Mode::Metadata;
        } else {
            subject.default_mode = Mode::Full;
            subject.version = Some(K::version(&()).into());
        }
        View::new(self.subscribe(subject, scope))
    }

    /// Follows a resource by name, in whichever version is served, until the view is dropped.
    pub fn follow_resource(&self, resource: ResourceName, scope: Scope) -> View {
        View::new(self.subscribe(Subject::by_name(resource), scope))
    }

    /// A view that reads from the server and starts no watch. Unlike [`Mode::None`] it can ask for
    /// metadata only, which is its default for Secrets. It shares nothing with other views, so it
    /// is cheap to make one for a single read.
    pub fn live_resource(&self, resource: ResourceName, scope: Scope) -> View {
        let subject = Subject {
            is_live: true,
            ..Subject::by_name(resource)
        };
        View::new(self.subscribe(subject, scope))
    }

    fn subscribe(&self, subject: Subject, scope: Scope) -> Arc<Handle> {
        let mode = scope.mode.unwrap_or(subject.default_mode);
        let detail = Detail {
            body: mode != Mode::Metadata,
            managed_fields: scope.managed_fields,
        };
        let demand = Demand {
            version: subject.version,
            detail,
            cached: mode != Mode::None && !subject.is_live,
        };
        let key = StoreKey {
            resource: subject.resource,
            labels: scope.labels,
            fields: scope.fields,
        };
        let (store, id) = if subject.is_live {
            self.detached_store(key, demand)
        } else {
            self.join(key, demand)
        };
        let handle = Arc::new(Handle {
            cache: self.clone(),
            store,
            id,
            is_detached: subject.is_live,
            access: Access {
                body: detail.body,
                keep_decoded: scope.keep_decoded,
            },
            asked: Mutex::new(Asked {
                namespaces: Namespaces::none(),
                _tracker: None,
            }),
        });
        set_namespaces(&handle, scope.namespaces);
        handle
    }
}

impl<K> View<K> {
    /// Changes its namespaces, for all of its clones. Those that stay are not listed again.
    pub fn set_namespaces(&self, namespaces: Namespaces) {
        set_namespaces(&self.handle, namespaces);
    }
}

fn set_namespaces(handle: &Arc<Handle>, namespaces: Namespaces) {
    let mut asked = handle.asked.lock();
    if asked.namespaces == namespaces {
        return;
    }
    handle.reconfigure(|subscriber| subscriber.ask_for(&namespaces));
    let mut tracker = None;
    if namespaces.needs_namespace_list() {
        let tracking = Tracker {
            handle: Arc::downgrade(handle),
            existing: handle.cache.follow(Scope::all()).accept_stale(),
            namespaces: namespaces.clone(),
            has_resolved: false,
        };
        tracker = Some(AbortOnDropHandle::new(
            handle.store.context.runtime.spawn(tracking.run()),
        ));
    }
    *asked = Asked {
        namespaces,
        _tracker: tracker,
    };
}

/// Matches one view's globs and selectors against the namespaces that exist.
struct Tracker {
    handle: Weak<Handle>,
    existing: View<PartialObjectMeta<Namespace>>,
    namespaces: Namespaces,
    has_resolved: bool,
}

impl Tracker {
    async fn run(mut self) {
        let mut changes = self.existing.changes();
        let mut statuses = self.existing.status_changes();
        loop {
            let (asked, unresolved) = self.resolve();
            self.apply(asked, unresolved);
            tokio::time::sleep(RECOUNT_PAUSE).await;
            tokio::select! {
                _ = changes.next() => {}
                _ = statuses.next() => {}
            }
            // The next recount covers all that has come by now.
            while tokio::task::coop::unconstrained(changes.next())
                .now_or_never()
                .is_some()
            {}
        }
    }

    /// What to follow, unless that stays as it is, and why it may be incomplete.
    fn resolve(&mut self) -> (Option<Coverage>, Option<Status>) {
        let state = self.existing.status().state;
        let error = match self.existing.entries(&Query::all()) {
            Ok(entries) => {
                self.has_resolved = true;
                return (Some(self.namespaces.coverage(&entries)), None);
            }
            Err(error) => error,
        };
        let state = match state {
            State::Uncached => State::Invalid,
            state => state.max(State::Syncing),
        };
        let cause = Status::new(
            state,
            format!("globs and selectors need the list of namespaces: {error}"),
        );
        if state.is_failed() && !self.has_resolved {
            // What an earlier set of namespaces covered must not linger behind a lasting failure.
            (Some(self.namespaces.fixed_coverage()), Some(cause))
        } else {
            (None, Some(cause))
        }
    }

    /// Does nothing if the view is gone, or has been given other namespaces meanwhile.
    fn apply(&self, asked: Option<Coverage>, unresolved: Option<Status>) {
        let Some(handle) = self.handle.upgrade() else {
            return;
        };
        let current = handle.asked.lock();
        let is_news = handle.inspect(|_, subscriber| {
            subscriber.unresolved != unresolved
                || asked
                    .as_ref()
                    .is_some_and(|asked| *asked != subscriber.asked)
        });
        if current.namespaces == self.namespaces && is_news {
            handle.reconfigure(|subscriber| subscriber.resolve(asked, unresolved));
        }
    }
}
