//! The clusters that the operator follows, and the rules that apply in all of them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::{StreamExt, channel::mpsc, stream::BoxStream};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::watch;

use crate::operator::{
    FollowSet, MANAGER, QuotaRule,
    rules::{Compiled, Rule},
    state::ClusterState,
};
use crate::{
    cache::{self, LabelSelector, Query, Scope, View},
    cluster::{Cluster, ClusterKey, Clusters, Secrets, Writable},
    connection::{ResourceName, explain},
    controller::Leadership,
    quota::Evaluator,
};

pub(in crate::operator) struct OperatorState {
    pub clusters: Clusters,
    pub local: Arc<ClusterState>,
    pub leadership: Leadership,
    pub follow_sets: View<FollowSet>,
    pub quota_rules: View<QuotaRule>,
    /// The FollowSets that this replica has dealt with at least once.
    pub seen: Mutex<BTreeSet<String>>,
    remote: Mutex<Vec<Arc<ClusterState>>>,
    /// What every accountant counts by. Locked before `remote`.
    evaluators: Mutex<Vec<Arc<dyn Evaluator>>>,
    rules: watch::Sender<Result<Compiled, cache::Error>>,
    by_workload: bool,
    notices: mpsc::Sender<()>,
    pub sets_changed: watch::Sender<()>,
}

impl OperatorState {
    /// `notices` is told when the status of a view changes in any cluster.
    pub fn new(
        local: &Cluster,
        namespace: &str,
        selector: &LabelSelector,
        leadership: Leadership,
        by_workload: bool,
        notices: mpsc::Sender<()>,
    ) -> Self {
        let own = || Scope::all().labels(selector.clone());
        Self {
            clusters: Clusters::builder()
                .local(local)
                .factory(Secrets::new(local, namespace))
                .build(),
            local: ClusterState::new(local, leadership.clone(), by_workload, notices.clone())
                .into(),
            leadership,
            follow_sets: local.cache().follow(own()),
            quota_rules: local.cache().follow(own()),
            seen: Mutex::default(),
            remote: Mutex::default(),
            evaluators: Mutex::default(),
            rules: watch::Sender::new(Err(cache::Error::NotSynced {
                resource: ResourceName::of::<QuotaRule>(),
                cause: "starting".into(),
            })),
            by_workload,
            notices,
            sets_changed: watch::Sender::new(()),
        }
    }

    /// The site of a cluster of the map, set up if this is the first time that it is asked for.
    pub fn site(&self, cluster: &Cluster) -> Arc<ClusterState> {
        let evaluators = self.evaluators.lock();
        let mut remote = self.remote.lock();
        let known = remote
            .iter()
            .chain([&self.local])
            .find(|site| site.cluster == *cluster)
            .cloned();
        known.unwrap_or_else(|| {
            let site = Arc::new(ClusterState::new(
                cluster,
                self.leadership.clone(),
                self.by_workload,
                self.notices.clone(),
            ));
            site.accountant.set_evaluators(evaluators.clone());
            remote.push(site.clone());
            site
        })
    }

    /// Writes the status of a FollowSet or a QuotaRule, if this replica leads.
    pub async fn write_status(
        &self,
        object: &impl Writable,
        status: impl Serialize,
    ) -> Result<(), String> {
        let writer = self.local.cluster.writer(MANAGER);
        match self
            .leadership
            .while_leading(writer.patch_status(object, status))
            .await
        {
            Some(Err(error)) => Err(format!("cannot write the status: {}", explain(&error))),
            _ => Ok(()),
        }
    }

    /// The sites in use, one for each cluster name.
    pub fn sites(&self) -> Vec<Arc<ClusterState>> {
        let remote = self.remote.lock();
        let sites = remote
            .iter()
            .filter(|site| !site.is_unused())
            .chain([&self.local]);
        sites
            .map(|site| (site.cluster.name(), site.clone()))
            .collect::<BTreeMap<_, _>>()
            .into_values()
            .collect()
    }

    /// Takes a FollowSet out of every site but `keep`, and drops the clusters that nothing uses now.
    pub async fn withdraw(&self, name: &str, keep: Option<&Cluster>) {
        let remote = self.remote.lock().clone();
        remote
            .iter()
            .chain([&self.local])
            .filter(|site| Some(&site.cluster) != keep)
            .for_each(|site| site.remove(name));
        self.remote.lock().retain(|site| !site.is_unused());
        for (key, cluster) in self.clusters.all() {
            if key != ClusterKey::Local
                && !self
                    .remote
                    .lock()
                    .iter()
                    .any(|site| site.cluster == cluster)
            {
                self.clusters.remove(&key).await;
            }
        }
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

    /// Yields after a FollowSet was applied or withdrawn, or their view has changed its status.
    #[allow(dead_code)]
    pub fn follow_set_changes(&self) -> BoxStream<'static, ()> {
        let applied = crate::ticks(&self.sets_changed);
        futures::stream::select(applied, self.follow_sets.status_changes()).boxed()
    }

    /// Puts rules in force. The accountants get them first, so that whoever sees a rule in
    /// [`rules`](Self::rules) finds a view for it.
    pub fn set_rules(&self, rules: Result<Compiled, cache::Error>) {
        if let Ok(rules) = &rules {
            let mut evaluators = self.evaluators.lock();
            *evaluators = rules.working().map(Rule::evaluator).collect();
            let remote = self.remote.lock().clone();
            for state in remote.iter().chain([&self.local]) {
                state.accountant.set_evaluators(evaluators.clone());
            }
        }
        self.rules.send_modify(|current| *current = rules);
    }

    /// Fails until the rules are compiled and every FollowSet has been dealt with, however that went.
    pub fn check_started(&self) -> Result<(), String> {
        self.rules().map_err(|error| error.to_string())?;
        let sets = self
            .follow_sets
            .accept_stale()
            .entries(&Query::all())
            .map_err(|error| error.to_string())?;
        let seen = self.seen.lock();
        sets.iter()
            .find(|set| !seen.contains(set.name()))
            .map_or(Ok(()), |set| {
                Err(format!("the FollowSet {set} has not been applied yet"))
            })
    }
}
