//! Waits until a store shows what this process has written.

use std::time::Duration;

use futures::future::join_all;
use tokio::time::{sleep, timeout};

use crate::{
    cache::{
        record::Format,
        scope::Detail,
        store::{Store, StoreState},
        watch::Listed,
    },
    connection::writes::{self, Outcome, Write},
};

/// How long a read waits for its reconcile's writes, before it asks the server instead.
const READ_PATIENCE: Duration = Duration::from_secs(2);
/// Most events have come by then, and the server need not be asked whether one will.
const USUAL_DELAY: Duration = Duration::from_millis(50);
/// How many writes the server is asked about at the same time.
const AT_ONCE: usize = 16;
const NAME: &str = "metadata.name";

/// Waits for the writes of this task's reconcile that bear on a read. False if the watch is late.
pub(super) async fn shows_own_writes(
    store: &Store,
    namespace: Option<&str>,
    name: Option<&str>,
) -> bool {
    let bears_on_read = |write: &Write| {
        is_for(store, write)
            && name.is_none_or(|name| name == write.name)
            && (write.namespace.is_empty() || namespace.is_none_or(|only| only == write.namespace))
    };
    let writes = writes::so_far(bears_on_read);
    if writes.is_empty() {
        return true;
    }
    Box::pin(timeout(READ_PATIENCE, all_shown(store, &writes)))
        .await
        .is_ok()
}

/// Resolves once a store's subscribers see each of these writes, or never will.
pub(super) async fn all_shown(store: &Store, writes: &[Write]) {
    for some in writes.chunks(AT_ONCE) {
        let own = some.iter().filter(|write| is_for(store, write));
        join_all(Vec::from_iter(own.map(|write| shown(store, write)))).await;
    }
}

fn is_for(store: &Store, write: &Write) -> bool {
    write.resource == store.key.resource
        && write.server == store.context.connection.transport().id()
}

async fn shown(store: &Store, write: &Write) {
    let is_selected = may_select(store, write);
    let has_come = store.until(|state| shows(state, write, is_selected));
    let never_comes = async {
        if is_selected && is_left_out_by_fields(store, write).await {
            store.until(|state| shows(state, write, false)).await;
        } else {
            std::future::pending().await
        }
    };
    tokio::select! {
        biased;
        () = has_come => {}
        () = never_comes => {}
    }
}

fn shows(state: &StoreState, write: &Write, is_selected: bool) -> bool {
    let watch = state.route(&write.namespace);
    let is_watched = watch.is_some_and(|watch| !watch.status.state.is_failed());
    if !is_watched || !state.needs(&write.namespace) {
        return true;
    }
    let Some(watch) = state.confirmed(&write.namespace) else {
        return false;
    };
    let known = state
        .table
        .get(&write.namespace, &write.name)
        .filter(|known| known.uid() == write.uid);
    match (write.outcome, known) {
        (Outcome::Removed, known) => known.is_none(),
        (Outcome::Stored { version }, _) if watch.progress >= version => true,
        (Outcome::Stored { version }, Some(known)) => known.version() >= version,
        (Outcome::Stored { .. }, None) => !is_selected,
    }
}

/// Of an object's fields, a write tells only the name.
fn may_select(store: &Store, write: &Write) -> bool {
    let field = |field: &str| (field == NAME).then_some(&*write.name);
    let label = |key: &str| write.labels.get(key).map(String::as_str);
    store.key.fields.matches(field) && store.key.labels.matches(label)
}

/// What a field selector means is up to each resource, so only the server can tell. It is asked with
/// a list, which is a right that every view has.
async fn is_left_out_by_fields(store: &Store, write: &Write) -> bool {
    if store.key.fields.fields().all(|field| field == NAME) {
        return false;
    }
    sleep(USUAL_DELAY).await;
    let Ok(served) = store.state.read().served.clone() else {
        return false;
    };
    let detail = Detail::default();
    let mut source = store.source(Format { served, detail }, &write.namespace);
    source.fields = source.fields.and(NAME, &write.name);
    let mut is_listed = false;
    let note = |listed: Listed<'_>| is_listed |= matches!(listed, Listed::Object(_));
    source.list(note).await.is_ok() && !is_listed
}
