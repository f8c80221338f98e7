//! What the builder hands to a worker: a controller with its types erased.

use std::{fmt, sync::Arc, time::Duration};

use futures::future::BoxFuture;

use super::{
    action::Action,
    key::Key,
    queue::{Backoff, RateLimit},
    sources::Source,
    views::Views,
};
use crate::{
    BoxError,
    cache::{Cache, View},
    cluster::Right,
    controller::leader::gate::{Duties, RunsOn},
};

/// The author's reconciler, with its context.
pub(super) type Reconcile =
    dyn Fn(Key) -> BoxFuture<'static, Result<Action, BoxError>> + Send + Sync;

/// Hears of each failure, and may say what follows it.
pub(super) type ErrorHook = dyn Fn(&Key, &BoxError) -> Option<Action> + Send + Sync;

/// A controller that is ready for [`Runtime::add`](crate::controller::Runtime::add).
#[must_use]
pub struct Runnable {
    pub(super) plan: Plan,
    pub(super) reconcile: Arc<Reconcile>,
}

impl Runnable {
    pub(in crate::controller) fn name(&self) -> &str {
        &self.plan.name
    }

    /// What it is known to write through this cache's connection.
    pub(in crate::controller) fn rights(&self, cache: &Cache) -> Vec<Right> {
        let mut rights = Vec::new();
        for writing in &self.plan.writings {
            if writing.view.cache().server() != cache.server() {
                continue;
            }
            let right = Right::within(&writing.view, writing.verbs);
            rights.push(match writing.subresource {
                Some(subresource) => right.subresource(subresource),
                None => right,
            });
        }
        rights
    }

    /// Has its views keep to the replica's shards, as far as they can.
    pub(in crate::controller) fn divide_views(&self, duties: &Duties) {
        match &duties.holdings {
            Some(holdings) if self.plan.runs_on == RunsOn::Holder => {
                self.plan.views.divide(holdings.filter())
            }
            Some(_) => self.plan.views.need_whole(),
            None => {}
        }
    }

    pub(in crate::controller) fn rename(&mut self, name: &str) {
        name.clone_into(&mut self.plan.name);
    }
}

impl fmt::Debug for Runnable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Runnable").field(&self.plan.name).finish()
    }
}

/// Requests about the objects of a view, beside those that keep the view.
pub(super) struct Writing {
    pub view: View,
    pub subresource: Option<&'static str>,
    pub verbs: &'static [&'static str],
}

impl Writing {
    pub fn of<K>(view: &View<K>, verbs: &'static [&'static str]) -> Self {
        Self {
            view: view.cast(),
            subresource: None,
            verbs,
        }
    }

    pub fn of_children<K>(view: &View<K>) -> Self {
        Self::of(view, &["get", "create", "patch", "delete"])
    }
}

/// A controller's settings. The builder's methods say what each one means.
pub(super) struct Plan {
    pub name: String,
    pub views: Views,
    pub sources: Vec<Source>,
    pub writings: Vec<Writing>,
    pub resync: Option<Duration>,
    pub concurrency: usize,
    pub timeout: Option<Duration>,
    pub backoff: Backoff,
    pub debounce: Duration,
    pub rate_limit: Option<RateLimit>,
    pub on_error: Option<Arc<ErrorHook>>,
    pub hang_after: Duration,
    pub runs_on: RunsOn,
}

impl Plan {
    /// The defaults.
    pub fn new(name: String, primary: View) -> Self {
        Self {
            name,
            views: Views::new(primary),
            sources: Vec::new(),
            writings: Vec::new(),
            resync: None,
            concurrency: 4,
            timeout: None,
            backoff: Backoff {
                min: Duration::from_millis(5),
                max: Duration::from_secs(1000),
            },
            debounce: Duration::ZERO,
            rate_limit: None,
            on_error: None,
            hang_after: Duration::from_secs(60),
            runs_on: RunsOn::Holder,
        }
    }
}
