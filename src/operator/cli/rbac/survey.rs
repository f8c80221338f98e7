//! What a look at the cluster adds to the manifests.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    cache::{self, Mode, Namespaces, Query, Scope},
    cluster::Cluster,
    connection::{DiscoveryError, ResourceName},
    crds::FollowSetSpec,
    operator::cli::{output::progress, quota::Reader},
    owners::{Resolver, State},
};

/// Resources, each with one object of the cluster that has led to it.
pub(super) type Found = BTreeMap<ResourceName, String>;

/// The default is what is known without a look.
#[derive(Default)]
pub(super) struct Survey {
    /// The resources in the chains of the cluster's pods.
    pub owner_kinds: Found,
    /// The resources that the keys of the cluster's quotas count. `None` without a look.
    pub counted: Option<Found>,
    /// Whether a key on Secrets may lead to a grant on them.
    pub may_count_secrets: bool,
    /// Those of the followed resources and the owner kinds that are in no namespace.
    pub cluster_scoped: BTreeSet<ResourceName>,
}

impl Survey {
    pub async fn of(cluster: &Cluster, sets: &[FollowSetSpec]) -> Result<Self, cache::Error> {
        let owner_kinds = owner_kinds(cluster, sets).await?;
        let counted = counted(cluster).await?;
        let followed: BTreeSet<ResourceName> = sets
            .iter()
            .filter_map(|set| set.selection.expand().ok())
            .flat_map(|expanded| expanded.scopes)
            .map(|(resource, _)| resource)
            .chain(owner_kinds.keys().cloned())
            .collect();
        let cluster_scoped = cluster_scoped(cluster, followed).await;
        Ok(Self {
            owner_kinds,
            counted: Some(counted),
            may_count_secrets: false,
            cluster_scoped,
        })
    }
}

async fn owner_kinds(cluster: &Cluster, sets: &[FollowSetSpec]) -> Result<Found, cache::Error> {
    let scope = Scope::all().mode(Mode::Metadata);
    let view = cluster
        .cache()
        .live_resource(ResourceName::new("", "pods"), scope);
    let mut pods = view.read(&Query::all()).await?;
    pods.dedup_by(|one, other| one.owners() == other.owners());

    let resolver = Resolver::new(cluster.cache(), Namespaces::all().into());
    let mut owner_specs = sets.iter().filter_map(|set| set.owners.as_ref());
    resolver.set_follow_sole_owner(owner_specs.any(|owners| owners.follow_sole_owner));
    let discovery = cluster.connection().discovery();
    let mut kinds = Found::new();
    for pod in progress("Finding the owners of pods", pods.len()).wrap_iter(pods.iter()) {
        let mut answer = resolver.resolve_entry(pod).await;
        // Anybody who may create a pod can make up a reference to an owner that is not there.
        if answer.state == State::MissingOwner {
            answer.chain.pop();
        }
        for id in answer.chain {
            if let Some(served) = discovery.known_kind(id.group(), &id.kind).flatten()
                && served.name.is_safe_on_demand()
            {
                let evidence = || {
                    format!(
                        "in the chain of owners of the pod {}/{}",
                        pod.namespace(),
                        pod.name()
                    )
                };
                kinds.entry(served.name.clone()).or_insert_with(evidence);
            }
        }
    }
    Ok(kinds)
}

async fn counted(cluster: &Cluster) -> Result<Found, cache::Error> {
    let reader = Reader::new(cluster).await?;
    let mut counted = Found::new();
    for quota in reader.quotas(None).await? {
        for key in quota.hard.keys() {
            let evidence = || {
                format!(
                    "counted by {key} in the ResourceQuota {}/{}",
                    quota.namespace, quota.name
                )
            };
            for resource in reader.registry.resources_for_key(key) {
                counted.entry(resource).or_insert_with(evidence);
            }
        }
    }
    // A grant on a resource that is not served would take effect with whatever CRD comes later.
    let discovery = cluster.connection().discovery();
    for resource in Vec::from_iter(counted.keys().cloned()) {
        if let Err(DiscoveryError::NotServed(_)) = discovery.resource(&resource).await {
            counted.remove(&resource);
        }
    }
    Ok(counted)
}

async fn cluster_scoped(
    cluster: &Cluster,
    resources: BTreeSet<ResourceName>,
) -> BTreeSet<ResourceName> {
    let mut found = BTreeSet::new();
    for resource in resources {
        match cluster.connection().discovery().resource(&resource).await {
            Ok(served) if served.namespaced => {}
            Ok(_) => {
                found.insert(resource);
            }
            Err(error) => eprintln!("watchkeeper: {error}"),
        }
    }
    found
}
