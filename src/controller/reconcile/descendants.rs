//! Finds the primary objects above a changed object, through owners of any kind.

use std::{
    collections::HashMap,
    panic::{AssertUnwindSafe, catch_unwind},
};

use futures::{
    StreamExt,
    stream::{self, BoxStream, SelectAll},
};

use super::{
    key::Key,
    queue::Cause,
    sources::{Source, owner_key},
};
use crate::{
    cache::{Entry, Mode, OwnerRef, Scope, View},
    controller::predicate::Watched,
};

// Tenants write owner references, so what they can make us follow and walk is bounded.
const MAX_KINDS: usize = 16;
const MAX_VISITS: usize = 128;

/// The keys of the primary objects above each of `descendants` that changes, and above each
/// changed object between the two.
pub(super) fn keys<C: 'static>(primary: View, descendants: Watched<C>) -> Source {
    let walker = OwnerWalker {
        primary,
        descendants: descendants.view.cast(),
        between: HashMap::new(),
        changes: SelectAll::from_iter([changes_of(descendants)]),
    };
    let batches = stream::unfold(walker, |mut walker| async {
        let Changed { states, cause } = walker.changes.next().await?;
        let keys = walker.keys_above(states).await;
        let batch = stream::iter(keys.into_iter().map(move |key| (key, cause)));
        Some((batch, walker))
    });
    batches.flatten().boxed()
}

/// A changed object of any kind.
struct Changed {
    /// Before and after, as its owners may differ. Empty if a predicate filters the change out.
    states: Vec<Entry>,
    cause: Cause,
}

fn changes_of<C: 'static>(watched: Watched<C>) -> BoxStream<'static, Changed> {
    let changes = watched.view.changes().with_backlog();
    let changes = changes.map(move |(change, is_listed)| {
        // A predicate that panics filters nothing out.
        let passes = catch_unwind(AssertUnwindSafe(|| watched.passes(&change))).unwrap_or(true);
        let states = if passes {
            change.entries().map(Entry::cast).collect()
        } else {
            Vec::new()
        };
        let cause = if is_listed {
            Cause::Listed
        } else {
            Cause::Related
        };
        Changed { states, cause }
    });
    changes.boxed()
}

#[derive(PartialEq, Eq, Hash)]
struct GroupKind {
    group: String,
    kind: String,
}

struct OwnerWalker {
    primary: View,
    descendants: View,
    /// The kinds that have been met between the two.
    between: HashMap<GroupKind, View>,
    /// Those of `descendants`, and of each view in `between`.
    changes: SelectAll<BoxStream<'static, Changed>>,
}

impl OwnerWalker {
    /// An owner that is not cached yet ends the walk. Its own arrival then starts the next one.
    async fn keys_above(&mut self, mut to_visit: Vec<Entry>) -> Vec<Key> {
        let mut keys = Vec::new();
        let mut visited_uids = Vec::new();
        while let Some(entry) = to_visit.pop() {
            for owner in entry.owners() {
                if visited_uids.contains(&owner.uid) || visited_uids.len() == MAX_VISITS {
                    continue;
                }
                visited_uids.push(owner.uid.clone());
                let view = match owner_key(&self.primary, entry.namespace(), owner) {
                    Some(key) => {
                        keys.push(key);
                        Some(self.primary.clone())
                    }
                    None => self.view_of(owner).await,
                };
                if let Some(view) = view
                    && let Some(found) = view.peek(entry.namespace(), &owner.name)
                    && found.uid() == owner.uid
                {
                    to_visit.push(found);
                }
            }
        }
        keys
    }

    /// The view of an owner's kind, in the namespaces of the descendants, if it may be followed.
    async fn view_of(&mut self, owner: &OwnerRef) -> Option<View> {
        let namespaces = self.descendants.asked_namespaces();
        let kind = GroupKind {
            group: owner.group().to_owned(),
            kind: owner.kind.clone(),
        };
        if let Some(view) = self.between.get(&kind) {
            view.set_namespaces(namespaces);
            return Some(view.clone());
        }

        let cache = self.descendants.cache();
        let discovery = cache.connection().discovery();
        let served = match discovery.kind(&kind.group, &kind.kind).await {
            Ok(served) => served,
            Err(error) => {
                tracing::debug!(%error, "cannot follow the kind of an owner");
                return None;
            }
        };
        if self.between.len() == MAX_KINDS || !served.name.is_safe_on_demand() {
            return None;
        }
        let scope = Scope::namespaces(namespaces).mode(Mode::Metadata);
        let view = cache.follow_resource(served.name.clone(), scope);
        self.changes.push(changes_of(Watched::from(&view)));
        self.between.insert(kind, view.clone());
        Some(view)
    }
}
