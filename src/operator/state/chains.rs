//! Chains of owners as the labels of series.

use crate::{
    cache::Entry,
    owners::{self, ObjectId, Resolver, capped},
};

/// An object as label values.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Labels {
    pub group: String,
    pub kind: String,
    pub name: String,
}

impl From<&ObjectId> for Labels {
    fn from(id: &ObjectId) -> Self {
        Self {
            group: capped(id.group()).into(),
            kind: capped(&id.kind).into(),
            name: capped(&id.name).into(),
        }
    }
}

/// What the metrics say of the chain above a pod.
pub(super) struct Chain {
    pub state: owners::State,
    pub owner: Labels,
    pub workload: Labels,
    /// Whether every object with the same owners has this chain too.
    pub holds_for_siblings: bool,
}

/// Resolves the pods of one namespace. Siblings are neighbours, and share one walk.
pub(super) struct Chains<'a> {
    resolver: &'a Resolver,
    /// The pod that was walked last, and its chain.
    last: Option<(Entry, Chain)>,
}

impl<'a> Chains<'a> {
    pub fn new(resolver: &'a Resolver) -> Self {
        Self {
            resolver,
            last: None,
        }
    }

    pub fn of(&mut self, pod: &Entry) -> &Chain {
        let shared = self
            .last
            .take()
            .filter(|(walked, chain)| chain.holds_for_siblings && walked.owners() == pod.owners());
        let last = shared.unwrap_or_else(|| (pod.clone(), self.walk(pod)));
        let (_, chain) = self.last.insert(last);
        chain
    }

    fn walk(&self, pod: &Entry) -> Chain {
        let found = self.resolver.resolve_cached(pod);
        let depends_on_pod =
            found.workload == found.chain[0] || found.state == owners::State::Cycle;
        Chain {
            state: found.state,
            owner: Labels::from(&found.owner),
            workload: Labels::from(&found.workload),
            holds_for_siblings: !depends_on_pod,
        }
    }
}
