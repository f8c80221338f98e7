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
    last: Option<Chain>,
    /// The pod that `last` came from, if its siblings would get the same.
    sibling: Option<Entry>,
}

impl<'a> Chains<'a> {
    pub fn new(resolver: &'a Resolver) -> Self {
        Self {
            resolver,
            last: None,
            sibling: None,
        }
    }

    pub fn of(&mut self, pod: &Entry) -> &Chain {
        let is_sibling = self
            .sibling
            .as_ref()
            .is_some_and(|sibling| sibling.owners() == pod.owners());
        let chain = match self.last.take() {
            Some(last) if is_sibling => last,
            _ => self.walk(pod),
        };
        self.last.insert(chain)
    }

    fn walk(&mut self, pod: &Entry) -> Chain {
        let found = self.resolver.resolve_cached(pod);
        let depends_on_pod =
            found.workload == found.chain[0] || found.state == owners::State::Cycle;
        self.sibling = if depends_on_pod {
            None
        } else {
            Some(pod.clone())
        };
        Chain {
            state: found.state,
            owner: Labels::from(&found.owner),
            workload: Labels::from(&found.workload),
            holds_for_siblings: !depends_on_pod,
        }
    }
}
