//! Makes views, and keeps their namespaces up to date.
//!
//! Globs and label selectors are matched against a view of the Namespaces themselves, which is made
//! here too. That view follows everything, so it needs no further one.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use futures::StreamExt;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Cache, View,
    handle::Handle,
    scoping::{Asked, Existing, Matcher, Matches, Tracking},
};
use crate::{
    cache::{
        Entry, Mode, Namespaces, Object, Query, Scope, State, Status,
        record::Access,
        scope::{Detail, Filter},
        store::{Demand, StoreKey},
    },
    connection::ResourceName,
};

/// Namespaces often come in bursts, and a view takes all that a filter selects at a time.
const BETWEEN_MATCHES: Duration = Duration::from_millis(50);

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

    /// Makes these objects the whole of their resource, for as long as the returned view is held.
    /// Other views of the resource share them, and listeners see the difference.
    #[cfg(feature = "testing")]
    pub(crate) fn fill<K>(&self, objects: &[K]) -> View<K>
    where
        K: Object<DynamicType = (), Scope: 'static> + serde::Serialize,
    {
        let view = self.follow::<K>(Scope::all());
        self.pour(super::memory::Filling::of(objects));
        view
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
            asked: Mutex::default(),
        });
        if scope.sharded.is_some() {
            handle.change_subscriber(|subscriber| subscriber.sharding.wish = scope.sharded);
        }
        set_namespaces(&handle, &scope.namespaces);
        #[cfg(feature = "testing")]
        if !subject.is_live {
            self.pour_into_new(&handle.store);
        }
        handle
    }
}

impl<K> View<K> {
    /// Changes its namespaces, for all of its clones. Those that stay are not listed again.
    pub fn set_namespaces(&self, namespaces: Namespaces) {
        set_namespaces(&self.handle, &namespaces);
    }
}

fn set_namespaces(handle: &Arc<Handle>, namespaces: &Namespaces) {
    let mut asked = handle.asked.lock();
    let (added, removed) = asked.difference_to(namespaces);
    edit_filters(handle, &mut asked, added, removed);
}

/// Changes a view's namespaces at the cost of these filters. `asked` is the handle's own.
pub(super) fn edit_filters(
    handle: &Arc<Handle>,
    asked: &mut Asked,
    added: Vec<Arc<Filter>>,
    removed: Vec<Arc<Filter>>,
) {
    if let Some(rescope) = asked.edit(added, removed, |filter| track(handle, filter)) {
        handle.store.rescope(handle.id, rescope);
    }
}

/// Has a filter matched for a view from now on, and returns what it comes to at present.
fn track(handle: &Arc<Handle>, filter: &Arc<Filter>) -> (Tracking, Matches) {
    let runtime = &handle.store.context.runtime;
    let matcher = handle.cache.matcher(|| {
        let matcher = Matcher::new();
        let existing = handle.cache.follow(Scope::all()).accept_stale();
        let feeder = runtime.spawn(feed(Arc::downgrade(&matcher), existing));
        matcher
            .feeder
            .get_or_init(|| AbortOnDropHandle::new(feeder));
        matcher
    });
    let (subscription, mut matches) = matcher.subscribe(filter);
    let present = matches.borrow_and_update().clone();
    let task = runtime.spawn(take_matches(
        Arc::downgrade(handle),
        filter.clone(),
        matches,
    ));
    let tracking = Tracking {
        _subscription: subscription,
        _task: AbortOnDropHandle::new(task),
    };
    (tracking, present)
}

/// Brings one view the changes of one filter's matches.
async fn take_matches(
    handle: Weak<Handle>,
    filter: Arc<Filter>,
    mut matches: watch::Receiver<Matches>,
) {
    while matches.changed().await.is_ok() {
        if let Some(handle) = handle.upgrade() {
            let mut asked = handle.asked.lock();
            // The filter may have been removed and added again while this task waited for the lock.
            let is_current = matches.has_changed().is_ok();
            let present = matches.borrow_and_update().clone();
            if is_current && let Some(rescope) = asked.resolve(&filter, present) {
                handle.store.rescope(handle.id, rescope);
            }
        }
        tokio::time::sleep(BETWEEN_MATCHES).await;
    }
}

/// Tells the matcher which namespaces exist, or why that is not known.
async fn feed(matcher: Weak<Matcher>, existing: View<Existing>) {
    let mut changes = existing.changes();
    let mut statuses = existing.status_changes();
    let mut changed = None;
    while let Some(matcher) = matcher.upgrade() {
        match changed.as_deref() {
            // The view may be ahead of the change, and so may the matcher.
            Some(name) => matcher.update(name, existing.peek("", name)),
            None => match all_namespaces(&existing) {
                Ok(namespaces) => matcher.set_known(namespaces),
                Err(problem) => matcher.set_unknown(problem),
            },
        }
        // The matcher owns this task.
        drop(matcher);
        changed = tokio::select! {
            Some(change) = changes.next() => Some(change.entry().name().to_owned()),
            Some(()) = statuses.next() => None,
            else => return,
        };
    }
}

fn all_namespaces(existing: &View<Existing>) -> Result<Vec<Entry<Existing>>, Status> {
    let state = match existing.status().state {
        State::Uncached => State::Invalid,
        state => state.max(State::Syncing),
    };
    existing.entries(&Query::all()).map_err(|error| {
        let cause = format!("globs and selectors need the list of namespaces: {error}");
        Status::new(state, cause)
    })
}
