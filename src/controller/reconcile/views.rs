//! The views that a controller reads, and whether a reconcile can rely on them.

use std::{cmp::Reverse, collections::BTreeMap, fmt};

use futures::{Stream, StreamExt, future::join_all, stream};

use super::key::Key;
use crate::{
    cache::{ShardFilter, State, Status, View},
    connection::{ResourceName, writes::Write},
};

/// Every view that was given to the builder. The primary one is first, so there is at least one.
#[derive(Clone)]
pub(super) struct Views(Vec<(View, Need, Span)>);

/// Whether a controller can do without a view while its resource is not served.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Need {
    Required,
    Optional,
}

/// Where the objects of a view may be that bear on a key.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Span {
    KeysNamespace,
    AnyNamespace,
}

/// A view that cannot be read.
#[derive(PartialEq)]
pub(super) struct Unready {
    resource: ResourceName,
    pub status: Status,
}

impl fmt::Display for Unready {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is {}", self.resource, self.status)
    }
}

impl Views {
    pub fn new(primary: View) -> Self {
        Self(vec![(primary, Need::Required, Span::KeysNamespace)])
    }

    pub fn add(&mut self, view: View, need: Need, span: Span) {
        self.0.push((view, need, span));
    }

    pub fn primary(&self) -> &View {
        &self.0[0].0
    }

    pub fn iter(&self) -> impl Iterator<Item = &View> {
        self.0.iter().map(|(view, ..)| view)
    }

    /// All but the optional ones whose resource is not served.
    pub fn present(&self) -> impl Iterator<Item = &View> {
        let is_absent = |view: &View| view.status().state == State::NotFound;
        let views = self.0.iter();
        let present =
            views.filter(move |(view, need, _)| *need == Need::Required || !is_absent(view));
        present.map(|(view, ..)| view)
    }

    /// Yields after the status or the scope of one of them has changed.
    pub fn status_changes(&self) -> impl Stream<Item = ()> + Unpin + use<> {
        stream::select_all(self.iter().map(View::status_changes))
    }

    /// The view in the worst state, and the first of those, unless all can be read.
    pub fn worst(&self) -> Option<Unready> {
        self.present()
            .map(|view| (view, view.status()))
            .filter(|(_, status)| !status.state.is_ready())
            .min_by_key(|(_, status)| Reverse(status.state))
            .map(|(view, status)| Unready {
                resource: view.resource().clone(),
                status,
            })
    }

    /// Whether no key may start. A view that is forbidden somewhere, or cannot list a namespace that
    /// has joined it, or is listing a shard, holds back only the keys there.
    pub fn pause_every_key(&self) -> bool {
        self.present().any(|view| {
            let state = view.status().state;
            let is_local = || match state {
                State::Forbidden => true,
                State::Syncing if view.is_sharded() => true,
                _ => view.lacks_only_failing_lists(),
            };
            !state.is_ready() && !is_local()
        })
    }

    /// Whether all of them can be read where this key is.
    pub fn are_ready_for(&self, key: &Key) -> bool {
        self.present()
            .all(|view| self.is_ready_in(view, &key.namespace))
    }

    fn is_ready_in(&self, view: &View, namespace: &str) -> bool {
        // The reconciler of a cluster-scoped object may read any namespace.
        if namespace.is_empty() {
            return view.status().state.is_ready();
        }
        match view.status_in(namespace) {
            Some(status) => status.state.is_ready(),
            None => view.status().state.is_ready() && !self.is_about_to_follow(view, namespace),
        }
    }

    /// Views with the same glob or selector each take up a new namespace in their own time.
    fn is_about_to_follow(&self, view: &View, namespace: &str) -> bool {
        if self.primary().status_in(namespace).is_none() {
            return false;
        }
        let asked = view.asked_namespaces();
        asked.needs_namespace_list() && asked == self.primary().asked_namespaces()
    }

    /// Has those that bear only on a key's own namespace keep to the replica's shards.
    pub fn divide(&self, filter: &ShardFilter) {
        for (view, _, span) in &self.0 {
            if *span == Span::AnyNamespace {
                view.need_whole();
            }
        }
        for view in self.iter() {
            filter.lead(view);
        }
    }

    pub fn need_whole(&self) {
        for view in self.iter() {
            view.need_whole();
        }
    }

    /// Resolves once they are fit to take a shard over: they show what anybody has written so far.
    pub async fn show_present(&self, is_gained: impl Fn(&str) -> bool) {
        let mut changes = self.primary().status_changes();
        while self.primary().served().is_none() && changes.next().await.is_some() {}
        // Only discovery tells that the children of a key may be in any namespace.
        if self
            .primary()
            .served()
            .is_some_and(|served| !served.namespaced)
        {
            self.need_whole();
        }
        let shown = Vec::from_iter(self.iter().map(|view| view.shows_present(&is_gained)));
        join_all(shown).await;
    }

    /// Resolves once the caches of these views show every one of `writes` that they ever will.
    pub async fn show(&self, writes: &[Write]) {
        let caches = self
            .iter()
            .map(|view| (view.cache().server(), view.cache()));
        for cache in BTreeMap::from_iter(caches).into_values() {
            cache.shown(writes).await;
        }
    }
}
