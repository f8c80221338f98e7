//! What a walk up the owners finds.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::cache::{Entry, OwnerRef};

/// Owner references can carry a megabyte, and no real name is longer than this.
const MAX_NAME_BYTES: usize = 253;

/// The start of a tenant's text, which is the whole of any real name.
pub(crate) fn capped(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_NAME_BYTES)]
}

/// One object. Those from owner references hold whatever text a tenant wrote there.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ObjectId {
    /// Its group and version.
    pub api_version: String,
    /// Its kind.
    pub kind: String,
    /// Empty if it is cluster-scoped.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Empty if it is not known.
    pub uid: String,
}

impl ObjectId {
    /// Whichever object has this name.
    pub fn new(api_version: &str, kind: &str, namespace: &str, name: &str) -> Self {
        Self {
            api_version: api_version.into(),
            kind: kind.into(),
            namespace: namespace.into(),
            name: name.into(),
            uid: String::new(),
        }
    }

    pub(super) fn of_owner(owner: &OwnerRef, namespace: &str) -> Self {
        Self {
            uid: owner.uid.clone(),
            ..Self::new(&owner.api_version, &owner.kind, namespace, &owner.name)
        }
    }

    /// Its API group, empty for the core group.
    pub fn group(&self) -> &str {
        self.api_version
            .split_once('/')
            .map_or("", |(group, _)| group)
    }

    /// Whether these are one object. The version does not matter, nor a UID that one of them lacks.
    pub fn is(&self, other: &Self) -> bool {
        let uids_agree = self.uid == other.uid || self.uid.is_empty() || other.uid.is_empty();
        uids_agree
            && self.group() == other.group()
            && self.kind == other.kind
            && self.namespace == other.namespace
            && self.name == other.name
    }

    fn is_core(&self, kind: &str) -> bool {
        self.group().is_empty() && self.kind == kind
    }
}

impl<K> From<&Entry<K>> for ObjectId {
    fn from(entry: &Entry<K>) -> Self {
        let served = entry.served();
        Self {
            uid: entry.uid().into(),
            ..Self::new(
                &served.api_version(),
                &served.kind,
                entry.namespace(),
                entry.name(),
            )
        }
    }
}

/// `Kind.group/name`, with control characters escaped and the length capped.
impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", capped(&self.kind).escape_debug())?;
        if !self.group().is_empty() {
            write!(f, ".{}", capped(self.group()).escape_debug())?;
        }
        write!(f, "/{}", capped(&self.name).escape_debug())
    }
}

/// How a walk ended. In every state but `Resolved` and `Cycle`, the last object of the chain is
/// known only from the reference to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum State {
    /// At an object with no owner.
    Resolved,
    /// At an owner that has not been seen yet.
    Pending,
    /// At an owner that does not exist, or whose name now belongs to another object.
    MissingOwner,
    /// At an object whose owner is already in the chain.
    Cycle,
    /// At an owner that may not be read: by RBAC, by exclusion, or because it is a Secret or an Event.
    Forbidden,
    /// At an owner of a kind that the server does not serve.
    UnknownKind,
    /// After 128 objects.
    TooDeep,
}

impl State {
    /// Its name in metrics and JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Resolved => "resolved",
            Self::Pending => "pending",
            Self::MissingOwner => "missing_owner",
            Self::Cycle => "cycle",
            Self::Forbidden => "forbidden",
            Self::UnknownKind => "unknown_kind",
            Self::TooDeep => "too_deep",
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Who owns an object.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Ownership {
    /// How the walk ended.
    pub state: State,
    /// The top of the chain, as far as it is known.
    pub owner: ObjectId,
    /// The highest object that is a built-in workload controller or can be scaled; failing that the
    /// owner; for a pod that a Node owns, the pod.
    pub workload: ObjectId,
    /// From the object itself upward.
    pub chain: Vec<ObjectId>,
}

impl Ownership {
    /// The answer for an object and the owners above it, nearest first. `can_scale` says whether an
    /// object's kind has a scale subresource.
    pub fn new(
        state: State,
        object: ObjectId,
        above: impl IntoIterator<Item = ObjectId>,
        can_scale: impl Fn(&ObjectId) -> bool,
    ) -> Self {
        let chain: Vec<_> = [object].into_iter().chain(above).collect();
        let top = &chain[chain.len() - 1];
        let workload = match &chain[..] {
            [pod, node, ..] if pod.is_core("Pod") && node.is_core("Node") => pod,
            _ => chain
                .iter()
                .rfind(|id| is_workload_controller(id) || can_scale(id))
                .unwrap_or(top),
        };
        Self {
            state,
            owner: top.clone(),
            workload: workload.clone(),
            chain,
        }
    }
}

fn is_workload_controller(id: &ObjectId) -> bool {
    matches!(
        (id.group(), &*id.kind),
        (
            "apps",
            "Deployment" | "ReplicaSet" | "StatefulSet" | "DaemonSet"
        ) | ("batch", "Job" | "CronJob")
            | ("", "ReplicationController")
    )
}
