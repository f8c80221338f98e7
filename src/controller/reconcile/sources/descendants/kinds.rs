//! The kinds that are followed between the descendants and the primary objects.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::{
    StreamExt,
    stream::{self, AbortHandle, BoxStream, SelectAll},
};

use super::changed::{Changed, changes_of};
use crate::{
    cache::{Mode, Namespaces, OwnerRef, Scope, View},
    connection::{ResourceName, Served},
    controller::predicate::Watched,
};

/// Tenants write owner references, so what they can make us follow is bounded.
const SLOTS: usize = 16;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct GroupKind {
    group: String,
    kind: String,
}

impl GroupKind {
    pub fn of(owner: &OwnerRef) -> Self {
        Self {
            group: owner.group().to_owned(),
            kind: owner.kind.clone(),
        }
    }
}

/// Where a kind stands.
pub(super) enum Standing {
    /// It is followed, or never will be.
    Decided,
    /// It can be followed, given a slot.
    Served(Arc<Served>),
    /// Discovery has not told of it.
    Unknown,
}

/// At most [`SLOTS`] views, of metadata in the namespaces of the descendants.
pub(super) struct Kinds {
    descendants: View,
    primary: ResourceName,
    slots: BTreeMap<GroupKind, Slot>,
    /// Those of each view in `slots`. It ends whenever there is none.
    pub changes: SelectAll<BoxStream<'static, Changed>>,
}

struct Slot {
    view: View,
    /// Ends the view's part of `changes`, which would keep its watch open.
    listener: AbortHandle,
}

impl Kinds {
    pub fn new(descendants: View, primary: ResourceName) -> Self {
        Self {
            descendants,
            primary,
            slots: BTreeMap::new(),
            changes: SelectAll::new(),
        }
    }

    pub fn view(&self, kind: &GroupKind) -> Option<&View> {
        self.slots.get(kind).map(|slot| &slot.view)
    }

    pub fn is_full(&self) -> bool {
        self.slots.len() == SLOTS
    }

    /// It asks only what discovery already knows.
    pub fn standing(&self, kind: &GroupKind) -> Standing {
        if self.slots.contains_key(kind) {
            return Standing::Decided;
        }
        let discovery = self.descendants.cache().connection().discovery();
        let Some(served) = discovery.known_kind(&kind.group, &kind.kind).flatten() else {
            return Standing::Unknown;
        };
        // The primary kind is met here only before its view has found it, and so before its list.
        if served.name == self.primary || !served.watchable || !served.name.is_safe_on_demand() {
            return Standing::Decided;
        }
        Standing::Served(served)
    }

    /// Follows a kind if it is served and a slot is free. Returns false if it has to wait.
    pub fn follow(&mut self, kind: &GroupKind) -> bool {
        let served = match self.standing(kind) {
            Standing::Decided => return true,
            Standing::Served(served) if !self.is_full() => served,
            Standing::Served(_) | Standing::Unknown => return false,
        };
        let scope = Scope::namespaces(Namespaces::none()).mode(Mode::Metadata);
        let cache = self.descendants.cache();
        let view = cache.follow_resource(served.name.clone(), scope);
        view.shard_like(&self.descendants);
        view.set_namespaces(self.descendants.asked_namespaces());
        let (changes, listener) = stream::abortable(changes_of(Watched::from(&view)));
        self.changes.push(changes.boxed());
        self.slots.insert(kind.clone(), Slot { view, listener });
        true
    }

    /// Follows these kinds, if need be in place of others. Returns those that have to wait.
    pub fn follow_all(&mut self, needed: &BTreeSet<GroupKind>) -> Vec<GroupKind> {
        let mut waiting = Vec::new();
        for kind in needed {
            if self.is_full() && matches!(self.standing(kind), Standing::Served(_)) {
                self.free_one_slot(needed);
            }
            if !self.follow(kind) {
                waiting.push(kind.clone());
            }
        }
        waiting
    }

    fn free_one_slot(&mut self, needed: &BTreeSet<GroupKind>) {
        let mut unneeded = self.slots.extract_if(.., |kind, _| !needed.contains(kind));
        if let Some((_, slot)) = unneeded.next() {
            slot.listener.abort();
        }
    }

    /// Gives every view the namespaces and the shards that the descendants have now.
    pub fn update_namespaces(&self) {
        let namespaces = self.descendants.asked_namespaces();
        for slot in self.slots.values() {
            slot.view.shard_like(&self.descendants);
            slot.view.set_namespaces(namespaces.clone());
        }
    }
}
