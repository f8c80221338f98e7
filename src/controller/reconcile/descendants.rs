//! Finds the primary objects above a changed object, through owners of any kind.

use std::collections::HashMap;

use futures::{
    StreamExt,
    stream::{self, BoxStream, SelectAll},
};

use crate::cache::{Change, Entry, Mode, OwnerRef, Scope, View};
use crate::controller::{Key, Watched, reconcile::builder::Source, reconcile::queue::Cause};

// Tenants write owner references, so what they can make us follow and walk is bounded.
const MAX_KINDS: usize = 16;
const MAX_VISITS: usize = 128;

/// The key of an owner, if it is of the primary kind.
pub(crate) fn owner_key(primary: &View, namespace: &str, owner: &OwnerRef) -> Option<Key> {
    let served = primary
        .served()
        .filter(|served| served.kind == owner.kind && served.name.group() == owner.group())?;
    Some(Key::new(
        if served.namespaced { namespace } else { "" },
        &*owner.name,
    ))
}

/// The states of a changed object, and whether it came with a list.
type Lead = (Vec<Entry>, bool);

struct Lineage {
    primary: View,
    descendants: View,
    /// The kinds between the two, by group and kind.
    between: HashMap<(String, String), View>,
    changes: SelectAll<BoxStream<'static, Lead>>,
}

pub(crate) fn keys<C: 'static>(primary: View, descendants: Watched<C>) -> Source {
    let view = descendants.view.cast();
    let changes = SelectAll::from_iter([leads(descendants)]);
    let lineage = Lineage {
        primary,
        descendants: view,
        between: HashMap::new(),
        changes,
    };
    let step = |mut lineage: Lineage| async {
        let (entries, listed) = lineage.changes.next().await?;
        let cause = if listed {
            Cause::Listed
        } else {
            Cause::Related
        };
        let keys = lineage
            .climb(entries)
            .await
            .into_iter()
            .map(move |key| (key, cause));
        Some((stream::iter(keys), lineage))
    };
    stream::unfold(lineage, step).flatten().boxed()
}

fn leads<C: 'static>(watched: Watched<C>) -> BoxStream<'static, Lead> {
    let changes = watched.view.changes().with_backlog();
    let lead = move |(change, listed): (Change<C>, bool)| {
        let passes =
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| watched.passes(&change)))
                .unwrap_or(true);
        (
            change
                .entries()
                .filter(|_| passes)
                .map(Entry::cast)
                .collect(),
            listed,
        )
    };
    changes.map(lead).boxed()
}

impl Lineage {
    /// An owner that is not cached yet ends the climb. Its own arrival then starts the next one.
    async fn climb(&mut self, mut frontier: Vec<Entry>) -> Vec<Key> {
        let (mut keys, mut visited) = (Vec::new(), Vec::<String>::new());
        while let Some(entry) = frontier.pop() {
            for owner in entry.owners() {
                if visited.contains(&owner.uid) || visited.len() == MAX_VISITS {
                    continue;
                }
                visited.push(owner.uid.clone());
                let key = owner_key(&self.primary, entry.namespace(), owner);
                let view = if key.is_some() {
                    Some(self.primary.clone())
                } else {
                    self.view_of(owner).await
                };
                keys.extend(key);
                let found = view.and_then(|view| view.peek(entry.namespace(), &owner.name));
                frontier.extend(found.filter(|found| found.uid() == owner.uid));
            }
        }
        keys
    }

    async fn view_of(&mut self, owner: &OwnerRef) -> Option<View> {
        let (kind, namespaces) = (
            (owner.group().to_owned(), owner.kind.clone()),
            self.descendants.asked_namespaces(),
        );
        if let Some(view) = self.between.get(&kind) {
            view.set_namespaces(namespaces);
            return Some(view.clone());
        }
        let cache = self.descendants.cache();
        let served = cache
            .connection()
            .discovery()
            .kind(&kind.0, &kind.1)
            .await
            .ok()?;
        if self.between.len() == MAX_KINDS || !served.name.is_safe_on_demand() {
            return None;
        }
        let view = cache.follow_resource(
            served.name.clone(),
            Scope::namespaces(namespaces).mode(Mode::Metadata),
        );
        self.changes.push(leads(Watched::from(&view)));
        Some(self.between.entry(kind).or_insert(view).clone())
    }
}
