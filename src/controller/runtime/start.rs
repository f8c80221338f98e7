//! The order in which a runtime comes up.
//!
//! The webhooks answer first, and depend on no cache and no election: a list of the operator's own
//! CRD may have to pass its conversion.

use std::time::Duration;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{ResourceExt, api::ApiResource};
use serde_json::{Value, json};

#[cfg(feature = "webhook")]
use super::listeners::listen;
use super::{builder::RuntimeBuilder, error::Error, handle::Runtime};
#[cfg(feature = "webhook")]
use crate::webhook::Registrar;
use crate::{
    cluster::{Cluster, MigrationError, Singleton, rights},
    connection::explain,
    controller::leader::{gate::Duties, leadership::Leadership, shards},
};

/// The field manager of the CRDs.
const MANAGER: &str = "watchkeeper-runtime";
const REVIEW_LIMIT: Duration = Duration::from_secs(10);

impl RuntimeBuilder {
    /// Starts the listeners, the webhooks, the controllers and the election.
    ///
    /// A builder that was given a controller, a CRD, a right or webhooks first asks the API server
    /// for each right of its [`manifests`](Self::manifests), and logs all that are missing as one
    /// error. It goes on, as what does not need them still works.
    ///
    /// # Errors
    /// When an address cannot be listened on, there is no certificate, a CRD cannot be installed,
    /// two controllers have one name, or the settings of the election or the shards are unusable.
    pub async fn start(mut self) -> Result<Runtime, Error> {
        // The probes answer while the rights are checked.
        let listening = Runtime::listening(&self).await;
        let missing = self.missing_rights().await?;
        if !missing.is_empty() {
            tracing::error!("the operator lacks the rights to {}", missing.join("; "));
        }
        let with_rights = |error: Error| match missing.is_empty() {
            true => error,
            false => Error::Rights {
                cause: error.into(),
                missing: missing.clone(),
            },
        };
        let runtime = listening.map_err(with_rights)?;
        self.install(&runtime).await.map_err(with_rights)?;
        if self.migrates_storage {
            self.add_migrations(&runtime)?;
        }
        for controller in std::mem::take(self.controllers.get_mut()) {
            runtime.add(controller)?;
        }
        runtime.begin(self, missing);
        Ok(runtime)
    }

    /// What a replica is responsible for before it has met the others.
    pub(super) fn first_duties(&self) -> Result<Duties, Error> {
        let Some(election) = &self.election else {
            return Ok(Duties::unsharded(Leadership::always()));
        };
        match self.shards {
            _ if !election.has_safe_timing() => Err(Error::Timing),
            None => Ok(Duties::unsharded(Leadership::standby())),
            Some(_) if !shards::is_group_name(&election.name) => {
                Err(Error::ShardName(election.name.clone()))
            }
            Some(count @ 1..=shards::MAX_SHARDS) => Ok(Duties::sharded(count)),
            Some(count) => Err(Error::ShardCount(count)),
        }
    }

    /// None, if the server does not tell.
    async fn missing_rights(&self) -> Result<Vec<String>, Error> {
        if !self.describes_operator() {
            return Ok(Vec::new());
        }
        let client = self.cluster.client();
        let needed = self.rights()?;
        let reviewed = tokio::time::timeout(REVIEW_LIMIT, rights::missing(&client, &needed));
        let cause = match reviewed.await {
            Ok(Ok(missing)) => return Ok(missing),
            Ok(Err(error)) => explain(&error),
            Err(_) => format!("it takes more than {REVIEW_LIMIT:?}"),
        };
        tracing::warn!(cause, "cannot check the operator's rights");
        Ok(Vec::new())
    }

    /// Serves the webhooks, and installs the CRDs.
    #[cfg_attr(not(feature = "webhook"), allow(unused_variables))]
    async fn install(&self, runtime: &Runtime) -> Result<(), Error> {
        #[cfg(feature = "webhook")]
        let registrar = self.serve_webhooks(runtime).await?;
        if self.installs_crds {
            self.install_definitions().await?;
            #[cfg(feature = "webhook")]
            if let Some(registrar) = &registrar {
                registrar.register_conversions().await?;
            }
        }
        #[cfg(feature = "webhook")]
        if let Some(registrar) = registrar {
            runtime.add_task("watchkeeper-webhooks", move || registrar.clone().keep())?;
        }
        Ok(())
    }

    #[cfg(feature = "webhook")]
    async fn serve_webhooks(
        &self,
        runtime: &Runtime,
    ) -> Result<Option<std::sync::Arc<Registrar>>, Error> {
        let Some(webhooks) = &self.webhooks else {
            return Ok(None);
        };
        let listener = listen(&webhooks.listen_address()?).await?;
        let served = webhooks
            .serve(listener, &self.cluster, runtime.registry())
            .await?;
        let registrar = served.registrar.clone();
        runtime.hold_webhooks(served);
        Ok(Some(registrar))
    }

    async fn install_definitions(&self) -> Result<(), Error> {
        let resource = ApiResource::erase::<CustomResourceDefinition>(&());
        for definition in self.definitions()? {
            let name = definition.name_any();
            let stored = Singleton::new(self.cluster.client(), MANAGER, &resource, &name);
            if let Err(error) = stored.put(as_patch(&definition), true).await {
                return Err(Error::Crd(name, explain(&error)));
            }
        }
        Ok(())
    }

    fn add_migrations(&self, runtime: &Runtime) -> Result<(), Error> {
        for definition in self.definitions()? {
            let name = definition.name_any();
            let cluster = self.cluster.clone();
            let task = format!("watchkeeper-migration-{name}");
            runtime.add_task(&task, move || migrate(cluster.clone(), name.clone()))?;
        }
        Ok(())
    }
}

/// A merge patch that leaves nothing of another conversion, but for its `caBundle`.
fn as_patch(definition: &CustomResourceDefinition) -> Value {
    let mut patch = json!({"metadata": definition.metadata, "spec": definition.spec});
    let conversion = &mut patch["spec"]["conversion"];
    if conversion["webhook"].is_null() {
        *conversion = json!({"strategy": "None", "webhook": null});
    } else {
        let client = &mut conversion["webhook"]["clientConfig"];
        let unused = if client["url"].is_null() {
            "url"
        } else {
            "service"
        };
        client[unused] = Value::Null;
    }
    patch
}

async fn migrate(cluster: Cluster, crd: String) -> Result<(), MigrationError> {
    let objects = cluster.migrate_storage(&crd).await?;
    if objects > 0 {
        tracing::info!(
            crd,
            objects,
            "every object is stored in the storage version"
        );
    }
    Ok(())
}
