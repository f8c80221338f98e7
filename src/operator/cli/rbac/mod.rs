//! `watchkeeper rbac`.

mod grants;

use std::{collections::BTreeSet, path::PathBuf};

use k8s_openapi::api::core::v1::ResourceQuota;

use self::grants::{Grants, Survey};
use super::{Connect, manifests::Manifests, print_yaml, quota::registry};
use crate::{
    BoxError,
    cache::{Mode, Namespaces, Query, Scope},
    cluster::Cluster,
    connection::ResourceName,
    operator::{FollowSet, QuotaRule},
    owners::Resolver,
    quota::Limits,
};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("input").required(true).multiple(true))]
pub(super) struct Arguments {
    /// A file of FollowSets and QuotaRules, or - for standard input; may be repeated
    #[arg(long, short, group = "input", value_name = "FILE")]
    filename: Vec<PathBuf>,
    /// Also cover the owner kinds and quota keys that the cluster has; without -f, read its FollowSets and QuotaRules
    #[arg(long, group = "input")]
    from_cluster: bool,
    /// The operator's namespace
    #[arg(long, short, default_value = "watchkeeper")]
    namespace: String,
    /// The operator's ServiceAccount
    #[arg(long, default_value = "watchkeeper")]
    service_account: String,
    #[command(flatten)]
    connect: Connect,
}

pub(super) async fn run(arguments: Arguments) -> Result<(), BoxError> {
    let (mut manifests, mut survey) = (Manifests::default(), Survey::default());
    arguments
        .filename
        .iter()
        .try_for_each(|path| manifests.read(path))?;
    if arguments.from_cluster {
        let cluster = arguments.connect.cluster("").await?;
        for resource in [
            ResourceName::of::<FollowSet>(),
            ResourceName::of::<QuotaRule>(),
        ]
        .into_iter()
        .filter(|_| arguments.filename.is_empty())
        {
            for entry in cluster
                .cache()
                .live_resource(resource, Scope::all())
                .read(&Query::all())
                .await?
            {
                // One bad object in the cluster is no reason to print nothing for the others.
                manifests
                    .take(entry.decode()?)
                    .unwrap_or_else(|cause| eprintln!("watchkeeper: leaving out {cause}"));
            }
        }
        survey = look_around(&cluster, &manifests).await?;
    }
    let Arguments {
        namespace,
        service_account,
        ..
    } = &arguments;
    let grants = Grants::new(&manifests.sets, &manifests.rules, &survey, namespace)?;
    print_yaml(&grants.manifests(
        &format!("{service_account}.{namespace}.follow"),
        namespace,
        service_account,
    ))
}

async fn look_around(cluster: &Cluster, manifests: &Manifests) -> Result<Survey, BoxError> {
    let (cache, discovery, mut survey) = (
        cluster.cache(),
        cluster.connection().discovery(),
        Survey::default(),
    );
    let mut pods = cache
        .live_resource(
            ResourceName::new("", "pods"),
            Scope::all().mode(Mode::Metadata),
        )
        .read(&Query::all())
        .await?;
    pods.dedup_by(|one, other| one.owners() == other.owners());
    let resolver = Resolver::new(cache, Namespaces::all().into());
    resolver.set_follow_sole_owner(
        manifests
            .sets
            .iter()
            .filter_map(|set| set.owners.as_ref())
            .any(|owners| owners.follow_sole_owner),
    );
    for pod in &pods {
        let chain = resolver.resolve_entry(pod).await.chain;
        let kinds = chain
            .iter()
            .filter_map(|id| Some(discovery.known_kind(id.group(), &id.kind)??.name.clone()));
        survey
            .owner_kinds
            .extend(kinds.filter(ResourceName::is_safe_on_demand));
    }

    let (registry, quotas) = (
        registry(cluster).await?,
        cache
            .follow::<ResourceQuota>(Scope::all().mode(Mode::None))
            .list(&Query::all())
            .await?,
    );
    let keys: BTreeSet<String> = quotas
        .iter()
        .flat_map(|quota| Limits::from(&**quota).hard.into_keys())
        .collect();
    survey.counted = Some(
        keys.iter()
            .flat_map(|key| registry.resources_for_key(key))
            .collect(),
    );

    let followed = manifests
        .sets
        .iter()
        .filter_map(|set| set.selection.expand().ok())
        .flat_map(|expanded| expanded.scopes);
    for resource in followed
        .map(|(resource, _)| resource)
        .chain(survey.owner_kinds.clone())
    {
        match discovery.resource(&resource).await {
            Ok(served) => survey
                .cluster_scoped
                .extend((!served.namespaced).then_some(resource)),
            Err(error) => eprintln!("watchkeeper: {error}"),
        }
    }
    Ok(survey)
}
