//! The clusters that the operator follows, and the rules that apply in all of them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::{
    StreamExt,
    channel::mpsc,
    stream::{self, BoxStream},
};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{
    cluster::ClusterState,
    notices::Notices,
    shared::SharedQuotas,
    valid_set::{InvalidSet, ValidSet},
};
use crate::{
    cache::{self, LabelSelector, Query, Scope, View},
    cluster::{Cluster, ClusterKey, Clusters, Secrets},
    connection::ResourceName,
    controller::{Key, Leadership},
    crds::{FollowSet, QuotaRule},
    operator::rules::{Compiled, Rule},
    quota::Evaluator,
};

/// What the flags say about the state.
pub(in crate::operator) struct Options<'a> {
    /// Where the Secrets with kubeconfigs are.
    pub namespace: &'a str,
    /// The labels of this operator's own FollowSets and QuotaRules.
    pub selector: LabelSelector,
    /// Whether quota usage is reported by workload.
    pub by_workload: bool,
    /// That of each remote cluster.
    pub policy: cache::Policy,
}

/// What the controllers, the webhook and the read API share.
///
/// The FollowSet controller applies and withdraws sets, one at a time, and one task sets the rules.
/// The admission path reads only `local`, `rules` and `applied`. Nothing else is locked while one
/// of the last two is, so no admission waits for a compiler or for a remote cluster.
pub(in crate::operator) struct OperatorState {
    pub clusters: Clusters,
    pub local: Arc<ClusterState>,
    pub leadership: Leadership,
    pub follow_sets: View<FollowSet>,
    pub quota_rules: View<QuotaRule>,
    pub shared: SharedQuotas,
    /// The labels by which the views of those three choose.
    pub selector: LabelSelector,
    /// The operator's own namespace.
    home: String,
    /// The FollowSets that this replica has tried to apply at least once.
    applied: Mutex<BTreeSet<String>>,
    /// The FollowSets that are in force. Nothing else is locked while this is.
    placements: Mutex<BTreeMap<String, Placement>>,
    remote: Mutex<Remote>,
    rules: watch::Sender<Result<Compiled, cache::Error>>,
    by_workload: bool,
    notices: Notices,
}

/// The one cluster in which a FollowSet is in force.
#[derive(Clone)]
pub(in crate::operator) struct Placement {
    pub key: ClusterKey,
    pub state: Arc<ClusterState>,
}

/// The other clusters. Whenever this is unlocked, each one's accountant has `evaluators`.
#[derive(Default)]
struct Remote {
    states: Vec<Arc<ClusterState>>,
    evaluators: Vec<Arc<dyn Evaluator>>,
}

/// Why a replica does not know yet what it has to do.
#[derive(Debug, thiserror::Error)]
pub(in crate::operator) enum NotStarted {
    #[error(transparent)]
    Unreadable(#[from] cache::Error),
    #[error("the FollowSet {0} has not been applied yet")]
    NotApplied(String),
}

impl OperatorState {
    /// `statuses` is sent each FollowSet whose status may have changed.
    pub fn new(
        local: &Cluster,
        leadership: Leadership,
        options: Options<'_>,
        statuses: mpsc::UnboundedSender<Key>,
    ) -> Self {
        let Options {
            namespace,
            selector,
            by_workload,
            policy,
        } = options;
        let own = Scope::all().labels(selector.clone());
        let notices = Notices {
            statuses,
            sets: watch::Sender::new(()),
        };
        let not_compiled = cache::Error::NotSynced {
            resource: ResourceName::of::<QuotaRule>(),
            cause: "starting".into(),
        };
        let state = ClusterState::new(local, leadership.clone(), by_workload, notices.clone());
        let shared = local.cache().follow(own.clone());
        Self {
            shared: SharedQuotas::new(shared, state.accountant.shared_table()),
            home: namespace.into(),
            clusters: Clusters::builder()
                .local(local)
                .factory(Secrets::new(local, namespace))
                .policy(move |_| policy.clone())
                .build(),
            local: state.into(),
            leadership,
            follow_sets: local.cache().follow(own.clone()),
            quota_rules: local.cache().follow(own),
            selector,
            applied: Mutex::default(),
            placements: Mutex::default(),
            remote: Mutex::default(),
            rules: watch::Sender::new(Err(not_compiled)),
            by_workload,
            notices,
        }
    }

    /// The state of a cluster of the map, set up if this is the first time that it is asked for.
    pub fn state_of(&self, cluster: &Cluster) -> Arc<ClusterState> {
        if self.local.cluster == *cluster {
            return self.local.clone();
        }
        let mut remote = self.remote.lock();
        if let Some(known) = remote.states.iter().find(|state| state.cluster == *cluster) {
            return known.clone();
        }
        let state = Arc::new(ClusterState::new(
            cluster,
            self.leadership.clone(),
            self.by_workload,
            self.notices.clone(),
        ));
        state.accountant.set_evaluators(remote.evaluators.clone());
        remote.states.push(state.clone());
        state
    }

    /// The local cluster and the others that have a FollowSet, one for each name, in its order.
    pub fn clusters_in_use(&self) -> Vec<Arc<ClusterState>> {
        let remote = self.remote.lock();
        let in_use = remote.states.iter().filter(|state| !state.is_unused());
        let by_name: BTreeMap<_, _> = in_use
            .chain([&self.local])
            .map(|state| (state.cluster.name(), state))
            .collect();
        by_name.into_values().cloned().collect()
    }

    /// Whether no write in a namespace is ever checked. A webhook that is down must not keep itself
    /// or the cluster from coming back.
    pub fn is_spared(&self, namespace: &str) -> bool {
        namespace == self.home || namespace == "kube-system"
    }

    pub fn is_local(&self, state: &ClusterState) -> bool {
        state.cluster == self.local.cluster
    }

    /// Where a FollowSet is in force, with the last of its specs that was valid.
    pub fn placement(&self, name: &str) -> Option<Placement> {
        self.placements.lock().get(name).cloned()
    }

    /// Puts a FollowSet in force in the cluster of a key, and takes it out of any other.
    pub async fn place(
        &self,
        name: &str,
        set: &ValidSet<'_>,
        key: ClusterKey,
        cluster: &Cluster,
    ) -> Result<Placement, InvalidSet> {
        let placement = Placement {
            key,
            state: self.state_of(cluster),
        };
        let applied = placement.state.apply(name, set);
        let before = self
            .placements
            .lock()
            .insert(name.into(), placement.clone());
        if let Some(before) = before
            && before.key != placement.key
        {
            self.leave(name, before).await;
        }
        applied.map(|()| placement)
    }

    /// Takes a FollowSet out of its cluster.
    pub async fn withdraw(&self, name: &str) {
        let placement = self.placements.lock().remove(name);
        if let Some(placement) = placement {
            self.leave(name, placement).await;
        }
    }

    /// A remote cluster goes with its last set.
    async fn leave(&self, name: &str, Placement { key, state }: Placement) {
        state.remove(name);
        if key != ClusterKey::Local && state.is_unused() {
            self.remote.lock().states.retain(|state| !state.is_unused());
            self.clusters.remove(&key).await;
        }
    }

    /// Notes that a FollowSet has been dealt with, however that went.
    pub fn note_applied(&self, name: &str) {
        let is_first = self.applied.lock().insert(name.into());
        if is_first {
            self.notices.sets.send_replace(());
        }
    }

    pub fn note_deleted(&self, name: &str) {
        self.applied.lock().remove(name);
        self.notices.sets.send_replace(());
    }

    /// Yields after a FollowSet was applied, changed or withdrawn, or their view has changed its status.
    pub fn follow_set_changes(&self) -> BoxStream<'static, ()> {
        let applied = crate::ticks(&self.notices.sets);
        stream::select(applied, self.follow_sets.status_changes()).boxed()
    }

    /// The rules in force. It compiles nothing, and waits for nothing.
    ///
    /// # Errors
    /// Until the stored rules have been compiled, and while they cannot be read.
    pub fn rules(&self) -> Result<Compiled, cache::Error> {
        self.rules.borrow().clone()
    }

    /// Yields after the answer of [`rules`](Self::rules) has changed. A burst is merged.
    pub fn rule_changes(&self) -> BoxStream<'static, ()> {
        crate::ticks(&self.rules).boxed()
    }

    /// Puts rules in force. The accountants get them first, so that whoever sees a rule in
    /// [`rules`](Self::rules) finds a view for it. After an error they count by the last ones.
    pub fn set_rules(&self, rules: Result<Compiled, cache::Error>) {
        if let Ok(rules) = &rules {
            let mut remote = self.remote.lock();
            remote.evaluators = rules.working().map(Rule::evaluator).collect();
            for state in remote.states.iter().chain([&self.local]) {
                state.accountant.set_evaluators(remote.evaluators.clone());
            }
        }
        self.rules.send_modify(|current| *current = rules);
    }

    /// Fails until the rules are compiled, the SharedQuotas have been asked for, and every FollowSet has been dealt with.
    pub fn check_started(&self) -> Result<(), NotStarted> {
        self.rules()?;
        if let Err(error @ cache::Error::NotSynced { .. }) = self.shared.checked() {
            return Err(error.into());
        }
        let sets = self.follow_sets.accept_stale().entries(&Query::all())?;
        let applied = self.applied.lock();
        match sets.iter().find(|set| !applied.contains(set.name())) {
            Some(set) => Err(NotStarted::NotApplied(set.to_string())),
            None => Ok(()),
        }
    }
}
