//! Rewrites the objects of a CRD in its storage version, so that an older version can be removed.

use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams},
    core::Status,
};
use serde_json::json;

use super::{handle::Cluster, rights::Right};
use crate::connection::{ResourceName, explain};

/// An API server that has not taken up a new storage version yet would write the old one, and none
/// of them tells when it has.
const TAKE_UP: Duration = Duration::from_secs(5);
const PAGE: u32 = 500;
const AT_ONCE: usize = 8;

/// Why `storedVersions` has not been trimmed. It is safe to try again.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum MigrationError {
    /// The CRD could not be read or written, or its objects not be listed.
    #[error("cannot migrate the stored objects: {}", explain(.0))]
    Request(#[source] Box<kube::Error>),
    /// Some objects were refused, as by a validating webhook. All others have been rewritten.
    #[error("cannot rewrite {count} of the objects; the first is {first}: {}", explain(.source))]
    Refused {
        /// How many.
        count: usize,
        /// The namespace and name of one of them.
        first: String,
        /// Why that one was refused.
        source: Box<kube::Error>,
    },
    /// The CRD was edited meanwhile, so some objects may have been stored in another version.
    #[error("the CRD has changed during the migration; try again")]
    Changed,
    /// The CRD serves no version through which its objects could be written.
    #[error("the CRD serves no version")]
    NotServed,
}

impl From<kube::Error> for MigrationError {
    fn from(error: kube::Error) -> Self {
        Self::Request(error.into())
    }
}

impl Cluster {
    /// Has every object of a CRD stored in the storage version, and then takes the other versions
    /// out of its `status.storedVersions`. Returns how many objects it went through, which is none
    /// if there is no other version. Each gets an empty update, to which defaults and webhooks apply.
    ///
    /// # Errors
    /// When an object cannot be rewritten, or the CRD changes meanwhile. Nothing is trimmed then.
    pub async fn migrate_storage(&self, crd_name: &str) -> Result<usize, MigrationError> {
        let definitions = Api::<CustomResourceDefinition>::all(self.client());
        let before = definitions.get(crd_name).await?;
        let versions = &before.spec.versions;
        let storage = versions.iter().find(|version| version.storage);
        let storage = storage.ok_or(MigrationError::NotServed)?;
        let stored = before
            .status
            .iter()
            .flat_map(|status| &status.stored_versions);
        if stored.flatten().all(|version| *version == storage.name) {
            return Ok(0);
        }
        let served = [storage]
            .into_iter()
            .chain(versions)
            .find(|version| version.served);
        let served = served.ok_or(MigrationError::NotServed)?;
        let names = &before.spec.names;
        let kind = GroupVersionKind::gvk(&before.spec.group, &served.name, &names.kind);
        let resource = ApiResource::from_gvk_with_plural(&kind, &names.plural);

        tokio::time::sleep(TAKE_UP).await;
        let count = rewrite_all(&self.client(), &resource).await?;

        let after = definitions.get(crd_name).await?;
        if after.uid() != before.uid() || after.metadata.generation != before.metadata.generation {
            return Err(MigrationError::Changed);
        }
        let trim = Patch::Merge(json!({
            "metadata": {"resourceVersion": after.resource_version()},
            "status": {"storedVersions": [storage.name]},
        }));
        let params = PatchParams::default();
        definitions.patch_status(crd_name, &params, &trim).await?;
        Ok(count)
    }
}

/// What [`Cluster::migrate_storage`] takes.
pub(crate) fn rights_to_migrate(definition: &CustomResourceDefinition) -> [Right; 3] {
    let spec = &definition.spec;
    let objects = ResourceName::new(&spec.group, &spec.names.plural);
    let own = |verb| Right::to::<CustomResourceDefinition>(&[verb]).named(definition.name_any());
    [
        own("get"),
        own("patch").subresource("status"),
        Right::to_resource(objects, &["list", "patch"]),
    ]
}

/// The namespace, if it has one, and the name.
type Place = (Option<String>, String);

async fn rewrite_all(client: &Client, resource: &ApiResource) -> Result<usize, MigrationError> {
    // All names first, as a list's continue token lasts only a few minutes.
    let places = list_places(client, resource).await?;
    let count = places.len();
    let mut rewrites = stream::iter(places)
        .map(|place| rewrite(client, resource, place))
        .buffered(AT_ONCE);
    let mut refused = 0;
    let mut first_refusal = None;
    while let Some(rewritten) = rewrites.next().await {
        if let Err(refusal) = rewritten {
            refused += 1;
            first_refusal.get_or_insert(refusal);
        }
    }
    match first_refusal {
        None => Ok(count),
        Some((first, source)) => Err(MigrationError::Refused {
            count: refused,
            first,
            source,
        }),
    }
}

async fn list_places(client: &Client, resource: &ApiResource) -> kube::Result<Vec<Place>> {
    let api = Api::<DynamicObject>::all_with(client.clone(), resource);
    let mut params = ListParams::default().limit(PAGE);
    let mut places = Vec::new();
    loop {
        let page = api.list_metadata(&params).await?;
        let place =
            |object: &kube::core::PartialObjectMeta<_>| (object.namespace(), object.name_any());
        places.extend(page.items.iter().map(place));
        match page.metadata.continue_ {
            Some(token) if !token.is_empty() => params = params.continue_token(&token),
            _ => return Ok(places),
        }
    }
}

/// For an object that has outlived its namespace, it is the namespace that is not found.
fn is_deleted(refusal: &Status, resource: &ApiResource) -> bool {
    let subject = refusal.details.as_ref().map(|details| &details.kind);
    refusal.is_not_found() && subject == Some(&resource.plural)
}

/// The server encodes the result of any patch in the storage version, and writes it if the bytes differ.
async fn rewrite(
    client: &Client,
    resource: &ApiResource,
    (namespace, name): Place,
) -> Result<(), (String, Box<kube::Error>)> {
    let api: Api<DynamicObject> = match &namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, resource),
        None => Api::all_with(client.clone(), resource),
    };
    let nothing = Patch::Merge(json!({}));
    match api
        .patch_metadata(&name, &PatchParams::default(), &nothing)
        .await
    {
        Ok(_) => Ok(()),
        Err(kube::Error::Api(status)) if is_deleted(&status, resource) => Ok(()),
        Err(error) => {
            let prefix = namespace.map(|namespace| namespace + "/");
            Err((prefix.unwrap_or_default() + &name, error.into()))
        }
    }
}
