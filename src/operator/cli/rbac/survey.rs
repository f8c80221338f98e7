//! What a look at the cluster adds to the manifests.

use std::collections::BTreeSet;

use crate::{
    cache::{self, Mode, Namespaces, Query, Scope},
    cluster::Cluster,
    connection::ResourceName,
    crds::FollowSetSpec,
    operator::cli::quota::Reader,
    owners::Resolver,
};

/// The default is what is known without a look.
#[derive(Default)]
pub(super) struct Survey {
    /// The resources in the chains of the cluster's pods.
    pub owner_kinds: BTreeSet<ResourceName>,
    /// The resources that the keys of the cluster's quotas count. `None` without a look.
    pub counted: Option<BTreeSet<ResourceName>>,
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
            .chain(owner_kinds.clone())
            .collect();
        let cluster_scoped = cluster_scoped(cluster, followed).await;
        Ok(Self {
            owner_kinds,
            counted: Some(counted),
            cluster_scoped,
        })
    }
}

async fn owner_kinds(
    cluster: &Cluster,
    sets: &[FollowSetSpec],
) -> Result<BTreeSet<ResourceName>, cache::Error> {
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
    let mut kinds = BTreeSet::new();
    for pod in &pods {
        for id in resolver.resolve_entry(pod).await.chain {
            if let Some(served) = discovery.known_kind(id.group(), &id.kind).flatten()
                && served.name.is_safe_on_demand()
            {
                kinds.insert(served.name.clone());
            }
        }
    }
    Ok(kinds)
}

async fn counted(cluster: &Cluster) -> Result<BTreeSet<ResourceName>, cache::Error> {
    let reader = Reader::new(cluster).await?;
    let quotas = reader.quotas(None).await?;
    let keys: BTreeSet<&String> = quotas.iter().flat_map(|quota| quota.hard.keys()).collect();
    Ok(keys
        .into_iter()
        .flat_map(|key| reader.registry.resources_for_key(key))
        .collect())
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
