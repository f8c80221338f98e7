//! A control plane, with what its tests share: CRDs, and the servers of their conversions.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceDefinitionVersion,
};
use kube::ResourceExt;
use tokio::sync::{Mutex, OnceCell};

use super::error::HarnessError;
use crate::{
    BoxError,
    controller::{Runtime, RuntimeBuilder},
    testing::{ControlPlane, manifests},
};

/// Each test has a tokio runtime that ends with it. A conversion has to go on answering for the others.
static BACKGROUND: LazyLock<std::io::Result<tokio::runtime::Runtime>> = LazyLock::new(|| {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(1).enable_all().build()
});

pub(super) struct Stage {
    /// By name. It is held while one is installed.
    crds: Mutex<BTreeMap<String, Installed>>,
    pub plane: ControlPlane,
}

struct Installed {
    versions: Vec<CustomResourceDefinitionVersion>,
    _conversion: Runtime,
}

impl Stage {
    pub fn new(plane: ControlPlane) -> Arc<Self> {
        Arc::new(Self {
            crds: Mutex::default(),
            plane,
        })
    }

    /// That of this process. Its servers end with the process, however that ends.
    pub async fn shared() -> Result<Arc<Self>, BoxError> {
        static SHARED: OnceCell<Arc<Stage>> = OnceCell::const_new();
        let start = async || Ok::<_, BoxError>(Self::new(ControlPlane::start().await?));
        SHARED.get_or_try_init(start).await.cloned()
    }

    /// Installs those CRDs of an operator that are not there yet, and waits until they are served.
    pub async fn install_crds(
        self: &Arc<Self>,
        operator: RuntimeBuilder,
    ) -> Result<(), HarnessError> {
        let background = BACKGROUND.as_ref();
        let background = background.map_err(|error| HarnessError::other(error.to_string()))?;
        let stage = self.clone();
        let installing = background.spawn(async move { stage.install_all(operator).await });
        installing.await.map_err(HarnessError::other)?
    }

    #[cfg_attr(not(feature = "webhook"), allow(unused_mut))]
    async fn install_all(&self, mut operator: RuntimeBuilder) -> Result<(), HarnessError> {
        let definitions = operator.definitions().map_err(HarnessError::other)?;
        #[cfg(feature = "webhook")]
        let mut conversions = match operator.take_webhooks() {
            Some(webhooks) => webhooks.conversions(),
            None => BTreeMap::new(),
        };
        let mut crds = self.crds.lock().await;
        for definition in definitions {
            let name = definition.name_any();
            if let Some(installed) = crds.get(&name) {
                if installed.versions == definition.spec.versions {
                    continue;
                }
                let cause = format!("another test has installed {name} with other versions");
                return Err(HarnessError::CannotShare(cause));
            }
            let cluster = self.plane.cluster().await?;
            let builder = Runtime::builder(&cluster);
            #[cfg(feature = "webhook")]
            let builder = match conversions.remove(&*name) {
                Some(webhooks) => builder.webhooks(super::admission::on_loopback(webhooks)?),
                None => builder,
            };
            let installed = install(builder, definition).await?;
            manifests::until_crd_is_served(&cluster, &name).await?;
            crds.insert(name, installed);
        }
        Ok(())
    }
}

async fn install(
    builder: RuntimeBuilder,
    definition: CustomResourceDefinition,
) -> Result<Installed, BoxError> {
    Ok(Installed {
        versions: definition.spec.versions.clone(),
        _conversion: builder.crd(definition).install_crds().start().await?,
    })
}
