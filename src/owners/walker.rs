//! Walks through the cache: where each owner is looked up, and what is noted when one is lacking.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{
    agenda::{Agenda, Obstacle},
    answer::{ObjectId, Ownership, State, capped},
    fetch::{Fetched, Wanted},
    kinds::{Kinds, Source, Unusable},
    retention::{Extent, Purpose},
    walk::{Link, walk},
};
use crate::cache::{self, Cache, Entry, OwnerRef, View};

/// What the clones of a resolver and its tasks share.
///
/// No two of its locks are held together, and none across an `await`. The cache's locks and the
/// agenda's are taken under `kinds`.
pub(super) struct Walker {
    pub cache: Cache,
    pub agenda: Arc<Agenda>,
    pub follow_sole_owner: AtomicBool,
    pub kinds: Mutex<Kinds>,
    usual_gets: Gets,
    on_demand_gets: Gets,
    /// The views whose objects' chains are kept.
    pub roots: Mutex<Vec<View>>,
    /// The last kind that discovery did not know. To ask about one refreshes all.
    pub unknown_kind: Mutex<Option<GroupKind>>,
    /// Told when `unknown_kind` is set.
    pub discovery_wanted: Notify,
}

/// The owners of one extent that are read one by one.
#[derive(Default)]
pub(super) struct Gets {
    pub fetched: Mutex<Fetched>,
    /// Told when `fetched` has a new owner to read.
    pub wanted: Notify,
}

pub(super) struct GroupKind {
    pub group: String,
    pub kind: String,
}

/// What one look for an owner came to.
struct Step {
    link: Link,
    /// What has to change for a walk to get further, if anything can.
    obstacle: Option<Obstacle>,
}

impl Walker {
    pub fn new(cache: &Cache, may_watch: bool) -> Self {
        let agenda = Arc::new(Agenda::default());
        Self {
            cache: cache.clone(),
            kinds: Mutex::new(Kinds::new(cache, agenda.clone(), may_watch)),
            agenda,
            follow_sole_owner: AtomicBool::new(false),
            usual_gets: Gets::default(),
            on_demand_gets: Gets::default(),
            roots: Mutex::default(),
            unknown_kind: Mutex::default(),
            discovery_wanted: Notify::new(),
        }
    }

    pub fn gets(&self, extent: Extent) -> &Gets {
        match extent {
            Extent::Usual => &self.usual_gets,
            Extent::OnDemand => &self.on_demand_gets,
        }
    }

    /// The chain above an object as far as it is known now. What is lacking is sent for.
    pub fn walk<K>(&self, object: &Entry<K>, purpose: Purpose) -> Ownership {
        let follow_sole_owner = self.follow_sole_owner.load(Relaxed);
        walk(object.into(), follow_sole_owner, |owner, namespace| {
            let step = self.step(owner, namespace, purpose);
            if purpose == Purpose::Keep
                && let Some(obstacle) = step.obstacle
                && self.agenda.note_stop(obstacle, object.namespace())
            {
                // What changed between the look and the note has woken nobody.
                return self.step(owner, namespace, purpose).link;
            }
            step.link
        })
    }

    fn step(&self, owner: &OwnerRef, namespace: &str, purpose: Purpose) -> Step {
        let source = self
            .kinds
            .lock()
            .source(owner.group(), &owner.kind, purpose);
        let unread = |state| Link::unread(ObjectId::of_owner(owner, namespace), state);
        let state = match source {
            Ok(source) => {
                let link = self.read(&source, owner, namespace, purpose);
                let obstacle = match link.state {
                    State::Resolved => None,
                    _ => Some(Obstacle::Resource(source.served.name.clone())),
                };
                return Step { link, obstacle };
            }
            Err(Unusable::OffLimits) => {
                return Step {
                    link: unread(State::Forbidden),
                    obstacle: None,
                };
            }
            Err(Unusable::Undiscovered) => State::Pending,
            Err(Unusable::NotServed) => State::UnknownKind,
        };
        self.ask_discovery_about(owner);
        Step {
            link: unread(state),
            obstacle: Some(Obstacle::Discovery),
        }
    }

    /// An owner from the watch of its kind, or else from what gets have shown.
    fn read(&self, source: &Source, owner: &OwnerRef, namespace: &str, purpose: Purpose) -> Link {
        let Source { served, view } = source;
        let namespace = if served.namespaced { namespace } else { "" };
        let id = || ObjectId {
            api_version: served.api_version(),
            kind: served.kind.clone(),
            ..ObjectId::of_owner(owner, namespace)
        };
        // A cluster-scoped object cannot have a namespaced owner.
        if served.namespaced && namespace.is_empty() {
            return Link::unread(id(), State::MissingOwner);
        }
        let watched = match view.accept_stale().entry(namespace, &owner.name) {
            Ok(Some(entry)) if entry.uid() == owner.uid => return Link::from(&entry),
            Ok(_) => true,
            Err(
                cache::Error::Forbidden { .. }
                | cache::Error::Uncached { .. }
                | cache::Error::Request { .. },
            ) => false,
            Err(cache::Error::NotFollowed { .. }) => return Link::unread(id(), State::Forbidden),
            Err(_) => return Link::unread(id(), State::Pending),
        };
        let wanted = Wanted { id: id(), watched };
        let gets = self.gets(purpose.extent());
        let lookup = gets.fetched.lock().look(wanted, served.clone(), purpose);
        if lookup.is_new {
            gets.wanted.notify_one();
            // The upkeep task has to learn when to let go of it.
            self.agenda.wake();
        }
        lookup.link
    }

    fn ask_discovery_about(&self, owner: &OwnerRef) {
        *self.unknown_kind.lock() = Some(GroupKind {
            group: capped(owner.group()).into(),
            kind: capped(&owner.kind).into(),
        });
        self.discovery_wanted.notify_one();
    }
}
