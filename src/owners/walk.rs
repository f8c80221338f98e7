//! The walk up a chain of owners, apart from where objects come from.

use super::{ObjectId, Ownership, State};
use crate::cache::{Entry, OwnerRef};

const MAX_CHAIN: usize = 128;

/// What is known of one object of a chain.
#[derive(Debug, Clone)]
pub(super) struct Link {
    pub id: ObjectId,
    /// `Resolved` if the object itself was read, so that `owners` is the truth.
    pub state: State,
    pub scalable: bool,
    pub owners: Vec<OwnerRef>,
}

impl Link {
    pub fn unread(id: ObjectId, state: State) -> Self {
        Self {
            id,
            state,
            scalable: false,
            owners: Vec::new(),
        }
    }

    fn parent(&self, follow_sole_owner: bool) -> Option<&OwnerRef> {
        let sole = self
            .owners
            .first()
            .filter(|_| follow_sole_owner && self.owners.len() == 1);
        self.owners.iter().find(|owner| owner.controller).or(sole)
    }
}

impl<K> From<&Entry<K>> for Link {
    fn from(entry: &Entry<K>) -> Self {
        Self {
            id: entry.into(),
            state: State::Resolved,
            scalable: entry.served().scalable,
            owners: entry.owners().into(),
        }
    }
}

/// `look` is given each reference to follow, with the namespace of the object that holds it.
pub(super) fn walk(
    start: Link,
    follow_sole_owner: bool,
    mut look: impl FnMut(&OwnerRef, &str) -> Link,
) -> Ownership {
    let mut above = Vec::<Link>::new();
    let state = loop {
        let last = above.last().unwrap_or(&start);
        let Some(parent) = last.parent(follow_sole_owner) else {
            break last.state;
        };
        let is_parent = |link: &Link| {
            link.id.uid == parent.uid && link.id.name == parent.name && link.id.kind == parent.kind
        };
        if above.iter().chain([&start]).any(is_parent) {
            break State::Cycle;
        }
        if above.len() + 1 == MAX_CHAIN {
            break State::TooDeep;
        }
        above.push(look(parent, &last.id.namespace));
    };
    let can_scale = |id: &ObjectId| {
        above
            .iter()
            .chain([&start])
            .any(|link| link.scalable && link.id == *id)
    };
    Ownership::new(
        state,
        start.id.clone(),
        above.iter().map(|link| link.id.clone()),
        can_scale,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reference(api_version: &str, kind: &str, number: usize, controller: bool) -> OwnerRef {
        let mut owner = OwnerRef::default();
        (owner.api_version, owner.kind, owner.controller) =
            (api_version.into(), kind.into(), controller);
        (owner.name, owner.uid) = (number.to_string(), number.to_string());
        owner
    }

    fn link(id: &OwnerRef, owners: Vec<OwnerRef>) -> Link {
        Link {
            id: ObjectId::of_owner(id, "ns"),
            state: State::Resolved,
            scalable: id.kind == "Scalable",
            owners,
        }
    }

    /// Walks a chain in which each kind is controlled by the next.
    fn owner_and_workload(kinds: &[(&str, &str)]) -> [String; 2] {
        let references: Vec<_> = kinds
            .iter()
            .enumerate()
            .map(|(n, (version, kind))| reference(version, kind, n, true))
            .collect();
        let at = |n: usize| {
            link(
                &references[n],
                references.get(n + 1).cloned().into_iter().collect(),
            )
        };
        let answer = walk(at(0), false, |owner, _| at(owner.name.parse().unwrap()));
        [answer.owner.kind, answer.workload.kind]
    }

    #[test]
    fn the_workload_is_the_highest_thing_that_runs_pods() {
        let (pod, set, custom) = (
            ("v1", "Pod"),
            ("apps/v1", "StatefulSet"),
            ("x.io/v1", "Database"),
        );
        assert_eq!(owner_and_workload(&[pod]), ["Pod", "Pod"]);
        assert_eq!(owner_and_workload(&[pod, ("v1", "Node")]), ["Node", "Pod"]);
        assert_eq!(owner_and_workload(&[pod, custom]), ["Database", "Database"]);
        assert_eq!(
            owner_and_workload(&[pod, set, custom]),
            ["Database", "StatefulSet"]
        );
        assert_eq!(
            owner_and_workload(&[pod, set, ("x.io/v1", "Scalable"), custom]),
            ["Database", "Scalable"]
        );
        assert_eq!(
            owner_and_workload(&[pod, ("x.io/v1", "StatefulSet"), custom]),
            ["Database", "Database"]
        );
    }

    #[test]
    fn rings_are_cycles_up_to_the_cap_and_too_deep_past_it() {
        for (length, state) in [
            (1, State::Cycle),
            (2, State::Cycle),
            (MAX_CHAIN, State::Cycle),
            (MAX_CHAIN + 1, State::TooDeep),
        ] {
            let at = |n: usize| {
                link(
                    &reference("x/v1", "K", n, true),
                    vec![reference("x/v1", "K", (n + 1) % length, true)],
                )
            };
            let answer = walk(at(0), false, |owner, _| at(owner.name.parse().unwrap()));
            assert_eq!(
                (answer.state, answer.chain.len()),
                (state, length.min(MAX_CHAIN))
            );
        }
    }

    #[test]
    fn an_owner_that_is_no_controller_is_followed_only_on_request_and_alone() {
        let depth = |owners: usize, sole| {
            let start = link(
                &reference("v1", "Pod", 0, false),
                (1..=owners)
                    .map(|n| reference("x/v1", "K", n, false))
                    .collect(),
            );
            walk(start, sole, |owner, _| link(owner, Vec::new()))
                .chain
                .len()
        };
        assert_eq!([depth(1, false), depth(1, true), depth(2, true)], [1, 2, 1]);
    }
}
