//! One walk up the owner references of an object, through what is cached.

use std::collections::HashSet;

use super::kinds::{GroupKind, Kinds};
use crate::{
    cache::{Entry, State, View},
    controller::reconcile::{key::Key, sources::owner_key},
};

/// Tenants write owner references, so the owners that one walk looks up are bounded.
const MAX_VISITS: usize = 128;

/// What was found above an object. An owner that is not cached ends a branch.
#[derive(Default)]
pub(super) struct Walk {
    /// Those of the primary objects.
    pub keys: Vec<Key>,
    /// The other kinds that it met, followed or not, in the order that it met them.
    pub kinds: Vec<GroupKind>,
    /// Whether it missed an owner in a view that may yet get it with a list.
    pub awaits_list: bool,
}

impl Walk {
    pub fn above(start: &Entry, primary: &View, kinds: &Kinds) -> Self {
        let mut walk = Self::default();
        let mut visited_uids = HashSet::new();
        let mut to_visit = vec![start.clone()];
        while let Some(entry) = to_visit.pop() {
            for owner in entry.owners() {
                let key = owner_key(primary, entry.namespace(), owner);
                let is_primary = key.is_some();
                // A key takes no lookup, so the bound does not hold it back.
                walk.keys.extend(key);
                if visited_uids.len() == MAX_VISITS || !visited_uids.insert(owner.uid.clone()) {
                    continue;
                }
                let view = if is_primary {
                    Some(primary)
                } else {
                    walk.meet(GroupKind::of(owner), kinds)
                };
                let Some(view) = view else {
                    continue;
                };
                // The status is read first, as the list may end just after the owner is missed.
                let is_listing = matches!(view.status().state, State::Syncing | State::Stale);
                match view.peek(entry.namespace(), &owner.name) {
                    Some(found) if found.uid() == owner.uid => to_visit.push(found),
                    _ => walk.awaits_list |= is_listing,
                }
            }
        }
        walk
    }

    /// Notes a kind, and returns its view if it is followed.
    fn meet<'a>(&mut self, kind: GroupKind, kinds: &'a Kinds) -> Option<&'a View> {
        let view = kinds.view(&kind);
        if !self.kinds.contains(&kind) {
            self.kinds.push(kind);
        }
        view
    }
}
