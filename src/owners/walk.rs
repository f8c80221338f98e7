//! The walk up a chain of owners, apart from where objects come from.

use super::answer::{ObjectId, Ownership, State};
use crate::cache::{Entry, OwnerRef};

const MAX_CHAIN: usize = 128;
/// These operators control what they make, and do not mark their references so.
const UNMARKED_CONTROLLERS: [&str; 4] = [
    "core.strimzi.io",
    "flink.apache.org",
    "kafka.strimzi.io",
    "sparkoperator.k8s.io",
];

/// What is known of one object of a chain.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Link {
    pub id: ObjectId,
    /// `Resolved` if the object itself was read, so that `owners` is the truth.
    pub state: State,
    pub scalable: bool,
    pub owners: Vec<OwnerRef>,
}

impl Link {
    /// An object that is known only from the reference to it, which ends a chain.
    pub fn unread(id: ObjectId, state: State) -> Self {
        Self {
            id,
            state,
            scalable: false,
            owners: Vec::new(),
        }
    }

    /// The reference that a walk follows from here.
    fn parent(&self, follow_sole_owner: bool) -> Option<&OwnerRef> {
        match &self.owners[..] {
            [sole] if follow_sole_owner || UNMARKED_CONTROLLERS.contains(&sole.group()) => {
                Some(sole)
            }
            owners => owners.iter().find(|owner| owner.controller),
        }
    }

    fn is_named_by(&self, reference: &OwnerRef) -> bool {
        self.id.uid == reference.uid
            && self.id.name == reference.name
            && self.id.kind.eq_ignore_ascii_case(&reference.kind)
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
    let mut chain = vec![start];
    let state = loop {
        let last = &chain[chain.len() - 1];
        let Some(parent) = last.parent(follow_sole_owner) else {
            break last.state;
        };
        if chain.iter().any(|link| link.is_named_by(parent)) {
            break State::Cycle;
        }
        if chain.len() == MAX_CHAIN {
            break State::TooDeep;
        }
        let next = look(parent, &last.id.namespace);
        chain.push(next);
    };
    let can_scale = |id: &ObjectId| chain.iter().any(|link| link.scalable && link.id == *id);
    let above = chain[1..].iter().map(|link| link.id.clone());
    Ownership::new(state, chain[0].id.clone(), above, can_scale)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reference(api_version: &str, kind: &str, number: usize, controller: bool) -> OwnerRef {
        OwnerRef {
            api_version: api_version.into(),
            kind: kind.into(),
            name: number.to_string(),
            uid: number.to_string(),
            controller,
        }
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
        let pod = ("v1", "Pod");
        let set = ("apps/v1", "StatefulSet");
        let custom = ("x.io/v1", "Database");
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

    fn ring(length: usize) -> Ownership {
        let member = |n: usize| reference("x/v1", "K", n % length, true);
        let at = |n: usize| link(&member(n), vec![member(n + 1)]);
        walk(at(0), false, |owner, _| at(owner.name.parse().unwrap()))
    }

    /// Walks from a pod whose owners have no owners.
    fn from_pod(owners: Vec<OwnerRef>, follow_sole_owner: bool) -> Ownership {
        let start = link(&reference("v1", "Pod", 0, false), owners);
        walk(start, follow_sole_owner, |owner, _| link(owner, Vec::new()))
    }

    fn names(answer: &Ownership) -> Vec<&str> {
        answer.chain.iter().map(|id| id.name.as_str()).collect()
    }

    fn owner(number: usize, controller: bool) -> OwnerRef {
        reference("x/v1", "K", number, controller)
    }

    #[test]
    fn a_ring_of_up_to_128_is_a_cycle() {
        for length in [1, 2, 3, 128] {
            let answer = ring(length);
            assert_eq!(answer.state, State::Cycle);
            assert_eq!(answer.chain.len(), length);
        }
    }

    #[test]
    fn a_walk_gives_up_after_128_objects() {
        let answer = ring(129);
        assert_eq!(answer.state, State::TooDeep);
        assert_eq!(answer.chain.len(), 128);
    }

    #[test]
    fn a_chain_that_ends_at_its_128th_object_is_resolved() {
        let at = |n: usize| match n {
            127 => link(&owner(n, true), Vec::new()),
            _ => link(&owner(n, true), vec![owner(n + 1, true)]),
        };
        let answer = walk(at(0), false, |owner, _| at(owner.name.parse().unwrap()));
        assert_eq!(answer.state, State::Resolved);
        assert_eq!(answer.owner.name, "127");
    }

    #[test]
    fn a_ring_above_the_start_is_a_cycle() {
        let start = link(&owner(0, true), vec![owner(1, true)]);
        let answer = walk(start, false, |found, _| link(found, vec![found.clone()]));
        assert_eq!(answer.state, State::Cycle);
        assert_eq!(names(&answer), ["0", "1"]);
    }

    #[test]
    fn an_owner_that_differs_in_one_part_of_its_identity_is_no_cycle() {
        let same = reference("v1", "Pod", 0, true);
        assert_eq!(from_pod(vec![same.clone()], false).state, State::Cycle);
        for other in [
            OwnerRef {
                uid: "other".into(),
                ..same.clone()
            },
            OwnerRef {
                name: "other".into(),
                ..same.clone()
            },
            OwnerRef {
                kind: "Other".into(),
                ..same.clone()
            },
        ] {
            let answer = from_pod(vec![other.clone()], false);
            assert_eq!(answer.state, State::Resolved, "{other:?}");
            assert_eq!(answer.chain.len(), 2, "{other:?}");
        }
    }

    #[test]
    fn an_owner_that_is_no_controller_is_followed_only_on_request() {
        assert_eq!(names(&from_pod(vec![owner(1, false)], false)), ["0"]);
        assert_eq!(names(&from_pod(vec![owner(1, false)], true)), ["0", "1"]);
    }

    #[test]
    fn neither_of_two_owners_is_the_sole_one() {
        let owners = vec![owner(1, false), owner(2, false)];
        assert_eq!(names(&from_pod(owners, true)), ["0"]);
    }

    #[test]
    fn the_controller_is_followed_wherever_it_is_listed() {
        for follow_sole_owner in [false, true] {
            let owners = vec![owner(1, false), owner(2, true), owner(3, false)];
            assert_eq!(names(&from_pod(owners, follow_sole_owner)), ["0", "2"]);
        }
    }

    #[test]
    fn an_unread_owner_ends_the_walk_in_its_state() {
        for state in [
            State::Pending,
            State::MissingOwner,
            State::Forbidden,
            State::UnknownKind,
        ] {
            let start = link(&owner(0, true), vec![owner(1, true)]);
            let answer = walk(start, false, |owner, namespace| {
                Link::unread(ObjectId::of_owner(owner, namespace), state)
            });
            assert_eq!(answer.state, state);
            assert_eq!(names(&answer), ["0", "1"]);
        }
    }

    #[test]
    fn an_unread_owner_is_not_taken_for_scalable() {
        let set = reference("apps/v1", "StatefulSet", 0, true);
        let answer = walk(
            link(&set, vec![owner(1, true)]),
            false,
            |owner, namespace| Link::unread(ObjectId::of_owner(owner, namespace), State::Pending),
        );
        assert_eq!(answer.workload.kind, "StatefulSet");
    }

    #[test]
    fn the_start_is_the_workload_if_only_it_can_scale() {
        let chain = [("x.io/v1", "Scalable"), ("x.io/v1", "Database")];
        assert_eq!(owner_and_workload(&chain), ["Database", "Scalable"]);
    }

    #[test]
    fn an_owner_is_looked_for_in_the_namespace_of_its_dependent() {
        let mut asked = Vec::new();
        walk(
            link(&owner(0, true), vec![owner(1, true)]),
            false,
            |found, namespace| {
                asked.push(namespace.to_owned());
                let above = if found.name == "1" {
                    vec![owner(2, true)]
                } else {
                    Vec::new()
                };
                let mut cluster_scoped = link(found, above);
                cluster_scoped.id.namespace.clear();
                cluster_scoped
            },
        );
        assert_eq!(asked, ["ns", ""]);
    }

    #[tokio::test]
    async fn a_cached_object_is_a_link_that_has_been_read() {
        let pod = serde_json::json!({"metadata": {
            "namespace": "ns", "name": "0", "uid": "0",
            "ownerReferences": [{"apiVersion": "x/v1", "kind": "K", "name": "1", "uid": "1", "controller": true}],
        }});
        let pod: k8s_openapi::api::core::v1::Pod = serde_json::from_value(pod).unwrap();
        let memory = crate::testing::Memory::new();
        let entry = memory.view(&[pod]).entry("ns", "0").unwrap().unwrap();
        let expected = link(&reference("v1", "Pod", 0, false), vec![owner(1, true)]);
        assert_eq!(Link::from(&entry), expected);
    }
}
