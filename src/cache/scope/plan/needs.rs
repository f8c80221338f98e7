//! What the subscribers of a store need, added up so that a plan never has to look at them.

use std::collections::BTreeMap;

use crate::cache::scope::{AllExcept, Coverage, CoverageChange, Detail, Tally};

/// The sum of some coverages, each with the detail that it is needed in. `totals` is always the sum
/// of what each entry of `by_namespace` counts for.
#[derive(Default, Debug, PartialEq)]
pub(crate) struct Needs {
    /// No entry is all zeros.
    by_namespace: BTreeMap<String, InNamespace>,
    open: Tally<(AllExcept, Detail)>,
    totals: Totals,
}

/// How many need one namespace in each detail, by the way that they came to it.
#[derive(Default, Debug, Clone, Copy, PartialEq)]
struct InNamespace {
    named: Counts,
    matched: Counts,
}

/// For each detail, how many namespaces are needed...
#[derive(Default, Debug, PartialEq)]
struct Totals {
    /// ...in exactly that detail,
    exactly: Counts,
    /// in that detail or more,
    at_least: Counts,
    /// and the same through a glob or a selector.
    matched_at_least: Counts,
}

/// A number for each [`Detail`].
#[derive(Default, Debug, Clone, Copy, PartialEq)]
struct Counts([[i32; 2]; 2]);

impl Needs {
    /// Adds the need of a new subscriber.
    pub fn add(&mut self, coverage: &Coverage, detail: Detail) {
        for except in &coverage.all_except {
            self.open.add(&(except.clone(), detail));
        }
        self.count_names(coverage, detail, 1);
    }

    /// Takes in a change of one subscriber's coverage. Returns whether that can bear on the watches
    /// of namespaces which the change does not name.
    pub fn apply(&mut self, change: &CoverageChange, detail: Detail) -> bool {
        self.count_names(&change.gained, detail, 1);
        self.count_names(&change.lost, detail, -1);
        let mut reaches_further = false;
        for except in &change.gained.all_except {
            reaches_further |= self.open.add(&(except.clone(), detail));
        }
        for except in &change.lost.all_except {
            reaches_further |= self.open.remove(&(except.clone(), detail));
        }
        reaches_further
    }

    /// The namespaces that somebody has by name.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.by_namespace.keys().map(String::as_str)
    }

    /// Whether anybody needs this namespace.
    pub fn include(&self, namespace: &str) -> bool {
        self.open_in(namespace).next().is_some() || self.by_namespace.contains_key(namespace)
    }

    /// What those need who have a namespace by name, if there are any.
    pub fn by_name(&self, namespace: &str) -> Option<Detail> {
        let needed = self.by_namespace.get(namespace)?;
        needed.details().reduce(Detail::union)
    }

    /// The details of the coverages that have no end.
    pub fn open(&self) -> impl Iterator<Item = Detail> {
        self.open.items().map(|(_, detail)| *detail)
    }

    /// The details of the coverages that have no end and contain a namespace.
    pub fn open_in(&self, namespace: &str) -> impl Iterator<Item = Detail> {
        self.open
            .items()
            .filter(move |(all, _)| all.contains(namespace))
            .map(|(_, detail)| *detail)
    }

    /// The details in which namespaces are needed by name.
    pub fn details(&self) -> impl Iterator<Item = Detail> {
        self.totals.exactly.details()
    }

    /// How many namespaces are needed in this detail or more.
    pub fn namespaces_in(&self, detail: Detail) -> i32 {
        self.totals.at_least.of(detail)
    }

    /// How many of those were found by a glob or a selector.
    pub fn matched_in(&self, detail: Detail) -> i32 {
        self.totals.matched_at_least.of(detail)
    }

    fn count_names(&mut self, coverage: &Coverage, detail: Detail, step: i32) {
        for name in &coverage.named {
            self.update(name, |needed| needed.named.add(detail, step));
        }
        for name in &coverage.matched {
            self.update(name, |needed| needed.matched.add(detail, step));
        }
    }

    fn update(&mut self, namespace: &str, change: impl FnOnce(&mut InNamespace)) {
        let needed = self.by_namespace.entry(namespace.into()).or_default();
        self.totals.add(*needed, -1);
        change(needed);
        self.totals.add(*needed, 1);
        if *needed == InNamespace::default() {
            self.by_namespace.remove(namespace);
        }
    }
}

impl InNamespace {
    fn details(self) -> impl Iterator<Item = Detail> {
        self.named.details().chain(self.matched.details())
    }
}

impl Totals {
    fn add(&mut self, needed: InNamespace, step: i32) {
        for detail in Detail::ALL {
            if needed.details().any(|other| other == detail) {
                self.exactly.add(detail, step);
            }
            if needed.details().any(|other| other.includes(detail)) {
                self.at_least.add(detail, step);
            }
            if needed.matched.details().any(|other| other.includes(detail)) {
                self.matched_at_least.add(detail, step);
            }
        }
    }
}

impl Counts {
    fn of(self, detail: Detail) -> i32 {
        self.0[usize::from(detail.body)][usize::from(detail.managed_fields)]
    }

    fn add(&mut self, detail: Detail, step: i32) {
        self.0[usize::from(detail.body)][usize::from(detail.managed_fields)] += step;
    }

    /// Those whose number is not zero.
    fn details(self) -> impl Iterator<Item = Detail> {
        Detail::ALL
            .into_iter()
            .filter(move |detail| self.of(*detail) > 0)
    }
}
