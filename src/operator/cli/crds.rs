//! `watchkeeper crds`.

use std::{io::Write, time::Duration};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, ResourceExt,
    runtime::wait::{Condition, conditions},
};

use super::{Connect, print_yaml};
use crate::{
    BoxError,
    connection::{ResourceName, explain},
    operator::{MANAGER, definitions},
};

const SERVED_LIMIT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Apply them to the cluster, and wait until they are served
    #[arg(long)]
    apply: bool,
    #[command(flatten)]
    connect: Connect,
}

pub(super) async fn run(arguments: Arguments) -> Result<(), BoxError> {
    if !arguments.apply {
        return print_yaml(&definitions());
    }
    let cluster = arguments.connect.cluster("").await?;
    let api = Api::<CustomResourceDefinition>::all(cluster.client());
    for definition in definitions() {
        let name: ResourceName = definition.name_any().parse()?;
        cluster
            .writer(MANAGER)
            .apply(&definition)
            .await
            .map_err(|error| format!("cannot apply the CRD {name}: {}", explain(&error)))?;
        // Polled, as the chart's Job may get these two CRDs but not watch any.
        let is_established = async || {
            conditions::is_crd_established()
                .matches_object(api.get(name.as_str()).await.ok().as_ref())
        };
        let served = async {
            while !is_established().await
                || cluster
                    .connection()
                    .discovery()
                    .resource(&name)
                    .await
                    .is_err()
            {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        tokio::time::timeout(SERVED_LIMIT, served)
            .await
            .map_err(|_| {
                format!("the CRD {name} is not served after a minute; see its conditions")
            })?;
        writeln!(std::io::stdout(), "{name} applied")?;
    }
    Ok(())
}
