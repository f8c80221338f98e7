//! Everything that the operator runs for one cluster.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use super::notices::Notices;
use crate::{
    cache::{InvalidScope, Mode, Namespaces, Reach, ResourceStatus, Scope, Sets, View},
    cluster::Cluster,
    connection::ResourceName,
    controller::{Leadership, Runnable},
    crds::{FollowSetSpec, InvalidGrace, QuotaSpec},
    operator::MANAGER,
    owners::Resolver,
    quota::{Accountant, Zone},
    server::access::Reviewer,
};

const MAX_READS_IN_PROGRESS: usize = 64;

/// The FollowSets of one cluster, and what they share.
///
/// Whenever `members` is unlocked, the resolver, the views of pods and the accountant follow
/// exactly the union of what the members ask for.
pub(in crate::operator) struct ClusterState {
    pub cluster: Cluster,
    /// Its usual reach is where metrics need owners. On demand it reaches wherever any set does.
    pub resolver: Resolver,
    /// The pods whose owners are reported.
    pub pods: View,
    /// The pods whose quota usage is reported by workload, when that is on.
    quota_pods: Option<View>,
    pub accountant: Accountant,
    pub reviewer: Reviewer,
    /// One for each request to the read API, so that those for a dead cluster hold up no others.
    pub read_permits: Semaphore,
    quota_controller: Mutex<Option<Runnable>>,
    members: Mutex<BTreeMap<String, Member>>,
    notices: Notices,
}

/// One FollowSet, as it was last accepted.
struct Member {
    spec: FollowSetSpec,
    /// The views of its own resources. It outlives an edit, so what stays is not listed again.
    selection: Arc<Sets>,
    reach: Reach,
    zone: Option<Zone>,
    /// What its owners and quota cannot do without, as far as this set follows it.
    essentials: Vec<View>,
    _reporter: AbortOnDropHandle<()>,
}

/// Why a FollowSet is refused as a whole.
#[derive(Debug, thiserror::Error)]
pub(in crate::operator) enum InvalidSet {
    #[error(transparent)]
    Selection(#[from] InvalidScope),
    #[error(transparent)]
    Grace(#[from] InvalidGrace),
}

impl ClusterState {
    pub(super) fn new(
        cluster: &Cluster,
        leadership: Leadership,
        by_workload: bool,
        notices: Notices,
    ) -> Self {
        let cache = cluster.cache();
        let resolver = Resolver::new(cache, Reach::default());
        let resolved_pods = || {
            let nowhere = Scope::namespaces(Namespaces::none()).mode(Mode::Metadata);
            let view = cache.follow_resource(pods(), nowhere);
            resolver.keep_resolved(&view);
            view
        };
        let (accountant, quota_controller) = Accountant::new(cluster, leadership, MANAGER);
        Self {
            cluster: cluster.clone(),
            pods: resolved_pods(),
            quota_pods: by_workload.then(resolved_pods),
            resolver,
            accountant,
            reviewer: Reviewer::new(cluster.client()),
            read_permits: Semaphore::new(MAX_READS_IN_PROGRESS),
            quota_controller: Mutex::new(Some(quota_controller)),
            members: Mutex::default(),
            notices,
        }
    }

    /// The accountant's controller, for the first who asks.
    pub fn take_quota_controller(&self) -> Option<Runnable> {
        self.quota_controller.lock().take()
    }

    /// Adds or changes a FollowSet. One that is refused leaves what it followed before as it is.
    pub fn apply(&self, name: &str, spec: &FollowSetSpec) -> Result<(), InvalidSet> {
        let mut members = self.members.lock();
        let selection = match members.get(name) {
            Some(member) if member.spec == *spec => return Ok(()),
            Some(member) => member.selection.clone(),
            None => Arc::new(Sets::new(self.cluster.cache())),
        };
        let reach = spec.selection.expand()?.reach;
        let zone = spec
            .quota
            .as_ref()
            .map(|quota| zone(quota, &reach))
            .transpose()?;
        selection.apply(name, &spec.selection)?;
        let essentials = self.follow_essentials(spec, &reach);
        let views = [selection.views(), essentials.clone()].concat();
        let member = Member {
            spec: spec.clone(),
            selection,
            reach,
            zone,
            essentials,
            _reporter: self.notices.report(name, &views, self.cluster.connection()),
        };
        members.insert(name.into(), member);
        self.follow_union_of(&members);
        Ok(())
    }

    pub fn remove(&self, name: &str) {
        let mut members = self.members.lock();
        if members.remove(name).is_some() {
            self.follow_union_of(&members);
        }
    }

    pub fn is_unused(&self) -> bool {
        self.members.lock().is_empty()
    }

    pub fn has_quota(&self) -> bool {
        let members = self.members.lock();
        members.values().any(|member| member.zone.is_some())
    }

    /// One row for each resource of a FollowSet, in the worst state that the set has it in.
    pub fn status(&self, name: &str) -> Vec<ResourceStatus> {
        let members = self.members.lock();
        let Some(member) = members.get(name) else {
            return Vec::new();
        };
        let mut rows = member.selection.status(name);
        rows.extend(member.essentials.iter().map(ResourceStatus::from));
        // The sort is stable, so among rows in the same state the set's own comes first and stays.
        rows.sort_by(|one, other| {
            one.resource
                .cmp(&other.resource)
                .then(other.state.cmp(&one.state))
        });
        rows.dedup_by(|later, first| later.resource == first.resource);
        rows
    }

    /// Every view that is held for a FollowSet, its owners or its quota. The sets' own come first,
    /// and among them those that hold the most.
    pub fn views(&self) -> Vec<View> {
        let members = self.members.lock();
        let mut views: Vec<View> = members
            .values()
            .flat_map(|member| member.selection.views())
            .collect();
        drop(members);
        views.sort_by_cached_key(|view| Reverse(view.mode()));
        let of_owners = self.resolver.views().into_iter();
        views.extend(of_owners.filter(|view| view.mode() != Mode::None));
        views.push(self.accountant.quotas().cast());
        views
    }

    fn follow_essentials(&self, spec: &FollowSetSpec, reach: &Reach) -> Vec<View> {
        let mut views = Vec::new();
        let mut follow = |resource: ResourceName, mode| {
            let namespaces = reach.namespaces_for(&resource);
            if !namespaces.is_none() {
                let scope = Scope::namespaces(namespaces).mode(mode);
                views.push(self.cluster.cache().follow_resource(resource, scope));
            }
        };
        if spec.resolves_owners() {
            follow(pods(), Mode::Metadata);
        }
        if spec.quota.is_some() {
            follow(self.accountant.quotas().resource().clone(), Mode::Full);
        }
        views
    }

    fn follow_union_of(&self, members: &BTreeMap<String, Member>) {
        let with_owners = reach_of(
            members
                .values()
                .filter(|member| member.spec.resolves_owners()),
        );
        let with_quota = reach_of(members.values().filter(|member| member.zone.is_some()));
        let follow_sole_owner = members
            .values()
            .filter_map(|member| member.spec.owners.as_ref())
            .any(|owners| owners.enabled && owners.follow_sole_owner);

        // The resolver is widened before the pods, so that their first walk gets through.
        self.resolver.set_follow_sole_owner(follow_sole_owner);
        self.resolver
            .set_on_demand_reach(reach_of(members.values()));
        self.resolver.set_reach(match self.quota_pods {
            Some(_) => with_owners.clone().union(with_quota.clone()),
            None => with_owners.clone(),
        });
        self.pods
            .set_namespaces(with_owners.namespaces_for(&pods()));
        if let Some(quota_pods) = &self.quota_pods {
            quota_pods.set_namespaces(with_quota.namespaces_for(&pods()));
        }
        let zones = members.values().filter_map(|member| member.zone.clone());
        self.accountant.set_zones(zones.collect());
        self.notices.sets.send_replace(());
    }
}

fn pods() -> ResourceName {
    ResourceName::new("", "pods")
}

fn zone(quota: &QuotaSpec, reach: &Reach) -> Result<Zone, InvalidGrace> {
    Ok(Zone::new(reach.clone(), quota.mode)
        .grace(quota.grace()?)
        .replenish_on_newer_kubernetes(quota.replenish_on_newer_kubernetes))
}

fn reach_of<'a>(members: impl Iterator<Item = &'a Member>) -> Reach {
    members
        .map(|member| member.reach.clone())
        .fold(Reach::default(), Reach::union)
}
