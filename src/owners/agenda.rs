//! What the resolver has left to do, and the events that make it due.
//!
//! Say that a pod in `shop` has a ReplicaSet, and ReplicaSets have not synced. Its walk stops, and
//! notes that `shop` waits for ReplicaSets. When their view changes its status, `shop` is walked
//! again, and no other namespace is.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

use crate::connection::ResourceName;

/// A sweep walks every kept chain, so one covers all the deletions of this long.
const SWEEP_DELAY: Duration = Duration::from_secs(10);

/// What a walk could not get past.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Obstacle {
    /// An owner of this resource could not be read.
    Resource(ResourceName),
    /// Discovery does not know the kind of an owner.
    Discovery,
}

/// The work for the upkeep task. Nothing else is locked while `todo` is.
#[derive(Default)]
pub(super) struct Agenda {
    todo: Mutex<Todo>,
    wake: Notify,
    progress: watch::Sender<()>,
}

#[derive(Default)]
struct Todo {
    /// For each obstacle, the namespaces in which a kept chain has stopped at it.
    stopped: HashMap<Obstacle, BTreeSet<String>>,
    /// The namespaces whose kept chains may get further now.
    rewalk: BTreeSet<String>,
    sweep_at: Option<Instant>,
}

/// What to walk.
#[derive(Debug, PartialEq)]
pub(super) enum Work {
    /// Every kept chain, which shows what is no longer in use.
    Sweep,
    Rewalk(BTreeSet<String>),
}

impl Agenda {
    /// Notes that a kept chain which starts in `namespace` has stopped. Returns whether that is
    /// news. The caller then has to look once more, as the obstacle may have moved in between.
    pub fn note_stop(&self, obstacle: Obstacle, namespace: &str) -> bool {
        let mut todo = self.todo.lock();
        let waiting = todo.stopped.entry(obstacle).or_default();
        !waiting.contains(namespace) && waiting.insert(namespace.into())
    }

    /// Says that walks may now get past an obstacle: in one namespace, or for `""` in any.
    pub fn note_progress(&self, obstacle: &Obstacle, namespace: &str) {
        self.progress.send_replace(());
        let mut todo = self.todo.lock();
        let Some(waiting) = todo.stopped.get_mut(obstacle) else {
            return;
        };
        let mut freed = BTreeSet::new();
        if namespace.is_empty() {
            std::mem::swap(&mut freed, waiting);
        } else {
            freed.extend(waiting.take(namespace));
        }
        if !freed.is_empty() {
            todo.rewalk.extend(freed);
            self.wake();
        }
    }

    /// Changes whenever a walk that has stopped may get further.
    pub fn progress(&self) -> watch::Receiver<()> {
        self.progress.subscribe()
    }

    /// Says that a kept chain may have ended, or taken another way.
    pub fn sweep_soon(&self) {
        self.sweep_by(Instant::now() + SWEEP_DELAY);
    }

    pub fn sweep_now(&self) {
        self.sweep_by(Instant::now());
    }

    fn sweep_by(&self, deadline: Instant) {
        let mut todo = self.todo.lock();
        if todo.sweep_at.is_none_or(|planned| deadline < planned) {
            todo.sweep_at = Some(deadline);
            self.wake();
        }
    }

    pub fn next_sweep(&self) -> Option<Instant> {
        self.todo.lock().sweep_at
    }

    /// Takes what is due.
    pub fn take_work(&self) -> Work {
        let mut todo = self.todo.lock();
        if todo.sweep_at.is_some_and(|due| due <= Instant::now()) {
            // The sweep notes every stop anew.
            *todo = Todo::default();
            return Work::Sweep;
        }
        Work::Rewalk(std::mem::take(&mut todo.rewalk))
    }

    /// Has the upkeep task look at its work and its deadlines again.
    pub fn wake(&self) {
        self.wake.notify_one();
    }

    pub async fn woken(&self) {
        self.wake.notified().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(plural: &str) -> Obstacle {
        Obstacle::Resource(ResourceName::new("apps", plural))
    }

    fn rewalk<const N: usize>(namespaces: [&str; N]) -> Work {
        Work::Rewalk(namespaces.map(String::from).into())
    }

    #[test]
    fn a_change_of_status_redoes_only_the_namespaces_that_wait_for_it() {
        let agenda = Agenda::default();
        agenda.note_stop(at("replicasets"), "shop");
        agenda.note_stop(at("statefulsets"), "data");
        agenda.note_progress(&at("deployments"), "");
        assert_eq!(agenda.take_work(), rewalk([]));
        agenda.note_progress(&at("replicasets"), "");
        assert_eq!(agenda.take_work(), rewalk(["shop"]));
    }

    #[test]
    fn a_new_owner_redoes_only_its_own_namespace() {
        let agenda = Agenda::default();
        agenda.note_stop(at("replicasets"), "shop");
        agenda.note_stop(at("replicasets"), "data");
        agenda.note_progress(&at("replicasets"), "data");
        assert_eq!(agenda.take_work(), rewalk(["data"]));
    }

    #[test]
    fn a_stop_is_news_again_after_progress() {
        let agenda = Agenda::default();
        assert!(agenda.note_stop(Obstacle::Discovery, "shop"));
        assert!(!agenda.note_stop(Obstacle::Discovery, "shop"));
        agenda.note_progress(&Obstacle::Discovery, "");
        assert!(agenda.note_stop(Obstacle::Discovery, "shop"));
    }

    #[tokio::test(start_paused = true)]
    async fn deletions_share_one_sweep() {
        let agenda = Agenda::default();
        agenda.sweep_soon();
        tokio::time::advance(SWEEP_DELAY / 2).await;
        agenda.sweep_soon();
        assert_eq!(agenda.take_work(), rewalk([]));
        tokio::time::advance(SWEEP_DELAY / 2).await;
        assert_eq!(agenda.take_work(), Work::Sweep);
        assert_eq!(agenda.next_sweep(), None);
    }
}
