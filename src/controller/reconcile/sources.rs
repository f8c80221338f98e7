//! Turns the changes of a view into keys, through the author's predicate and mapping.

use std::panic::{AssertUnwindSafe, catch_unwind};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};

use super::{key::Key, queue::Cause};
use crate::{
    cache::{Change, Entry, OwnerRef, View},
    controller::predicate::Watched,
};

/// Keys to add to the queue, each with the reason.
pub(super) type Source = BoxStream<'static, (Key, Cause)>;

/// The keys that `map` gives for each change. Those that come from a list go to the backlog, and
/// the others have `cause`.
pub(super) fn mapped<K: 'static, I: IntoIterator<Item = Key>>(
    watched: Watched<K>,
    cause: Cause,
    map: impl Fn(&Entry<K>) -> I + Send + 'static,
) -> Source {
    let changes = watched.view.changes().with_backlog();
    let keys = changes.flat_map(move |(change, is_listed)| {
        let cause = if is_listed { Cause::Listed } else { cause };
        let keys = keys_of(&change, &watched, &map);
        stream::iter(keys.into_iter().map(move |key| (key, cause)))
    });
    keys.boxed()
}

/// This runs the author's code in the worker's task, which a panic must not end.
fn keys_of<K, I: IntoIterator<Item = Key>>(
    change: &Change<K>,
    watched: &Watched<K>,
    map: impl Fn(&Entry<K>) -> I,
) -> Vec<Key> {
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
pub(super) fn owner_key(primary: &View, namespace: &str, owner: &OwnerRef) -> Option<Key> {
    let served = primary.served()?;
    if served.kind != owner.kind || served.name.group() != owner.group() {
        return None;
    }
    let namespace = if served.namespaced { namespace } else { "" };
    Some(Key::new(namespace, &*owner.name))
}
