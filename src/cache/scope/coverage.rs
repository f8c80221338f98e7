//! A set of namespaces as it stands now, with its globs and selectors worked out.

use std::collections::BTreeSet;

use super::glob::any_matches;

/// A set of namespaces that a name alone can be tested against.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Coverage {
    /// Each element is every namespace but those that match its patterns.
    pub all_except: Vec<BTreeSet<String>>,
    /// Given by name, whether or not they exist.
    pub named: BTreeSet<String>,
    /// Found by a glob or a label selector.
    pub matched: BTreeSet<String>,
}

impl Coverage {
    pub fn all() -> Self {
        Self {
            all_except: vec![BTreeSet::new()],
            ..Self::default()
        }
    }

    pub fn contains(&self, namespace: &str) -> bool {
        self.all_except
            .iter()
            .any(|exclude| !any_matches(exclude, namespace))
            || self.named.contains(namespace)
            || self.matched.contains(namespace)
    }

    pub fn is_all(&self) -> bool {
        self.all_except.iter().any(BTreeSet::is_empty)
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
}
