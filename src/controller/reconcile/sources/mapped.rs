//! Turns the changes of a view into keys, through the author's predicate and mapping.

use std::panic::{AssertUnwindSafe, catch_unwind};

use futures::{StreamExt, stream};

use super::wake::{Source, Trigger, Wake};
use crate::{
    cache::{Arrival, Change, Entry, Index, Object, OwnerRef, Query, View},
    controller::{
        predicate::Watched,
        reconcile::{
            key::Key,
            queue::{Cause, Priority},
        },
    },
};

/// The keys that `map` gives for each change. Those that come from a list have that as their cause,
/// and the others have `cause`. A key that is given no priority has that of its cause.
pub(in crate::controller::reconcile) fn mapped<
    K: 'static,
    I: IntoIterator<Item = (Key, Option<Priority>)>,
>(
    watched: Watched<K>,
    cause: Cause,
    map: impl Fn(&Entry<K>) -> I + Send + 'static,
) -> Source {
    let changes = watched.view.changes().with_arrival();
    let keys = changes.flat_map(move |(change, arrival)| {
        let cause = match arrival {
            Arrival::Listed => Cause::Listed,
            Arrival::Event | Arrival::Merged => cause,
        };
        let trigger = Trigger::of(&change, arrival);
        let keys = keys_of(&change, &watched, &map);
        stream::iter(keys.into_iter().map(move |(key, priority)| Wake {
            key,
            cause,
            priority: priority.unwrap_or(cause.priority()),
            trigger: trigger.clone(),
        }))
    });
    keys.boxed()
}

/// This runs the author's code in the worker's task, which a panic must not end.
fn keys_of<K, I: IntoIterator<Item: PartialEq>>(
    change: &Change<K>,
    watched: &Watched<K>,
    map: impl Fn(&Entry<K>) -> I,
) -> Vec<I::Item> {
    let mapped = catch_unwind(AssertUnwindSafe(|| {
        if watched.passes(change) {
            change.entries().flat_map(map).collect()
        } else {
            Vec::new()
        }
    }));
    let Ok(mut keys) = mapped else {
        tracing::error!(?change, "a predicate or a mapping panicked");
        return Vec::new();
    };
    // The old and the new state of an update mostly map to the same key.
    keys.dedup();
    keys
}

/// The key of the owner of an object in `namespace`, if that owner is of the primary kind.
pub(in crate::controller::reconcile) fn owner_key(
    primary: &View,
    namespace: &str,
    owner: &OwnerRef,
) -> Option<Key> {
    let served = primary.served()?;
    if !served.is_kind(owner.group(), &owner.kind) {
        return None;
    }
    let namespace = if served.namespaced { namespace } else { "" };
    Some(Key::new(namespace, &*owner.name))
}

/// A mapping from an object to the keys of those in `primary` that have it among their `names`.
pub(in crate::controller::reconcile) fn referrers<K: Object, R, I: IntoIterator<Item = String>>(
    primary: View<K>,
    names: impl Fn(&K) -> I + Send + Sync + 'static,
) -> impl Fn(&Entry<R>) -> Vec<Key> + Send + 'static {
    let by_path = Index::of_metadata(move |entry| {
        let mut paths = Vec::new();
        for name in entry
            .cast::<K>()
            .object()
            .iter()
            .flat_map(|object| names(object))
        {
            if name.contains('/') {
                paths.push(name);
            } else {
                // Whether the other kind has namespaces may not be known yet.
                paths.push(format!("{}/{name}", entry.namespace()));
                paths.push(format!("/{name}"));
            }
        }
        paths
    });
    // It fails only for an index that needs a body.
    let _ = primary.build_index(&by_path);
    move |referenced| {
        let path = format!("{}/{}", referenced.namespace(), referenced.name());
        // An object that is not there yet is reconciled when it comes.
        let referrers = primary.held_matching(&Query::all().index(&by_path, path));
        referrers.iter().map(Key::from).collect()
    }
}
