//! Everything that the operator runs for one cluster.

use std::{cmp::Reverse, collections::BTreeSet, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use super::{
    blocked::Wanting,
    gaps::{self, Gap},
    members::{Member, Members},
    notices::Notices,
    valid_set::{InvalidSet, ValidSet},
};
use crate::{
    cache::{JointReach, Mode, Namespaces, ResourceStatus, Scope, Sets, Share, State, View},
    cluster::Cluster,
    connection::ResourceName,
    controller::{Leadership, Runnable},
    operator::MANAGER,
    owners::Resolver,
    quota::Accountant,
    server::access::Reviewer,
};

const MAX_READS_IN_PROGRESS: usize = 64;
/// These are reported by workload also where no quota names them, as a team picks its limits by them.
pub(super) const ALWAYS_REPORTED: [&str; 2] = ["requests.cpu", "requests.memory"];

/// The FollowSets of one cluster, and what they share.
///
/// Whenever `members` is unlocked, the resolver, the views of pods and the accountant follow
/// exactly the union of what the members ask for. Each member holds its own share of those, so
/// that a change of one looks at no other.
pub(in crate::operator) struct ClusterState {
    pub cluster: Cluster,
    /// Its usual reach is where metrics need owners. On demand it reaches wherever any set does.
    pub resolver: Resolver,
    /// The pods whose owners are reported.
    pub pods: View,
    /// What `pods` follows.
    with_owners: JointReach,
    /// Where quota usage is reported by workload, when that is on.
    by_workload: Option<JointReach>,
    /// The pods there, and the workloads that want more of them.
    reported_pods: Option<View>,
    pub(super) wanting: Option<Wanting>,
    pub accountant: Accountant,
    pub reviewer: Reviewer,
    /// One for each request to the read API, so that those for a dead cluster hold up no others.
    pub read_permits: Semaphore,
    quota_controller: Mutex<Option<Runnable>>,
    members: Mutex<Members>,
    notices: Notices,
    _gap_reporter: AbortOnDropHandle<()>,
}

impl ClusterState {
    pub(super) fn new(
        cluster: &Cluster,
        leadership: Leadership,
        by_workload: bool,
        notices: Notices,
    ) -> Self {
        let cache = cluster.cache();
        let resolver = Resolver::new(cache, Default::default());
        let resolved_pods = |reach: &JointReach| {
            let nowhere = Scope::namespaces(Namespaces::none()).mode(Mode::Metadata);
            let view = cache.follow_resource(pods(), nowhere);
            reach.lead(&view);
            resolver.keep_resolved(&view);
            view
        };
        let with_owners = JointReach::default();
        let pods = resolved_pods(&with_owners);
        let by_workload = by_workload.then(JointReach::default);
        let reported_pods = by_workload.as_ref().map(resolved_pods);
        let (accountant, quota_controller) = Accountant::new(cluster, leadership, MANAGER);
        if by_workload.is_some() {
            accountant.set_reported(&[], &ALWAYS_REPORTED);
        }
        let reporter = gaps::report(cluster.clone(), resolver.clone(), accountant.clone());
        Self {
            _gap_reporter: AbortOnDropHandle::new(tokio::spawn(reporter)),
            wanting: by_workload.as_ref().map(|reach| Wanting::new(cache, reach)),
            reported_pods,
            cluster: cluster.clone(),
            pods,
            with_owners,
            by_workload,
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

    /// The namespaces whose pods are reported by workload. Their totals are kept until the next call.
    pub(super) fn reported_namespaces(&self) -> Vec<String> {
        let Some(pods) = &self.reported_pods else {
            return Vec::new();
        };
        let namespaces = pods.namespaces();
        self.accountant.set_reported(&namespaces, &ALWAYS_REPORTED);
        namespaces
    }

    /// What it cannot read, and no FollowSet names.
    pub(super) fn gaps(&self) -> BTreeSet<Gap> {
        let mut gaps = gaps::find(&self.resolver, &self.accountant, State::is_failed);
        let members = self.members.lock();
        gaps.retain(|gap| {
            members
                .views()
                .resources()
                .all(|named| *named != gap.resource)
        });
        gaps
    }

    /// Adds or changes a FollowSet.
    pub(super) fn apply(&self, name: &str, set: &ValidSet<'_>) -> Result<(), InvalidSet> {
        let mut members = self.members.lock();
        let selection = match members.get(name) {
            Some(member) if member.spec == *set.spec => return Ok(()),
            Some(member) => member.selection.clone(),
            None => Arc::new(Sets::new(self.cluster.cache())),
        };
        selection.apply(name, &set.spec.selection)?;
        let views = selection.views();
        let essentials = self.follow_essentials(set);
        let reported = [&views[..], &essentials].concat();
        let member = Member {
            spec: set.spec.clone(),
            selection,
            views,
            essentials,
            _shares: self.add_shares(set),
            _zone: set.zone.clone().map(|zone| self.accountant.add_zone(zone)),
            _reporter: self
                .notices
                .report(name, &reported, self.cluster.connection()),
        };
        // The old one goes only now, so that what both ask for is followed throughout.
        drop(members.insert(name, member));
        self.note_change_of(&members);
        Ok(())
    }

    pub(super) fn remove(&self, name: &str) {
        let mut members = self.members.lock();
        if members.remove(name).is_some() {
            self.note_change_of(&members);
        }
    }

    pub fn is_unused(&self) -> bool {
        self.members.lock().is_empty()
    }

    pub fn has_quota(&self) -> bool {
        self.members.lock().has_quota()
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

    /// The views of a resource that are held for a FollowSet, its owners or its quota: all that
    /// follow a namespace, or every namespace for `""`, and a few others. There is one at least if
    /// the resource is followed anywhere.
    pub fn views_of(&self, resource: &ResourceName, namespace: &str) -> Vec<View> {
        let members = self.members.lock();
        let own = members.views().candidates(resource, namespace);
        let own = own.into_iter().cloned().collect();
        drop(members);
        let mut views = self.with_shared_views(own);
        views.retain(|view| view.resource() == resource);
        views
    }

    /// The same for every resource. For `""` it is every view.
    pub fn views_in(&self, namespace: &str) -> Vec<View> {
        let members = self.members.lock();
        let directory = members.views();
        let own = if namespace.is_empty() {
            directory.all().cloned().collect()
        } else {
            let resources = directory.resources();
            let candidates = resources.flat_map(|name| directory.candidates(name, namespace));
            candidates.cloned().collect()
        };
        drop(members);
        self.with_shared_views(own)
    }

    /// The sets' own views come first: those that hold the most, and then by the name of the set.
    fn with_shared_views(&self, mut own: Vec<(View, Arc<str>)>) -> Vec<View> {
        own.sort_by_cached_key(|(view, set)| (Reverse(view.mode()), set.clone()));
        let mut views = Vec::from_iter(own.into_iter().map(|(view, _)| view));
        let of_owners = self.resolver.views().into_iter();
        views.extend(of_owners.filter(|view| view.mode() != Mode::None));
        views.push(self.accountant.quotas().cast());
        views
    }

    fn follow_essentials(&self, set: &ValidSet<'_>) -> Vec<View> {
        let mut views = Vec::new();
        let mut follow = |resource: ResourceName, mode| {
            let namespaces = set.reach.namespaces_for(&resource);
            if !namespaces.is_none() {
                let scope = Scope::namespaces(namespaces).mode(mode);
                views.push(self.cluster.cache().follow_resource(resource, scope));
            }
        };
        if set.spec.resolves_owners() {
            follow(pods(), Mode::Metadata);
        }
        if set.zone.is_some() {
            follow(self.accountant.quotas().resource().clone(), Mode::Full);
        }
        views
    }

    /// Adds a set's reach to those of the resolver and of the pods whose chains it keeps.
    fn add_shares(&self, set: &ValidSet<'_>) -> Vec<Share> {
        let mut of_pods = Vec::new();
        if set.spec.resolves_owners() {
            of_pods.push(&self.with_owners);
        }
        if set.zone.is_some() {
            of_pods.extend(&self.by_workload);
        }
        let mut shares = vec![self.resolver.add_on_demand_reach(set.reach.clone())];
        // The resolver is widened before the pods, so that their first walk gets through.
        if !of_pods.is_empty() {
            shares.push(self.resolver.add_reach(set.reach.clone()));
        }
        for joint in of_pods {
            shares.push(joint.add(set.reach.clone()));
        }
        shares
    }

    fn note_change_of(&self, members: &Members) {
        self.resolver
            .set_follow_sole_owner(members.follow_sole_owner());
        self.notices.sets.send_replace(());
    }
}

fn pods() -> ResourceName {
    ResourceName::new("", "pods")
}
