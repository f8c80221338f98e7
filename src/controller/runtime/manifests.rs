//! The rights that an operator needs, and the YAML that installs it. Nothing here does I/O.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::ResourceExt;
use serde::Serialize;
use serde_json::json;

use super::{builder::RuntimeBuilder, error::Error};
use crate::{
    BoxError,
    cluster::{
        Right,
        rights::print::{self, Account, Empty},
        rights_to_migrate,
    },
    connection::ResourceName,
    controller::leader::shards,
};

impl RuntimeBuilder {
    /// The YAML of all that has to exist before the operator runs, but for its namespace and its
    /// Deployment: a ServiceAccount of this name in the client's default namespace, the least roles
    /// for it, the CRDs, and the webhooks' Service and configurations. It asks no server, so the
    /// cluster may be [offline](crate::cluster::Cluster::offline).
    ///
    /// The roles cover every view of the cluster's cache, what the [controllers](Self::controller)
    /// own and declare, what the runtime itself does, and what it [`needs`](Self::needs).
    ///
    /// # Errors
    /// When the webhooks are set up wrongly.
    pub fn manifests(&self, name: &str) -> Result<String, Error> {
        let mut yaml = roles(name, &self.home(), &self.rights()?).map_err(Error::Manifests)?;
        for definition in self.definitions()? {
            yaml += &document(&definition).map_err(Error::Manifests)?;
        }
        #[cfg(feature = "webhook")]
        if let Some(webhooks) = &self.webhooks {
            for object in webhooks.manifests(name, &self.home())? {
                yaml += &document(&object).map_err(Error::Manifests)?;
            }
        }
        Ok(yaml)
    }

    /// The ServiceAccount `name`, with roles for just what the controllers do.
    #[cfg(feature = "testing")]
    pub(crate) fn roles_of_controllers(&self, name: &str) -> Result<(Vec<Right>, String), Error> {
        let rights = self.placed(self.rights_of_controllers())?;
        let yaml = roles(name, &self.home(), &rights).map_err(Error::Manifests)?;
        Ok((rights, yaml))
    }

    /// Whether it has been told what the operator does, and not only how to run it.
    pub(super) fn describes_operator(&self) -> bool {
        #[cfg(feature = "webhook")]
        if self.webhooks.is_some() {
            return true;
        }
        !self.controllers.lock().is_empty() || !self.crds.is_empty() || !self.needs.is_empty()
    }

    /// The operator's own namespace.
    pub(super) fn home(&self) -> String {
        self.cluster.client().default_namespace().into()
    }

    /// Its CRDs, those of conversions included.
    pub(crate) fn definitions(&self) -> Result<Vec<CustomResourceDefinition>, Error> {
        let mut all = self.crds.clone();
        #[cfg(feature = "webhook")]
        if let Some(webhooks) = &self.webhooks {
            all.extend(webhooks.definitions(&self.home())?);
        }
        // Of two with one name, the later is kept.
        all.reverse();
        all.sort_by_key(ResourceExt::name_any);
        all.dedup_by_key(|definition| definition.name_any());
        Ok(all)
    }

    pub(super) fn rights(&self) -> Result<Vec<Right>, Error> {
        let home = self.home();
        let mut rights = self.rights_of_controllers();
        rights.extend(self.listeners.rights(&home));
        match &self.election {
            Some(election) if self.shards.is_some() => rights.push(shards::rights(election, &home)),
            Some(election) => rights.extend(election.rights(&home)),
            None => {}
        }
        #[cfg(feature = "webhook")]
        if let Some(webhooks) = &self.webhooks {
            rights.extend(webhooks.rights(&home)?);
        }
        for definition in self.definitions()? {
            if self.installs_crds {
                let apply = Right::to::<CustomResourceDefinition>(&["create", "patch"]);
                rights.push(apply.named(definition.name_any()));
            }
            if self.migrates_storage {
                rights.extend(rights_to_migrate(&definition));
            }
        }
        self.placed(rights)
    }

    fn rights_of_controllers(&self) -> Vec<Right> {
        let cache = self.cluster.cache();
        let mut rights = Right::of_views(cache);
        for controller in self.controllers.lock().iter() {
            rights.extend(controller.rights(cache));
        }
        rights.extend(self.needs.iter().cloned());
        rights
    }

    /// Takes the rights on resources that are known to have no namespaces out of theirs.
    fn placed(&self, mut rights: Vec<Right>) -> Result<Vec<Right>, Error> {
        let definitions = self.definitions()?;
        let is_cluster_scoped = |resource: &ResourceName| {
            resource.is_cluster_scoped_builtin()
                || definitions.iter().any(|definition| {
                    definition.name_any() == resource.as_str() && definition.spec.scope == "Cluster"
                })
        };
        for right in &mut rights {
            right.widen_if(is_cluster_scoped);
        }
        Ok(rights)
    }
}

/// The ServiceAccount, and its roles. Those have the namespace in their name, so that two
/// installations do not share a ClusterRole.
fn roles(name: &str, namespace: &str, rights: &[Right]) -> Result<String, BoxError> {
    let metadata = json!({"name": name, "namespace": namespace});
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata});
    let mut yaml = document(&account)?.into_bytes();
    let role = format!("{name}.{namespace}");
    let account = Account { namespace, name };
    print::write(
        &Right::grants(rights),
        &role,
        &account,
        Empty::Omit,
        &print::Remarks::default(),
        &mut yaml,
    )?;
    Ok(String::from_utf8(yaml)?)
}

fn document(object: &impl Serialize) -> Result<String, BoxError> {
    Ok(format!("---\n{}", serde_saphyr::to_string(object)?))
}
