//! Everything that the operator runs for one cluster.

use std::{collections::BTreeMap, time::Duration};

use futures::{StreamExt, channel::mpsc, stream};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::operator::{FollowSetSpec, MANAGER, read_api::Reviewer};
use crate::{
    cache::{Mode, Namespaces, Reach, ResourceStatus, Scope, Sets, View},
    cluster::Cluster,
    connection::ResourceName,
    controller::{Leadership, Runnable},
    owners::Resolver,
    quota::{Accountant, Zone},
};

/// Views change status in bursts, and each notice rewrites the status of every set.
const NOTICE_PAUSE: Duration = Duration::from_millis(200);

pub(in crate::operator) struct ClusterState {
    pub cluster: Cluster,
    pub sets: Sets,
    pub resolver: Resolver,
    /// For the read API, which answers in every set's namespaces. It follows nothing until it is asked.
    pub api_resolver: Resolver,
    /// The pods whose owners are reported.
    pub pods: View,
    /// The pods whose quota usage is reported by workload, when that is on.
    quota_pods: Option<View>,
    pub accountant: Accountant,
    pub reviewer: Reviewer,
    /// The accountant's controller, until the runtime takes it.
    pub job: Mutex<Option<Runnable>>,
    members: Mutex<BTreeMap<String, Member>>,
    _notices: AbortOnDropHandle<()>,
}

/// What one FollowSet asks for beside its own resources.
struct Member {
    spec: FollowSetSpec,
    reach: Reach,
    zone: Option<Zone>,
    /// What its owners and quota cannot do without, as far as this set follows it.
    essentials: Vec<View>,
}

fn pods() -> ResourceName {
    ResourceName::new("", "pods")
}

impl ClusterState {
    /// `notices` is told when the status of a view or the server's health or version changes.
    pub fn new(
        cluster: &Cluster,
        leadership: Leadership,
        by_workload: bool,
        mut notices: mpsc::Sender<()>,
    ) -> Self {
        let (cache, resolver) = (
            cluster.cache(),
            Resolver::new(cluster.cache(), Reach::default()),
        );
        let resolved_pods = || {
            let view = cache.follow_resource(
                pods(),
                Scope::namespaces(Namespaces::none()).mode(Mode::Metadata),
            );
            resolver.keep_resolved(&view);
            view
        };
        let (pods, quota_pods) = (resolved_pods(), by_workload.then(resolved_pods));
        let (accountant, job) = Accountant::new(cluster, leadership, MANAGER);
        let mut statuses =
            stream::select(cache.status_changes(), cluster.connection().probe_changes());
        let _notices = AbortOnDropHandle::new(tokio::spawn(async move {
            while statuses.next().await.is_some() {
                let _ = notices.try_send(());
                tokio::time::sleep(NOTICE_PAUSE).await;
            }
        }));
        let (sets, reviewer, job) = (
            Sets::new(cache),
            Reviewer::new(cluster.client()),
            Some(job).into(),
        );
        Self {
            cluster: cluster.clone(),
            sets,
            resolver,
            api_resolver: Resolver::new(cache, Reach::default()),
            pods,
            quota_pods,
            accountant,
            reviewer,
            job,
            members: Mutex::default(),
            _notices,
        }
    }

    /// Adds or changes a FollowSet. One that is refused leaves what it followed before as it is.
    pub fn apply(&self, name: &str, spec: &FollowSetSpec) -> Result<(), String> {
        let mut members = self.members.lock();
        if members.get(name).is_some_and(|member| member.spec == *spec) {
            return Ok(());
        }
        let reach = spec
            .selection
            .expand()
            .map_err(|error| error.to_string())?
            .reach;
        let zone = match &spec.quota {
            Some(quota) => Some(
                Zone::new(reach.clone(), quota.mode)
                    .grace(quota.grace()?)
                    .replenish_on_newer_kubernetes(quota.replenish_on_newer_kubernetes),
            ),
            None => None,
        };
        self.sets
            .apply(name, &spec.selection)
            .map_err(|error| error.to_string())?;
        let needed = [
            resolves_owners(spec).then(|| (pods(), Mode::Metadata)),
            zone.as_ref()
                .map(|_| (self.accountant.quotas().resource().clone(), Mode::Full)),
        ];
        let follow = |(resource, mode): (ResourceName, Mode)| {
            let namespaces =
                Some(reach.namespaces_for(&resource)).filter(|namespaces| !namespaces.is_none())?;
            Some(
                self.cluster
                    .cache()
                    .follow_resource(resource, Scope::namespaces(namespaces).mode(mode)),
            )
        };
        let essentials = needed.into_iter().flatten().filter_map(follow).collect();
        members.insert(
            name.into(),
            Member {
                spec: spec.clone(),
                reach,
                zone,
                essentials,
            },
        );
        self.combine(&members);
        Ok(())
    }

    pub fn remove(&self, name: &str) {
        let mut members = self.members.lock();
        if members.remove(name).is_some() {
            self.sets.remove(name);
            self.combine(&members);
        }
    }

    pub fn is_unused(&self) -> bool {
        self.members.lock().is_empty()
    }

    pub fn has_quota(&self) -> bool {
        self.members
            .lock()
            .values()
            .any(|member| member.zone.is_some())
    }

    pub fn status(&self, name: &str) -> Vec<ResourceStatus> {
        let mut rows = self.sets.status(name);
        let members = self.members.lock();
        rows.extend(
            members
                .get(name)
                .into_iter()
                .flat_map(|member| &member.essentials)
                .map(ResourceStatus::from),
        );
        // The sort is stable, so among rows in the same state the set's own comes first and stays.
        rows.sort_by(|one, other| {
            one.resource
                .cmp(&other.resource)
                .then(other.state.cmp(&one.state))
        });
        rows.dedup_by(|later, first| later.resource == first.resource);
        rows
    }

    /// Every view that is held for a FollowSet, its owners or its quota.
    pub fn views(&self) -> Vec<View> {
        let mut views = self.sets.views();
        views.extend(
            self.resolver
                .views()
                .into_iter()
                .filter(|view| view.mode() != Mode::None),
        );
        views.push(self.accountant.quotas().cast());
        views
    }

    fn combine(&self, members: &BTreeMap<String, Member>) {
        let reach_of = |wanted: &dyn Fn(&Member) -> bool| {
            members
                .values()
                .filter(|member| wanted(member))
                .fold(Reach::default(), |all, member| {
                    all.union(member.reach.clone())
                })
        };
        let (owners, quota) = (
            reach_of(&|member| resolves_owners(&member.spec)),
            reach_of(&|member| member.zone.is_some()),
        );
        let sole = members
            .values()
            .filter_map(|member| member.spec.owners.as_ref())
            .any(|owners| owners.enabled && owners.follow_sole_owner);
        self.api_resolver.set_follow_sole_owner(sole);
        self.api_resolver.set_reach(reach_of(&|_| true));
        self.resolver.set_follow_sole_owner(sole);
        self.resolver.set_reach(if self.quota_pods.is_some() {
            owners.clone().union(quota.clone())
        } else {
            owners.clone()
        });
        self.pods.set_namespaces(owners.namespaces_for(&pods()));
        self.quota_pods
            .iter()
            .for_each(|view| view.set_namespaces(quota.namespaces_for(&pods())));
        self.accountant.set_zones(
            members
                .values()
                .filter_map(|member| member.zone.clone())
                .collect(),
        );
    }
}

pub(in crate::operator) fn resolves_owners(spec: &FollowSetSpec) -> bool {
    spec.owners.as_ref().is_some_and(|owners| owners.enabled)
}
