//! The objects that were deleted lately. One that came and went between two batches is in no count,
//! and would otherwise stay reserved until its time is up.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use futures::StreamExt;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    cache::{Change, View},
    quota::{
        census::Counter,
        evaluators::{Evaluator, EvaluatorId},
    },
};

/// Longer than a reservation lives.
const REMEMBER: Duration = Duration::from_secs(60);

/// Listens to the views of some evaluators. A UID counts as deleted only while no count shows it, so
/// remembering one for too long does no harm. Forgetting one only keeps a reservation for longer.
///
/// `listeners` is taken before the counter's locks. Nothing is locked while `uids` is held.
#[derive(Default)]
pub(super) struct RecentDeletes {
    listeners: Mutex<HashMap<EvaluatorId, Listener>>,
    uids: Arc<Mutex<Generations>>,
}

struct Listener {
    _held_for_its_id: Arc<dyn Evaluator>,
    _task: AbortOnDropHandle<()>,
}

impl RecentDeletes {
    /// Listens to exactly these evaluators, as far as they have a view.
    pub fn listen_to(&self, evaluators: &[Arc<dyn Evaluator>], counter: &Counter) {
        let mut listeners = self.listeners.lock();
        let mut before = std::mem::take(&mut *listeners);
        for evaluator in evaluators {
            let id = EvaluatorId::of(evaluator);
            if listeners.contains_key(&id) {
                continue;
            }
            if let Some(listener) = before.remove(&id) {
                listeners.insert(id, listener);
            } else if let Some(view) = counter.view(evaluator) {
                let task = tokio::spawn(listen(view, self.uids.clone()));
                let listener = Listener {
                    _held_for_its_id: evaluator.clone(),
                    _task: AbortOnDropHandle::new(task),
                };
                listeners.insert(id, listener);
            }
        }
    }

    pub fn contains(&self, uid: &str) -> bool {
        self.uids.lock().contains(uid)
    }
}

async fn listen(view: View, uids: Arc<Mutex<Generations>>) {
    let mut changes = view.changes();
    while let Some(change) = changes.next().await {
        let now = Instant::now();
        let mut uids = uids.lock();
        uids.age(now);
        if let Change::Deleted(object) = change {
            uids.young.insert(object.uid().into());
        }
    }
}

/// A set that keeps each member for at least [`REMEMBER`].
///
/// A cache crate would keep a time for each member and bring a dependency, for an exact expiry and
/// a bound on the size, neither of which is wanted here.
struct Generations {
    young_since: Instant,
    young: BTreeSet<String>,
    old: BTreeSet<String>,
}

impl Default for Generations {
    fn default() -> Self {
        Self {
            young_since: Instant::now(),
            young: BTreeSet::new(),
            old: BTreeSet::new(),
        }
    }
}

impl Generations {
    fn age(&mut self, now: Instant) {
        if now - self.young_since > REMEMBER {
            self.old = std::mem::take(&mut self.young);
            self.young_since = now;
        }
    }

    fn contains(&self, uid: &str) -> bool {
        self.young.contains(uid) || self.old.contains(uid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uid_is_kept_for_two_generations() {
        let mut uids = Generations::default();
        let start = uids.young_since;
        uids.young.insert("u".into());
        let kept = [60, 61, 121, 122].map(|second| {
            uids.age(start + Duration::from_secs(second));
            uids.contains("u")
        });
        assert_eq!(kept, [true, true, true, false]);
    }
}
