//! `watchkeeper rbac`: the least RBAC for some FollowSets, QuotaRules and SharedQuotas.

mod derive;
mod survey;

use std::{
    io::{self, BufWriter},
    path::PathBuf,
};

use self::survey::Survey;
use super::{connect::Connect, files::manifests::Manifests};
use crate::{
    BoxError,
    cache::{self, Query, Scope},
    cluster::{
        Cluster,
        rights::print::{self, Account, Empty, Remarks},
    },
    connection::ResourceName,
    crds::{FollowSet, QuotaRule, SharedQuota},
};

/// By this, one command removes the roles after an uninstall.
const NAMESPACE_LABEL: &str = "watchkeeper.dev/operator-namespace";

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("input").required(true).multiple(true))]
pub(super) struct Arguments {
    /// A file of FollowSets, QuotaRules and SharedQuotas, or - for standard input; may be repeated
    #[arg(long, short, group = "input", value_name = "FILE")]
    filename: Vec<PathBuf>,
    /// Also cover the owner kinds and quota keys that the cluster has; without -f, read those three from it
    #[arg(long, group = "input")]
    from_cluster: bool,
    /// Also grant the reading of Secrets if a quota counts them; that shows the operator their data
    #[arg(long)]
    count_secrets: bool,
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
    let mut manifests = Manifests::default();
    for path in &arguments.filename {
        manifests.read(path)?;
    }
    let mut survey = Survey::default();
    if arguments.from_cluster {
        let cluster = arguments.connect.cluster("").await?;
        if arguments.filename.is_empty() {
            manifests = stored_manifests(&cluster).await?;
        }
        survey = Survey::of(&cluster, &manifests.sets).await?;
    }
    let account = Account {
        namespace: &arguments.namespace,
        name: &arguments.service_account,
    };
    survey.may_count_secrets = arguments.count_secrets;
    let derived = derive::grants(&manifests, &survey, account.namespace)?;
    // The YAML mostly goes straight to kubectl, so its comments are not read.
    for notice in &derived.notices {
        eprintln!("watchkeeper: {notice}");
    }
    let remarks = Remarks {
        labels: [(NAMESPACE_LABEL, account.namespace)].into(),
        reasons: derived.reasons,
    };
    let role = format!("{}.{}.follow", account.name, account.namespace);
    let mut out = BufWriter::new(io::stdout().lock());
    print::write(
        &derived.grants,
        &role,
        &account,
        Empty::Keep,
        &remarks,
        &mut out,
    )
}

async fn stored_manifests(cluster: &Cluster) -> Result<Manifests, cache::Error> {
    let mut manifests = Manifests::default();
    for resource in [
        ResourceName::of::<FollowSet>(),
        ResourceName::of::<QuotaRule>(),
        ResourceName::of::<SharedQuota>(),
    ] {
        let is_optional = resource == ResourceName::of::<SharedQuota>();
        let view = cluster.cache().live_resource(resource, Scope::all());
        let entries = match view.read(&Query::all()).await {
            Err(cache::Error::NotServed { .. }) if is_optional => Vec::new(),
            entries => entries?,
        };
        for entry in entries {
            let mut object: serde_json::Value = entry.decode()?;
            let Err(error) = manifests.add(&object) else {
                continue;
            };
            // After a broken edit, the operator still needs the rights of the spec before it.
            object["spec"] = object["status"]["active"].clone();
            match manifests.add(&object) {
                Ok(()) => eprintln!("watchkeeper: taking status.active for {error}"),
                // One bad object in the cluster is no reason to print nothing for the others.
                Err(_) => eprintln!("watchkeeper: leaving out {error}"),
            }
        }
    }
    Ok(manifests)
}
