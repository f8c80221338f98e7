//! `watchkeeper crds`: prints the CRDs, or applies them.

use std::{io::Write, time::Duration};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, ResourceExt,
    runtime::wait::{Condition, conditions},
};

use super::{connect::Connect, output::print_yaml};
use crate::{
    BoxError,
    cluster::Cluster,
    connection::{ResourceName, explain},
    crds::{SharedQuota, definitions},
    operator::MANAGER,
};

const SERVED_LIMIT: Duration = Duration::from_secs(60);
/// The chart's Job may get these CRDs but not watch any, so it has to ask again.
const BETWEEN_GETS: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("cannot apply the CRD {name}: {}", explain(source))]
    Apply {
        name: ResourceName,
        source: Box<kube::Error>,
    },
    #[error("the CRD {0} is not served after a minute; see its conditions")]
    NotServed(ResourceName),
    #[error("cannot apply the SharedQuota {0}: {cause}", cause = explain(.1))]
    SharedQuota(String, #[source] Box<kube::Error>),
}

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Apply them to the cluster, and wait until they are served
    #[arg(long)]
    apply: bool,
    /// Then apply this SharedQuota, given as JSON, as Helm would; for the chart's upgrade Job
    #[arg(long, requires = "apply", value_name = "JSON", value_parser = shared_quota)]
    shared_quota: Vec<SharedQuota>,
    #[command(flatten)]
    connect: Connect,
}

fn shared_quota(json: &str) -> serde_json::Result<SharedQuota> {
    serde_json::from_str(json)
}

pub(super) async fn run(arguments: Arguments) -> Result<(), BoxError> {
    if !arguments.apply {
        return print_yaml(&definitions());
    }
    let cluster = arguments.connect.cluster("").await?;
    for definition in definitions() {
        let name: ResourceName = definition.name_any().parse()?;
        if let Err(error) = cluster.writer(MANAGER).apply(&definition).await {
            return Err(Error::Apply {
                name,
                source: error.into(),
            }
            .into());
        }
        let served = async {
            while !is_served(&cluster, &name).await {
                tokio::time::sleep(BETWEEN_GETS).await;
            }
        };
        if tokio::time::timeout(SERVED_LIMIT, served).await.is_err() {
            return Err(Error::NotServed(name).into());
        }
        writeln!(std::io::stdout(), "{name} applied")?;
    }
    for shared in arguments.shared_quota {
        let name = shared.name_any();
        // Under another name, Helm's own apply would later conflict with these fields.
        if let Err(error) = cluster.writer("helm").apply(&shared).await {
            return Err(Error::SharedQuota(name, error.into()).into());
        }
        writeln!(std::io::stdout(), "sharedquota/{name} applied")?;
    }
    Ok(())
}

async fn is_served(cluster: &Cluster, name: &ResourceName) -> bool {
    let api = Api::<CustomResourceDefinition>::all(cluster.client());
    let stored = api.get(name.as_str()).await.ok();
    let discovery = cluster.connection().discovery();
    conditions::is_crd_established().matches_object(stored.as_ref())
        && discovery.resource(name).await.is_ok()
}
