//! A set of namespaces as it stands now, with its globs and selectors worked out.

use std::collections::BTreeSet;

use super::{ShardSet, Tally, glob::any_matches};

/// A set of namespaces that a name alone can be tested against.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Coverage {
    pub all_except: BTreeSet<AllExcept>,
    /// Given by name, whether or not they exist.
    pub named: BTreeSet<String>,
    /// Found by a glob or a label selector.
    pub matched: BTreeSet<String>,
}

/// Every namespace but those that match a pattern, or are in other shards.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct AllExcept {
    patterns: BTreeSet<String>,
    shards: Option<ShardSet>,
}

impl AllExcept {
    pub fn matching(patterns: BTreeSet<String>) -> Self {
        Self {
            patterns,
            shards: None,
        }
    }

    pub fn contains(&self, namespace: &str) -> bool {
        !any_matches(&self.patterns, namespace)
            && self
                .shards
                .as_ref()
                .is_none_or(|shards| shards.contains(namespace))
    }
}

impl Coverage {
    pub fn all() -> Self {
        Self {
            all_except: [AllExcept::default()].into(),
            ..Self::default()
        }
    }

    pub fn contains(&self, namespace: &str) -> bool {
        self.all_except.iter().any(|all| all.contains(namespace)) || self.has_name(namespace)
    }

    /// Whether a namespace is among its [`names`](Self::names).
    pub fn has_name(&self, namespace: &str) -> bool {
        self.named.contains(namespace) || self.matched.contains(namespace)
    }

    pub fn is_all(&self) -> bool {
        self.all_except.contains(&AllExcept::default())
    }

    /// Whether it has no end, and so takes a cluster-wide watch.
    pub fn is_open(&self) -> bool {
        !self.all_except.is_empty()
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.named.union(&self.matched)
    }

    pub fn confined_to(&self, allowed: &BTreeSet<String>) -> Self {
        Self {
            named: allowed
                .iter()
                .filter(|name| self.contains(name))
                .cloned()
                .collect(),
            ..Self::default()
        }
    }

    /// The part of it that is in these shards. With none, it takes no watch.
    pub fn within(&self, shards: &ShardSet) -> Self {
        if shards.shards.is_empty() {
            return Self::default();
        }
        let names = |all: &BTreeSet<String>| {
            all.iter()
                .filter(|name| shards.contains(name))
                .cloned()
                .collect()
        };
        let narrowed = |all: &AllExcept| AllExcept {
            patterns: all.patterns.clone(),
            shards: Some(shards.clone()),
        };
        Self {
            all_except: self.all_except.iter().map(narrowed).collect(),
            named: names(&self.named),
            matched: names(&self.matched),
        }
    }

    /// What turns this into `other`.
    pub fn change_to(&self, other: &Self) -> CoverageChange {
        CoverageChange {
            gained: other.without(self),
            lost: self.without(other),
        }
    }

    /// Makes a change, and returns the part of it that made a difference.
    pub fn apply(&mut self, mut change: CoverageChange) -> CoverageChange {
        let CoverageChange { gained, lost } = &mut change;
        edit(
            &mut self.all_except,
            &mut gained.all_except,
            &mut lost.all_except,
        );
        edit(&mut self.named, &mut gained.named, &mut lost.named);
        edit(&mut self.matched, &mut gained.matched, &mut lost.matched);
        change
    }

    fn extend(&mut self, other: Self) {
        self.all_except.extend(other.all_except);
        self.named.extend(other.named);
        self.matched.extend(other.matched);
    }

    fn without(&self, other: &Self) -> Self {
        Self {
            all_except: &self.all_except - &other.all_except,
            named: &self.named - &other.named,
            matched: &self.matched - &other.matched,
        }
    }
}

/// Leaves in `gained` and `lost` what has entered and left `set`.
fn edit<T: Ord + Clone>(set: &mut BTreeSet<T>, gained: &mut BTreeSet<T>, lost: &mut BTreeSet<T>) {
    gained.retain(|item| set.insert(item.clone()));
    lost.retain(|item| set.remove(item));
}

/// The elements that enter and leave each field of a [`Coverage`]. A namespace that leaves one
/// field may still be covered through another.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct CoverageChange {
    pub gained: Coverage,
    pub lost: Coverage,
}

impl CoverageChange {
    /// Whether it can bear on namespaces other than its [`names`](Self::names).
    pub fn is_open(&self) -> bool {
        self.gained.is_open() || self.lost.is_open()
    }

    pub fn names(&self) -> BTreeSet<&str> {
        let names = self.gained.names().chain(self.lost.names());
        names.map(String::as_str).collect()
    }
}

/// The union of coverages that come and go. A change costs as much as the coverages in it.
#[derive(Default)]
pub(crate) struct CoverageUnion {
    all_except: Tally<AllExcept>,
    named: Tally<String>,
    matched: Tally<String>,
}

impl CoverageUnion {
    /// Each of `removed` has to have been added by an earlier call.
    pub fn edit(&mut self, added: Vec<Coverage>, removed: Vec<Coverage>) -> CoverageChange {
        let mut gained = Coverage::default();
        for mut part in added {
            part.all_except.retain(|item| self.all_except.add(item));
            part.named.retain(|item| self.named.add(item));
            part.matched.retain(|item| self.matched.add(item));
            gained.extend(part);
        }
        let mut lost = Coverage::default();
        for mut part in removed {
            part.all_except.retain(|item| self.all_except.remove(item));
            part.named.retain(|item| self.named.remove(item));
            part.matched.retain(|item| self.matched.remove(item));
            lost.extend(part);
        }
        CoverageChange { gained, lost }
    }

    pub fn coverage(&self) -> Coverage {
        Coverage {
            all_except: self.all_except.items().cloned().collect(),
            named: self.named.items().cloned().collect(),
            matched: self.matched.items().cloned().collect(),
        }
    }
}
