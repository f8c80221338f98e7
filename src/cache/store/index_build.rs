//! Builds an index while the store goes on being read and written.
//!
//! The index joins its table empty, and follows every write from then on. What the table held at
//! that moment is its [`Backlog`]. A builder runs the user's function on those records with the
//! store unlocked, and locks it only to file a batch of those that are still there. So a build ends
//! however fast writes come.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    thread,
};

use tokio::{
    runtime::{Handle, RuntimeFlavor},
    task::block_in_place,
};

use super::{index_table::Backlog, query::Index, shared::Store};

/// How many records are filed under one lock.
const BATCH: usize = 256;

impl Store {
    /// Builds an index on this thread, or waits for whoever is building it.
    pub fn build_index(&self, index: &Index) {
        if let Some(backlog) = self.backlog_of(index) {
            block_this_task_alone(|| self.work_off(index, &backlog));
        }
    }

    /// Builds an index on a blocking thread, which goes on if this is cancelled. It builds nothing
    /// if the cache's runtime is shutting down.
    pub async fn build_index_aside(self: &Arc<Self>, index: &Index) {
        let Some(backlog) = self.backlog_of(index) else {
            return;
        };
        let turn = backlog.turn.clone().lock_owned().await;
        if self.state.read().table.has_index(index) {
            return;
        }
        let store = self.clone();
        let index = index.clone();
        let build = self.context.runtime.spawn_blocking(move || {
            store.work_off(&index, &backlog);
            drop(turn);
        });
        if let Err(error) = build.await {
            tracing::debug!(%error, "an index was not built");
        }
    }

    /// `None` if the index is built.
    fn backlog_of(&self, index: &Index) -> Option<Arc<Backlog>> {
        if self.state.read().table.has_index(index) {
            return None;
        }
        self.state.write().table.begin_index(index)
    }

    /// Whoever comes second waits for the lock, and finds nothing left.
    fn work_off(&self, index: &Index, backlog: &Backlog) {
        let mut records = backlog.records.lock();
        while !records.is_empty() {
            let rest = records.len().saturating_sub(BATCH);
            let batch = records.drain(rest..);
            let keyed = batch.map(|record| (index.0.keys(&record), record));
            let keyed = keyed.collect();
            self.state.write().table.file(index, keyed);
        }
        self.state.write().table.finish_index(index);
    }
}

/// Runs `work` on this thread. If that is a worker of a multi-thread runtime, its other tasks move on without it.
fn block_this_task_alone(work: impl Fn()) {
    let is_multi_thread = Handle::try_current()
        .is_ok_and(|runtime| runtime.runtime_flavor() == RuntimeFlavor::MultiThread);
    // In a `LocalSet`, tokio refuses with a panic, and has no way to ask first. Most of those run on
    // the main thread, which is never a worker. For the others the panic has to be caught.
    let may_be_worker = is_multi_thread && thread::current().name() != Some("main");
    if may_be_worker && cfg!(panic = "unwind") {
        let ended = catch_unwind(AssertUnwindSafe(|| block_in_place(&work)));
        if ended.is_ok() {
            return;
        }
    }
    work();
}
