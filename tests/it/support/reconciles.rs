//! A reconciler that only notes what it was asked to reconcile.

use std::{convert::Infallible, sync::Arc};

use parking_lot::Mutex;
use watchkeeper::controller::{Action, Controller, Key, Runnable};

use super::*;

/// What reconciles have noted, in order. Clones share the lines, which are locked only briefly.
#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    pub fn note(&self, line: impl Into<String>) {
        self.0.lock().push(line.into());
    }

    pub fn lines(&self) -> Vec<String> {
        self.0.lock().clone()
    }

    pub fn count(&self, line: &str) -> usize {
        self.0.lock().iter().filter(|seen| *seen == line).count()
    }

    /// The controller, with a reconciler that notes the name of each key.
    pub fn job<K: 'static>(&self, controller: Controller<K>) -> Runnable {
        let note = async |key: Key, log: Arc<Log>| {
            log.note(key.name);
            Ok::<_, Infallible>(Action::await_change())
        };
        controller.reconcile_keys(note, Arc::new(self.clone()))
    }

    /// Waits until `cause` has led to a reconcile of `name`.
    pub async fn wakes(&self, name: &str, cause: impl Future) {
        let before = self.count(name);
        cause.await;
        eventually(&format!("{name} is reconciled"), async || {
            self.count(name) > before
        })
        .await;
    }

    /// Waits until there have been reconciles, and then none for a second.
    pub async fn settles(&self) {
        eventually("reconciles have stopped", async || {
            let before = self.lines().len();
            tokio::time::sleep(seconds(1)).await;
            before > 0 && self.lines().len() == before
        })
        .await;
    }
}
