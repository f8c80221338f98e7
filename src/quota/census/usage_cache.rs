//! One evaluator over its view, remembering what it made of each state of each object.

use std::{
    collections::{HashMap, HashSet},
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;

use crate::cache::{Entry, Query, View};
use crate::quota::{
    Charge, Evaluator, Unknown, Usage,
    census::totals::{Count, countable},
};

/// A hash of the UID, and the resourceVersion.
type State = (u64, u64);
type Evaluated = Result<Arc<Usage>, Unknown>;

pub(in crate::quota) struct UsageCache {
    pub evaluator: Arc<dyn Evaluator>,
    pub view: View,
    hasher: RandomState,
    /// By namespace.
    memo: Mutex<HashMap<String, HashMap<State, Evaluated>>>,
    /// Most objects use the same as some other. Also the size after the last sweep.
    shared: Mutex<(HashSet<Arc<Usage>>, usize)>,
}

impl UsageCache {
    pub fn new(evaluator: Arc<dyn Evaluator>, view: View) -> Self {
        Self {
            evaluator,
            view,
            hasher: RandomState::new(),
            memo: Mutex::default(),
            shared: Mutex::default(),
        }
    }

    pub fn count(&self, namespace: &str) -> Count {
        let entries = self.view.entries(&Query::namespace(namespace))?;
        countable(&self.view)?;
        let now = Timestamp::now();
        let charges: Arc<[Charge]> = entries
            .into_iter()
            .map(|entry| self.charge(entry, now))
            .collect();
        let mut memo = self.memo.lock();
        // A count and the listener can race to remember a state that is gone.
        if let Some(known) = memo
            .get_mut(namespace)
            .filter(|known| known.len() > charges.len() + 16)
        {
            *known = charges
                .iter()
                .map(|charge| (self.state(&charge.object), charge.usage.clone()))
                .collect();
        }
        Ok(charges)
    }

    pub fn charge(&self, object: Entry, now: Timestamp) -> Charge {
        let state = self.state(&object);
        let known = self
            .memo
            .lock()
            .get(object.namespace())
            .and_then(|known| known.get(&state).cloned());
        let is_current = |usage: &Evaluated| {
            !usage
                .as_ref()
                .is_ok_and(|usage| usage.changes_at.is_some_and(|at| now > at))
        };
        if let Some(usage) = known.filter(|usage| state.1 != 0 && is_current(usage)) {
            return Charge { object, usage };
        }
        let mut charge = Charge::new(&*self.evaluator, object, now);
        charge.usage = charge.usage.map(|usage| self.share(usage));
        self.memo
            .lock()
            .entry(charge.object.namespace().into())
            .or_default()
            .insert(state, charge.usage.clone());
        charge
    }

    pub fn forget(&self, object: &Entry) {
        self.memo
            .lock()
            .get_mut(object.namespace())
            .map(|known| known.remove(&self.state(object)));
    }

    pub fn retain_namespaces(&self, keep: impl Fn(&str) -> bool) {
        self.memo.lock().retain(|namespace, _| keep(namespace));
    }

    fn state(&self, object: &Entry) -> State {
        (
            self.hasher.hash_one(object.uid()),
            object.resource_version(),
        )
    }

    fn share(&self, usage: Arc<Usage>) -> Arc<Usage> {
        let (shared, swept) = &mut *self.shared.lock();
        if shared.len() > 2 * *swept + 64 {
            shared.retain(|usage| Arc::strong_count(usage) > 1);
            *swept = shared.len();
        }
        shared.get(&usage).cloned().unwrap_or_else(|| {
            shared.insert(usage.clone());
            usage
        })
    }
}
