//! The resolver's tasks. Each waits for an event, so none runs while the chains stay as they are,
//! but to repeat gets and to ask about kinds that are not served.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::StreamExt;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::{
    agenda::{Obstacle, Work},
    answer::State,
    fetch::{self, Due},
    retention::{Extent, Purpose},
    walker::Walker,
};
use crate::cache::{Change, Changes, Entry, Query};

/// At most 20 gets a second in each extent.
const BETWEEN_GETS: Duration = Duration::from_millis(50);
/// No event says that a CRD was installed, so discovery is asked while a chain needs one.
const BETWEEN_DISCOVERIES: Duration = Duration::from_secs(5);
/// Owners arrive in bursts, and one walk of a namespace covers all of them.
const BETWEEN_REWALKS: Duration = Duration::from_millis(250);

/// Walks from each object of a root view when it comes or changes its owners.
pub(super) async fn follow_root(walker: Arc<Walker>, mut changes: Changes) {
    let mut last_added: Option<Entry> = None;
    while let Some(change) = changes.next().await {
        match change {
            Change::Added(object) => {
                if !last_added.is_some_and(|last| are_siblings(&last, &object)) {
                    walker.walk(&object, Purpose::Keep);
                }
                last_added = Some(object);
            }
            Change::Updated { old, new } if old.owners() == new.owners() => {}
            Change::Updated { new, .. } => {
                last_added = None;
                walker.walk(&new, Purpose::Keep);
                walker.agenda.sweep_soon();
            }
            Change::Deleted(_) | Change::Unfollowed(_) => {
                last_added = None;
                walker.agenda.sweep_soon();
            }
        }
    }
}

/// Walks what the agenda says, and lets go of what is no longer in use.
pub(super) async fn keep_chains(walker: Arc<Walker>) {
    loop {
        match walker.agenda.take_work() {
            Work::Sweep => sweep(&walker).await,
            Work::Rewalk(namespaces) => rewalk(&walker, namespaces).await,
        }
        let next_release = release(&walker);
        sleep(BETWEEN_REWALKS).await;
        match next_release
            .into_iter()
            .chain(walker.agenda.next_sweep())
            .min()
        {
            Some(deadline) => {
                let _ = timeout_at(deadline, walker.agenda.woken()).await;
            }
            None => walker.agenda.woken().await,
        }
    }
}

/// Walks every kept chain. What none of them meets starts its idle time.
async fn sweep(walker: &Walker) {
    walker.kinds.lock().begin_sweep();
    walker.gets(Extent::Usual).fetched.lock().begin_sweep();
    let roots = walker.roots.lock().clone();
    for root in roots {
        keep_all(walker, root.held_without_repeats(are_siblings)).await;
    }
}

async fn rewalk(walker: &Walker, namespaces: BTreeSet<String>) {
    let roots = walker.roots.lock().clone();
    for root in roots {
        for namespace in &namespaces {
            if root.status_in(namespace).is_none() {
                continue;
            }
            match root.accept_stale().entries(&Query::namespace(namespace)) {
                Ok(mut objects) => {
                    objects.dedup_by(|one, other| are_siblings(one, other));
                    keep_all(walker, objects).await;
                }
                // A sweep takes what a view holds in any status.
                Err(_) => walker.agenda.sweep_soon(),
            }
        }
    }
}

async fn keep_all(walker: &Walker, objects: Vec<Entry>) {
    for object in objects {
        walker.walk(&object, Purpose::Keep);
        tokio::task::coop::consume_budget().await;
    }
}

/// Siblings have one chain above them, and their names make them neighbours.
fn are_siblings(one: &Entry, other: &Entry) -> bool {
    one.namespace() == other.namespace() && one.owners() == other.owners()
}

/// Returns when there is next something to let go of.
fn release(walker: &Walker) -> Option<Instant> {
    let next_kind = walker.kinds.lock().release();
    let next_usual = release_owners(walker, Extent::Usual);
    let next_on_demand = release_owners(walker, Extent::OnDemand);
    [next_kind, next_usual, next_on_demand]
        .into_iter()
        .flatten()
        .min()
}

fn release_owners(walker: &Walker, extent: Extent) -> Option<Instant> {
    let mut fetched = walker.gets(extent).fetched.lock();
    let was_full = fetched.is_full();
    let next_owner = fetched.release();
    let has_made_room = was_full && !fetched.is_full();
    drop(fetched);
    if has_made_room && extent == Extent::Usual {
        walker.agenda.sweep_soon();
    }
    next_owner
}

/// Reads the owners that no watch shows, each when it is due.
pub(super) async fn fetch_owners(walker: Arc<Walker>, extent: Extent) {
    let gets = walker.gets(extent);
    loop {
        let next = gets.fetched.lock().next();
        let Some(due) = next else {
            gets.wanted.notified().await;
            continue;
        };
        tokio::select! {
            biased;
            () = sleep_until(due.at) => {}
            // The new one may be due sooner.
            () = gets.wanted.notified() => continue,
        }
        if has_arrived(&walker, extent, &due) {
            gets.fetched.lock().forget(&due.wanted);
        } else {
            fetch_owner(&walker, extent, &due).await;
            sleep(BETWEEN_GETS).await;
        }
    }
}

/// Whether a watch shows it now: it was late, or its kind has become watchable.
fn has_arrived(walker: &Walker, extent: Extent, due: &Due) -> bool {
    let id = &due.wanted.id;
    let kinds = walker.kinds.lock();
    kinds
        .views(extent)
        .filter(|view| *view.resource() == due.served.name)
        .filter_map(|view| view.entry(&id.namespace, &id.name).ok()?)
        .any(|entry| entry.uid() == id.uid)
}

async fn fetch_owner(walker: &Walker, extent: Extent, due: &Due) {
    let client = walker.cache.connection().client();
    let link = fetch::read(client, &due.wanted, &due.served).await;
    let gets = walker.gets(extent);
    let Some(before) = gets.fetched.lock().record(&due.wanted, link) else {
        return;
    };
    let obstacle = Obstacle::Resource(due.served.name.clone());
    walker
        .agenda
        .note_progress(&obstacle, &due.wanted.id.namespace);
    // Chains have passed through it, and may now go elsewhere.
    if before.state == State::Resolved && extent == Extent::Usual {
        walker.agenda.sweep_soon();
    }
}

/// Asks discovery about the kinds that walks have missed.
pub(super) async fn discover_kinds(walker: Arc<Walker>) {
    loop {
        walker.discovery_wanted.notified().await;
        let Some(unknown) = walker.unknown_kind.lock().take() else {
            continue;
        };
        // Whatever the answer is, the walks that wait read it from discovery, and ask again if need be.
        let discovery = walker.cache.connection().discovery();
        let _ = discovery.kind(&unknown.group, &unknown.kind).await;
        walker.agenda.note_progress(&Obstacle::Discovery, "");
        sleep(BETWEEN_DISCOVERIES).await;
    }
}
