//! The part of the QuotaRule controller that puts rules in force.
//!
//! It is a task beside the reconciler, so that no write of a status holds a rule back.

use std::sync::Arc;

use futures::{StreamExt, stream};

use crate::{
    cache::Query,
    operator::{rules::Compiled, state::OperatorState},
};

/// One look at the rules covers up to this many changes that are waiting.
const BURST: usize = 1024;

/// Compiles each version of each rule once. While the rules cannot be read, that error stands in
/// their place, so that nobody takes it for there being none.
pub(in crate::operator) async fn keep_compiled(state: Arc<OperatorState>) {
    let stored = state.quota_rules.accept_stale();
    let changes = stream::select(stored.changes().map(|_| ()), stored.status_changes());
    let mut bursts = changes.ready_chunks(BURST);
    let mut compiled = Compiled::default();
    loop {
        let last_error = state.rules().err();
        match stored.entries(&Query::all()) {
            Ok(entries) => {
                let has_changed = compiled.update(&entries);
                if has_changed || last_error.is_some() {
                    state.set_rules(Ok(compiled.clone()));
                }
            }
            Err(error) if last_error.as_ref() == Some(&error) => {}
            Err(error) => state.set_rules(Err(error)),
        }
        if bursts.next().await.is_none() {
            return;
        }
    }
}
