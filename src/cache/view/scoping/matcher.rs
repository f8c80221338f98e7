//! Matches the globs and selectors of all views of a cache against the namespaces that exist.
//!
//! The ten views of a FollowSet have one filter between them, which is matched once. A change of a
//! namespace is tested against each filter, and wakes only the views that gain or lose it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, OnceLock},
};

use k8s_openapi::api::core::v1::Namespace;
use kube::core::PartialObjectMeta;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::cache::{Entry, State, Status, scope::Filter};

pub(in crate::cache::view) type Existing = PartialObjectMeta<Namespace>;

/// What a filter comes to.
#[derive(Debug, Clone, PartialEq)]
pub(in crate::cache::view) struct Matches {
    /// The namespaces that it selected when they were last known, if they ever were.
    pub names: Option<BTreeSet<String>>,
    /// Why they are not known now.
    pub problem: Option<Status>,
}

/// No other lock is taken under its own.
pub(in crate::cache::view) struct Matcher {
    state: Mutex<Matching>,
    /// The task that tells it of the namespaces.
    pub feeder: OnceLock<AbortOnDropHandle<()>>,
}

/// Each filter's matches are those of `existing`, or else have its error as their problem.
struct Matching {
    existing: Result<BTreeMap<String, Entry<Existing>>, Status>,
    filters: BTreeMap<Arc<Filter>, InUse>,
}

struct InUse {
    matches: watch::Sender<Matches>,
    subscriptions: usize,
}

/// Keeps one filter matched until it is dropped.
pub(in crate::cache::view) struct Subscription {
    matcher: Arc<Matcher>,
    filter: Arc<Filter>,
}

impl Matcher {
    pub fn new() -> Arc<Self> {
        let waiting = Status::new(State::Syncing, "waiting for the list of namespaces");
        Arc::new(Self {
            state: Mutex::new(Matching {
                existing: Err(waiting),
                filters: BTreeMap::new(),
            }),
            feeder: OnceLock::new(),
        })
    }

    pub fn subscribe(
        self: &Arc<Self>,
        filter: &Arc<Filter>,
    ) -> (Subscription, watch::Receiver<Matches>) {
        let mut state = self.state.lock();
        let Matching { existing, filters } = &mut *state;
        let in_use = filters.entry(filter.clone()).or_insert_with(|| InUse {
            matches: watch::Sender::new(Matches {
                names: existing.as_ref().ok().map(|all| selected(filter, all)),
                problem: existing.as_ref().err().cloned(),
            }),
            subscriptions: 0,
        });
        in_use.subscriptions += 1;
        let subscription = Subscription {
            matcher: self.clone(),
            filter: filter.clone(),
        };
        (subscription, in_use.matches.subscribe())
    }

    /// Takes all the namespaces that exist. While it has them already, it goes by their changes.
    pub fn set_known(&self, namespaces: Vec<Entry<Existing>>) {
        let mut state = self.state.lock();
        if state.existing.is_ok() {
            return;
        }
        let by_name = |entry: Entry<Existing>| (entry.name().to_owned(), entry);
        let existing = namespaces.into_iter().map(by_name).collect();
        for (filter, in_use) in &state.filters {
            in_use.matches.send_replace(Matches {
                names: Some(selected(filter, &existing)),
                problem: None,
            });
        }
        state.existing = Ok(existing);
    }

    /// Says why the namespaces are not known. What each filter has selected stays.
    pub fn set_unknown(&self, problem: Status) {
        let mut state = self.state.lock();
        if state.existing.as_ref().err() == Some(&problem) {
            return;
        }
        for in_use in state.filters.values() {
            in_use
                .matches
                .send_modify(|matches| matches.problem = Some(problem.clone()));
        }
        state.existing = Err(problem);
    }

    /// Takes the present state of one namespace, which is `None` if it has gone.
    pub fn update(&self, name: &str, namespace: Option<Entry<Existing>>) {
        let mut state = self.state.lock();
        let Ok(existing) = &mut state.existing else {
            return;
        };
        let before = match &namespace {
            Some(namespace) => existing.insert(name.into(), namespace.clone()),
            None => existing.remove(name),
        };
        if let (Some(before), Some(now)) = (&before, &namespace)
            && before.labels().eq(now.labels())
        {
            return;
        }
        for (filter, in_use) in &state.filters {
            let selects = |entry: &Entry<Existing>| filter.selects(entry);
            let is_selected = namespace.as_ref().is_some_and(selects);
            if is_selected == before.as_ref().is_some_and(selects) {
                continue;
            }
            in_use.matches.send_modify(|matches| {
                let names = matches.names.get_or_insert_default();
                if is_selected {
                    names.insert(name.into());
                } else {
                    names.remove(name);
                }
            });
        }
    }
}

fn selected(filter: &Filter, existing: &BTreeMap<String, Entry<Existing>>) -> BTreeSet<String> {
    let selected = existing.iter().filter(|(_, entry)| filter.selects(*entry));
    selected.map(|(name, _)| name.clone()).collect()
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut state = self.matcher.state.lock();
        let Some(in_use) = state.filters.get_mut(&self.filter) else {
            return;
        };
        in_use.subscriptions -= 1;
        if in_use.subscriptions == 0 {
            state.filters.remove(&self.filter);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cache::{Namespaces, codec::fixtures, record::Access};

    fn namespace(name: &str, team: &str) -> Entry<Existing> {
        let mut object = fixtures::object(&format!("/{name}"), 1);
        object["metadata"]["labels"] = serde_json::json!({"team": team});
        let access = Access {
            body: false,
            keep_decoded: false,
        };
        Entry::new(fixtures::record_of(&object), access)
    }

    fn of_team(matcher: &Arc<Matcher>, team: &str) -> (Subscription, watch::Receiver<Matches>) {
        let labelled = Namespaces::all().labelled(format!("team={team}").parse().unwrap());
        matcher.subscribe(labelled.filters().first().unwrap())
    }

    fn names(matches: &watch::Receiver<Matches>) -> Vec<String> {
        Vec::from_iter(matches.borrow().names.clone().unwrap())
    }

    #[test]
    fn a_namespace_wakes_only_the_filters_that_gain_or_lose_it() {
        let matcher = Matcher::new();
        matcher.set_known(vec![namespace("shop", "a"), namespace("web", "c")]);
        let teams = ["a", "b", "c"].map(|team| of_team(&matcher, team));
        matcher.update("shop", Some(namespace("shop", "b")));
        let woken = teams.each_ref().map(|(_, of)| of.has_changed().unwrap());
        assert_eq!(woken, [true, true, false]);
        let selected = teams.each_ref().map(|(_, of)| names(of).concat());
        assert_eq!(selected, ["", "shop", "web"]);
    }

    #[test]
    fn a_filter_keeps_its_namespaces_while_they_are_unknown() {
        let matcher = Matcher::new();
        let (_held, matches) = of_team(&matcher, "a");
        matcher.set_known(vec![namespace("shop", "a")]);
        matcher.set_unknown(Status::new(State::Forbidden, "no"));
        assert_eq!(names(&matches), ["shop"]);
        assert!(matches.borrow().problem.is_some());
    }

    #[test]
    fn a_filter_is_matched_once_and_until_its_last_subscription_ends() {
        let matcher = Matcher::new();
        let filters = || matcher.state.lock().filters.len();
        let first = of_team(&matcher, "a");
        let second = of_team(&matcher, "a");
        assert_eq!(filters(), 1);
        drop(first);
        assert_eq!(filters(), 1);
        drop(second);
        assert_eq!(filters(), 0);
    }
}
