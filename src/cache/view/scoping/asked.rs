//! The filters that one view has been asked to follow, and what their changes mean for its store.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tokio_util::task::AbortOnDropHandle;

use super::matcher::{Matches, Subscription};
use crate::cache::{
    Namespaces, Status,
    scope::{Coverage, Filter, Tally},
    store::Rescope,
};

/// A filter may be added more than once, and stays until it has been removed as often.
///
/// The view's subscriber asks for the coverage of each filter, and for `lingering`, provided that
/// it is given each [`Rescope`] that is returned here.
#[derive(Default)]
pub(in crate::cache::view) struct Asked {
    filters: Tally<Arc<Filter>>,
    /// Those of `filters` that have a glob or a selector.
    tracked: BTreeMap<Arc<Filter>, Box<Tracked>>,
    /// For those of `tracked` that may be incomplete, the cause.
    problems: BTreeMap<Arc<Filter>, Status>,
    /// Those of `tracked` whose first answer is still to come.
    awaited: BTreeSet<Arc<Filter>>,
    /// What was removed while a filter was awaited. It stays until none is, so that the overlap is
    /// not listed again.
    lingering: Vec<Coverage>,
}

struct Tracked {
    coverage: Coverage,
    _tracking: Tracking,
}

/// What brings a view the changes of one filter's matches.
pub(in crate::cache::view) struct Tracking {
    pub _subscription: Subscription,
    pub _task: AbortOnDropHandle<()>,
}

impl Asked {
    pub fn namespaces(&self) -> Namespaces {
        Namespaces::of_filters(self.filters.items().cloned())
    }

    /// The filters to add and those to remove, in order to have exactly these namespaces.
    pub fn difference_to(&self, wanted: &Namespaces) -> (Vec<Arc<Filter>>, Vec<Arc<Filter>>) {
        let wanted = wanted.filters();
        let added = wanted
            .iter()
            .filter(|filter| !self.filters.contains(filter));
        let removed = self
            .filters
            .items()
            .filter(|filter| !wanted.contains(*filter));
        (added.cloned().collect(), removed.cloned().collect())
    }

    /// Adds and then removes filters. `track` is called for each new one that has a glob or a
    /// selector. `None` if the filters are the same afterwards.
    pub fn edit(
        &mut self,
        mut added: Vec<Arc<Filter>>,
        mut removed: Vec<Arc<Filter>>,
        track: impl Fn(&Arc<Filter>) -> (Tracking, Matches),
    ) -> Option<Rescope> {
        added.retain(|filter| self.filters.add(filter));
        removed.retain(|filter| self.filters.remove(filter));
        if added.is_empty() && removed.is_empty() {
            return None;
        }
        let mut coverages = Vec::new();
        for filter in added {
            if !filter.needs_list() {
                coverages.push(filter.fixed_coverage());
                continue;
            }
            let (tracking, matches) = track(&filter);
            let coverage = self.take_in(&filter, matches);
            coverages.push(coverage.clone());
            let tracked = Tracked {
                coverage,
                _tracking: tracking,
            };
            self.tracked.insert(filter, Box::new(tracked));
        }
        for filter in removed {
            self.problems.remove(&filter);
            self.awaited.remove(&filter);
            self.lingering.push(match self.tracked.remove(&filter) {
                Some(tracked) => tracked.coverage,
                None => filter.fixed_coverage(),
            });
        }
        Some(self.rescope(coverages, Vec::new()))
    }

    /// Takes what a filter has come to. `None` if that is no news, or the filter has gone.
    pub fn resolve(&mut self, filter: &Arc<Filter>, matches: Matches) -> Option<Rescope> {
        if !self.tracked.contains_key(filter) {
            return None;
        }
        let has_same_problem = self.problems.get(filter) == matches.problem.as_ref();
        let coverage = self.take_in(filter, matches);
        let tracked = self.tracked.get_mut(filter)?;
        if has_same_problem && coverage == tracked.coverage {
            return None;
        }
        let change = tracked.coverage.change_to(&coverage);
        tracked.coverage = coverage;
        Some(self.rescope(vec![change.gained], vec![change.lost]))
    }

    /// Notes how far a filter's matches can be trusted, and returns what it covers with them.
    fn take_in(&mut self, filter: &Arc<Filter>, Matches { names, problem }: Matches) -> Coverage {
        // What an earlier filter covered must not linger behind a lasting failure.
        let has_failed = problem
            .as_ref()
            .is_some_and(|cause| cause.state.is_failed());
        if names.is_none() && !has_failed {
            self.awaited.insert(filter.clone());
        } else {
            self.awaited.remove(filter);
        }
        match problem {
            Some(problem) => self.problems.insert(filter.clone(), problem),
            None => self.problems.remove(filter),
        };
        filter.coverage(names.unwrap_or_default())
    }

    fn rescope(&mut self, added: Vec<Coverage>, mut removed: Vec<Coverage>) -> Rescope {
        if self.awaited.is_empty() {
            removed.extend(std::mem::take(&mut self.lingering));
        }
        Rescope {
            added,
            removed,
            active: !self.filters.is_empty(),
            unresolved: self.problems.values().next().cloned(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cache::{State, view::scoping::Matcher};

    fn set(asked: &mut Asked, namespaces: &Namespaces) -> Rescope {
        let matcher = Matcher::new();
        let track = |filter: &Arc<Filter>| {
            let (subscription, matches) = matcher.subscribe(filter);
            let tracking = Tracking {
                _subscription: subscription,
                _task: AbortOnDropHandle::new(tokio::spawn(async {})),
            };
            (tracking, matches.borrow().clone())
        };
        let (added, removed) = asked.difference_to(namespaces);
        asked.edit(added, removed, track).unwrap()
    }

    /// Goes from `shop` to a glob, and returns what is removed with the glob's first matches.
    fn removed_with(first_matches: Matches) -> Vec<String> {
        let mut asked = Asked::default();
        set(&mut asked, &Namespaces::named(["shop"]));
        let glob = Namespaces::matching(["sh*"]).unwrap();
        assert_eq!(set(&mut asked, &glob).removed, []);
        let rescope = asked.resolve(glob.filters().first().unwrap(), first_matches);
        let removed = rescope.unwrap().removed;
        removed.iter().flat_map(Coverage::names).cloned().collect()
    }

    #[tokio::test]
    async fn what_was_followed_stays_until_a_new_glob_is_matched() {
        let matched = Matches {
            names: Some(["shed".into()].into()),
            problem: None,
        };
        assert_eq!(removed_with(matched), ["shop"]);
    }

    #[tokio::test]
    async fn what_was_followed_does_not_linger_behind_a_glob_that_has_failed() {
        let failed = Matches {
            names: None,
            problem: Some(Status::new(State::Forbidden, "no")),
        };
        assert_eq!(removed_with(failed), ["shop"]);
    }
}
