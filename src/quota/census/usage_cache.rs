//! One evaluator over its view, remembering what it made of each state of each object.

use std::{
    collections::{HashMap, HashSet},
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use futures::StreamExt;
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;

use super::{
    observer::{Observer, UsageChange},
    totals::{Count, require_namespaced},
};
use crate::{
    cache::{Change, Entry, Query, View},
    quota::{
        evaluators::{Charge, Evaluator},
        values::{Unknown, Usage},
    },
};

/// How many states that are gone a namespace may remember before a count drops them.
const SPARE_STATES: usize = 16;

/// One state of one object.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct StateId {
    /// A hash, as the UID itself would take more memory than all else that is kept of an object.
    uid: u64,
    resource_version: u64,
}

type Evaluated = Result<Arc<Usage>, Unknown>;

/// Only the view says which objects exist. What is remembered here just saves evaluations, so
/// forgetting any of it is safe.
///
/// The two locks are never held together, nor while the evaluator runs.
pub(super) struct UsageCache {
    pub evaluator: Arc<dyn Evaluator>,
    pub view: View,
    hasher: RandomState,
    /// By namespace.
    remembered: Mutex<HashMap<String, HashMap<StateId, Evaluated>>>,
    interner: Mutex<Interner>,
}

impl UsageCache {
    pub fn new(evaluator: Arc<dyn Evaluator>, view: View) -> Self {
        Self {
            evaluator,
            view,
            hasher: RandomState::new(),
            remembered: Mutex::default(),
            interner: Mutex::default(),
        }
    }

    /// The charge of every object in a namespace.
    pub fn count(&self, namespace: &str) -> Count {
        let entries = self.view.entries(&Query::namespace(namespace))?;
        require_namespaced(&self.view)?;
        let now = Timestamp::now();
        let charges: Arc<[Charge]> = entries
            .into_iter()
            .map(|object| Charge {
                usage: self.usage(&object, now),
                object,
            })
            .collect();

        // A count and the listener can race to remember a state that is gone.
        let mut remembered = self.remembered.lock();
        if let Some(states) = remembered.get_mut(namespace)
            && states.len() > charges.len() + SPARE_STATES
        {
            *states = charges
                .iter()
                .map(|charge| (self.state_id(&charge.object), charge.usage.clone()))
                .collect();
        }
        Ok(charges)
    }

    pub fn retain_namespaces(&self, keep: impl Fn(&str) -> bool) {
        self.remembered
            .lock()
            .retain(|namespace, _| keep(namespace));
    }

    /// Tells the observer of every change that it wants.
    pub async fn listen(self: Arc<Self>, observer: Arc<dyn Observer>) {
        let mut changes = self.view.changes();
        while let Some(change) = changes.next().await {
            let namespace = change.entry().namespace();
            if observer.wants(namespace, &*self.evaluator) {
                observer.usage_changed(namespace, &*self.evaluator, &self.apply(&change));
            }
        }
    }

    fn apply<'a>(&self, change: &'a Change) -> UsageChange<'a> {
        let now = Timestamp::now();
        match change {
            Change::Added(object) => UsageChange::Added {
                object,
                usage: self.usage(object, now).ok(),
            },
            Change::Updated { old, new } => {
                let change = UsageChange::Updated {
                    old: self.usage(old, now).ok(),
                    new: self.usage(new, now).ok(),
                };
                self.forget(old);
                change
            }
            Change::Deleted(last) | Change::Unfollowed(last) => {
                self.forget(last);
                UsageChange::Removed
            }
        }
    }

    fn usage(&self, object: &Entry, now: Timestamp) -> Evaluated {
        let id = self.state_id(object);
        if let Some(usage) = self.recall(object.namespace(), id, now) {
            return usage;
        }
        let mut usage = Charge::new(&*self.evaluator, object.clone(), now).usage;
        if let Ok(usage) = &mut usage {
            self.interner.lock().intern(usage);
        }
        let mut remembered = self.remembered.lock();
        let states = remembered.entry(object.namespace().into()).or_default();
        states.insert(id, usage.clone());
        usage
    }

    fn recall(&self, namespace: &str, id: StateId, now: Timestamp) -> Option<Evaluated> {
        // Without a resourceVersion, one state cannot be told from the next.
        if id.resource_version == 0 {
            return None;
        }
        let remembered = self.remembered.lock();
        match remembered.get(namespace)?.get(&id)? {
            Ok(usage) if usage.changes_at.is_some_and(|at| now > at) => None,
            evaluated => Some(evaluated.clone()),
        }
    }

    fn forget(&self, object: &Entry) {
        let id = self.state_id(object);
        let mut remembered = self.remembered.lock();
        if let Some(states) = remembered.get_mut(object.namespace()) {
            states.remove(&id);
        }
    }

    fn state_id(&self, object: &Entry) -> StateId {
        StateId {
            uid: self.hasher.hash_one(object.uid()),
            resource_version: object.resource_version(),
        }
    }
}

/// Most objects use the same as some other, so equal usages share one allocation.
#[derive(Default)]
struct Interner {
    usages: HashSet<Arc<Usage>>,
    size_after_sweep: usize,
}

impl Interner {
    /// Replaces a usage by the equal one that is known, if there is one.
    fn intern(&mut self, usage: &mut Arc<Usage>) {
        // Sweeping only when the size has doubled keeps the cost of a call constant on average.
        if self.usages.len() > 2 * self.size_after_sweep + 64 {
            self.usages.retain(|usage| Arc::strong_count(usage) > 1);
            self.size_after_sweep = self.usages.len();
        }
        match self.usages.get(usage) {
            Some(known) => *usage = known.clone(),
            None => {
                self.usages.insert(usage.clone());
            }
        }
    }
}
