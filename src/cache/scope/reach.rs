//! The bounds within which owners and quota follow what they need.

use std::{collections::BTreeSet, sync::Arc};

use super::{Filter, Namespaces};
use crate::connection::ResourceName;

/// Where code that picks its own resources may follow them: namespaces, less some resources.
/// The default is nowhere.
///
/// ```
/// use watchkeeper::cache::{Namespaces, Reach};
///
/// let reach = Reach::from(Namespaces::named(["shop"]));
/// assert_eq!(reach.namespaces_for(&"pods".parse()?), Namespaces::named(["shop"]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[must_use]
pub struct Reach(Vec<(Namespaces, BTreeSet<ResourceName>)>);

impl Reach {
    pub(in crate::cache) fn new(namespaces: Namespaces, excluded: BTreeSet<ResourceName>) -> Self {
        Self(vec![(namespaces, excluded)])
    }

    /// This and that. Each side's exclusions bind that side alone.
    pub fn union(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    /// Whether it is nowhere.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Where a resource may be followed.
    pub fn namespaces_for(&self, resource: &ResourceName) -> Namespaces {
        let allowed = self.allowing(resource).cloned();
        allowed.fold(Namespaces::none(), Namespaces::union)
    }

    /// The parts of [`namespaces_for`](Self::namespaces_for), each as often as it was given.
    pub(in crate::cache) fn filters_for(
        &self,
        resource: &ResourceName,
    ) -> impl Iterator<Item = Arc<Filter>> {
        self.allowing(resource)
            .flat_map(Namespaces::filters)
            .cloned()
    }

    fn allowing(&self, resource: &ResourceName) -> impl Iterator<Item = &Namespaces> {
        self.0
            .iter()
            .filter(move |(_, excluded)| !excluded.contains(resource))
            .map(|(namespaces, _)| namespaces)
    }
}

impl From<Namespaces> for Reach {
    fn from(namespaces: Namespaces) -> Self {
        Self::new(namespaces, BTreeSet::new())
    }
}
