//! Makes the chart's Service the owner of the Lease and the TLS Secret, so that an uninstall takes them along.
//!
//! The chart cannot make those two itself: Helm refuses an upgrade to an object that it has not created.

use std::fmt::Debug;

use http::StatusCode;
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        coordination::v1::Lease,
        core::v1::{Secret, Service},
    },
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::{Api, Client, Resource, ResourceExt, api::PostParams};
use serde::{Serialize, de::DeserializeOwned};

/// Where one installation keeps its objects.
#[derive(Clone)]
pub(super) struct Belongings {
    pub client: Client,
    pub namespace: String,
    pub name: String,
}

impl Belongings {
    /// It does nothing where the operator was not installed by the chart.
    pub async fn tie_to_service(self) -> kube::Result<()> {
        let Some(service) = self.get::<Service>(&self.name).await? else {
            return Ok(());
        };
        let application = service.labels().get("app.kubernetes.io/name");
        let Some(owner) = service
            .owner_ref(&())
            .filter(|_| application.is_some_and(|name| name == "watchkeeper"))
        else {
            return Ok(());
        };
        self.give::<Lease>(&self.name, &owner).await?;
        self.give::<Secret>(&format!("{}-tls", self.name), &owner)
            .await
    }

    async fn give<K: Namespaced>(&self, name: &str, owner: &OwnerReference) -> kube::Result<()> {
        let Some(mut object) = self.get::<K>(name).await? else {
            return Ok(());
        };
        if object.owner_references().contains(owner) {
            return Ok(());
        }
        object.owner_references_mut().push(owner.clone());
        let params = PostParams::default();
        match self.api().replace(name, &params, &object).await {
            Err(kube::Error::Api(status)) if status.code == StatusCode::FORBIDDEN => {
                tracing::info!(name, reason = status.message, "an uninstall will leave it");
                Ok(())
            }
            replaced => replaced.map(drop),
        }
    }

    /// `None` also for an object that the role does not cover, as it is then none of ours.
    async fn get<K: Namespaced>(&self, name: &str) -> kube::Result<Option<K>> {
        match self.api().get_opt(name).await {
            Err(kube::Error::Api(status)) if status.code == StatusCode::FORBIDDEN => Ok(None),
            found => found,
        }
    }

    fn api<K: Namespaced>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }
}

trait Namespaced:
    Resource<Scope = NamespaceResourceScope, DynamicType = ()>
    + Clone
    + Debug
    + Serialize
    + DeserializeOwned
{
}

impl Namespaced for Service {}
impl Namespaced for Lease {}
impl Namespaced for Secret {}
