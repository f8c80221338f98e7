//! Which FollowSets use which remote cluster. A name means one cluster, and the oldest set that
//! uses it says which.

use super::status::all_keys;
use crate::{
    cache::{self, Entry, Index, Query, View},
    cluster::ClusterKey,
    controller::Key,
    crds::{FollowSet, FollowSetSpec},
    operator::state::OperatorState,
};

/// Why a set may not have the cluster that it asks for.
#[derive(Debug, thiserror::Error)]
pub(super) enum Conflict {
    #[error("{0:?} is the name of the operator's own cluster")]
    Local(String),
    #[error("the FollowSet {oldest} gives the cluster {name:?} another Secret or key")]
    Taken { name: String, oldest: String },
}

/// Looks only at the sets of the cluster that it is asked about.
#[derive(Clone)]
pub(super) struct ClusterNames {
    local_name: String,
    sets: View<FollowSet>,
    /// Files a remote set under its cluster's name, and under its [`whole_key`].
    index: Index,
}

impl ClusterNames {
    pub fn new(state: &OperatorState) -> Self {
        let index = Index::new(|set: FollowSet| {
            let key = cluster_key(&set.spec);
            let name = set.spec.cluster.map(|cluster| cluster.name);
            name.into_iter()
                .flat_map(move |name| [name, whole_key(&key)])
        });
        Self {
            local_name: state.local.cluster.name().into(),
            sets: state.follow_sets.accept_stale(),
            index,
        }
    }

    pub fn conflict(&self, key: &ClusterKey) -> Option<Conflict> {
        let ClusterKey::Secret { cluster: name, .. } = key else {
            return None;
        };
        if *name == self.local_name {
            return Some(Conflict::Local(name.clone()));
        }
        let sets = self.filed_under(name).ok()?;
        let oldest = sets.iter().min_by_key(|set| set.created())?;
        if cluster_key(&oldest.object().ok()?.spec) == *key {
            return None;
        }
        Some(Conflict::Taken {
            name: name.clone(),
            oldest: oldest.name().into(),
        })
    }

    /// The sets for which this one can take or free a name by its coming or going: those of its
    /// cluster's name, unless all of them agree with it.
    pub fn rivals_of(&self, set: &Entry<FollowSet>) -> Vec<Key> {
        let Ok(FollowSet { spec, .. }) = set.decode() else {
            return Vec::new();
        };
        let Some(cluster) = &spec.cluster else {
            return Vec::new();
        };
        let namesakes = self.filed_under(&cluster.name);
        let agreeing = self.filed_under(&whole_key(&cluster_key(&spec)));
        match (namesakes, agreeing) {
            (Ok(namesakes), Ok(agreeing)) if namesakes.len() == agreeing.len() => Vec::new(),
            (namesakes, _) => self.keys_of(namesakes),
        }
    }

    /// The sets that ask for exactly this cluster.
    pub fn users_of(&self, key: &ClusterKey) -> Vec<Key> {
        self.keys_of(self.filed_under(&whole_key(key)))
    }

    fn keys_of(&self, sets: Result<Vec<Entry<FollowSet>>, cache::Error>) -> Vec<Key> {
        match sets {
            Ok(sets) => sets.iter().map(Key::from).collect(),
            // No set has been reconciled yet, and each will be.
            Err(cache::Error::NotSynced { .. }) => Vec::new(),
            Err(_) => all_keys(&self.sets),
        }
    }

    fn filed_under(&self, index_key: &str) -> Result<Vec<Entry<FollowSet>>, cache::Error> {
        self.sets
            .entries(&Query::all().index(&self.index, index_key))
    }
}

pub(super) fn cluster_key(spec: &FollowSetSpec) -> ClusterKey {
    let Some(cluster) = spec.cluster.clone() else {
        return ClusterKey::Local;
    };
    ClusterKey::Secret {
        cluster: cluster.name,
        secret: cluster.kubeconfig_secret_ref.name,
        key: cluster.kubeconfig_secret_ref.key,
    }
}

/// Every field of a key. It has braces, which no cluster's name has.
fn whole_key(key: &ClusterKey) -> String {
    format!("{key:?}")
}
