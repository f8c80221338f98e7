//! Fetches what is served below `/api` or `/apis`.
//!
//! Aggregated discovery gives it in one reply, which no broken group can slow down. Some gateways
//! pass on only the older form, which takes one more request for each version of each group.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use http::{HeaderValue, Request, Response, StatusCode, header};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIResource};
use kube::client::{APIGroupDiscovery, APIResourceDiscovery, Body};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::time::Instant;

use super::Served;
use crate::connection::{RequestError, ResourceName, get, request::checked, segment, within};

const TIMEOUT: Duration = Duration::from_secs(10);
/// For one version of one group, so that a few which hang leave time for the others.
const GROUP_TIMEOUT: Duration = Duration::from_secs(5);
const PARALLEL_GROUPS: usize = 16;
const JSON: &str = "application/json";
const AGGREGATED_OR_JSON: &str =
    "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json";

#[derive(Default)]
pub(super) struct Document {
    etag: Option<HeaderValue>,
    /// Within a group, the preferred version comes first.
    pub resources: Vec<Arc<Served>>,
    /// The groups of which a version did not answer, each with the cause.
    pub broken_groups: BTreeMap<String, String>,
    pub is_older_form: bool,
}

/// Any of the three replies that a root can give.
#[derive(Deserialize)]
struct Root {
    /// Aggregated.
    items: Option<Vec<APIGroupDiscovery>>,
    /// The older form of `/api`.
    versions: Option<Vec<String>>,
    /// The older form of `/apis`.
    groups: Option<Vec<APIGroup>>,
}

/// One version of a group.
struct GroupVersion {
    group: String,
    version: String,
}

/// The document of `root`, which is `known` itself if the server says that it has not changed.
pub(super) async fn fetch(
    client: &kube::Client,
    root: &str,
    known: Arc<Document>,
) -> Result<Arc<Document>, RequestError> {
    let deadline = Instant::now() + TIMEOUT;
    let (reply, etag) = match within(
        TIMEOUT,
        "the request",
        fetch_root(client, root, known.etag.as_ref()),
    )
    .await
    {
        Ok(Some(changed)) => changed,
        Ok(None) => return Ok(known),
        // An aggregated API server that is reached directly has no core group.
        Err(error)
            if root == "/api"
                && error.status() == Some(StatusCode::NOT_FOUND)
                && known.resources.is_empty() =>
        {
            return Ok(known);
        }
        Err(error) => return Err(error),
    };
    let in_core_group = |version| GroupVersion {
        group: String::new(),
        version,
    };
    let versions: Vec<GroupVersion> = match reply {
        Root {
            items: Some(groups),
            ..
        } => return Ok(from_aggregated(groups, etag).into()),
        Root {
            groups: Some(groups),
            ..
        } => groups.into_iter().flat_map(preferred_first).collect(),
        Root {
            versions: Some(versions),
            ..
        } => versions.into_iter().map(in_core_group).collect(),
        _ => return Err(RequestError::bad_reply(NoDocument(None))),
    };
    Ok(fetch_each(client, versions, &known, deadline).await.into())
}

#[derive(Debug, thiserror::Error)]
#[error("the reply is not a discovery document")]
struct NoDocument(#[source] Option<serde_json::Error>);

async fn read<T: DeserializeOwned>(response: Response<Body>) -> Result<T, RequestError> {
    let body = response.into_body().collect_bytes().await?;
    serde_json::from_slice(&body).map_err(|error| RequestError::bad_reply(NoDocument(Some(error))))
}

/// `None` if it still has this ETag.
async fn fetch_root(
    client: &kube::Client,
    root: &str,
    etag: Option<&HeaderValue>,
) -> Result<Option<(Root, Option<HeaderValue>)>, RequestError> {
    let mut request = Request::get(root).header(header::ACCEPT, AGGREGATED_OR_JSON);
    if let Some(etag) = etag {
        request = request.header(header::IF_NONE_MATCH, etag);
    }
    let response = client.send(request.body(Body::empty())?).await?;
    let response = match response.status() {
        StatusCode::NOT_MODIFIED => return Ok(None),
        StatusCode::NOT_ACCEPTABLE => get(client, root, JSON).await?,
        _ => checked(response).await?,
    };
    let etag = response.headers().get(header::ETAG).cloned();
    Ok(Some((read(response).await?, etag)))
}

fn from_aggregated(groups: Vec<APIGroupDiscovery>, etag: Option<HeaderValue>) -> Document {
    let mut document = Document {
        etag,
        ..Document::default()
    };
    for group in groups {
        let name = group
            .metadata
            .and_then(|metadata| metadata.name)
            .unwrap_or_default();
        for version in group.versions {
            if version.freshness.as_deref() == Some("Stale") {
                let cause = format!("the aggregated API {name} is not answering");
                document.broken_groups.insert(name.clone(), cause);
            }
            let number = version.version.unwrap_or_default();
            let served = version
                .resources
                .into_iter()
                .filter_map(|resource| describe(&name, &number, resource));
            document.resources.extend(served.map(Arc::new));
        }
    }
    document
}

fn describe(group: &str, version: &str, resource: APIResourceDiscovery) -> Option<Served> {
    Some(Served {
        name: ResourceName::new(group, resource.resource.as_deref()?),
        version: version.into(),
        namespaced: resource.scope.as_deref() == Some("Namespaced"),
        watchable: is_watchable(&resource.verbs),
        scalable: resource
            .subresources
            .iter()
            .any(|sub| sub.subresource.as_deref() == Some("scale")),
        kind: resource.response_kind?.kind?,
        singular: resource.singular_resource.unwrap_or_default(),
        short_names: resource.short_names,
    })
}

fn is_watchable(verbs: &[String]) -> bool {
    ["list", "watch"]
        .iter()
        .all(|needed| verbs.iter().any(|verb| verb == needed))
}

fn preferred_first(mut group: APIGroup) -> impl Iterator<Item = GroupVersion> {
    group
        .versions
        .sort_by_key(|version| Some(version) != group.preferred_version.as_ref());
    group.versions.into_iter().map(move |served| GroupVersion {
        group: group.name.clone(),
        version: served.version,
    })
}

/// The older form. A version that fails, or has not answered by the deadline, breaks only its
/// group, and keeps the resources that it is `known` to have had.
async fn fetch_each(
    client: &kube::Client,
    versions: Vec<GroupVersion>,
    known: &Document,
    deadline: Instant,
) -> Document {
    let fetch_one = |(position, version): (usize, GroupVersion)| async move {
        let limit = GROUP_TIMEOUT.min(deadline.saturating_duration_since(Instant::now()));
        let served = within(limit, "the request", version.fetch(client)).await;
        (position, version, served)
    };
    let replies = stream::iter(versions.into_iter().enumerate())
        .map(fetch_one)
        .buffer_unordered(PARALLEL_GROUPS);
    let mut replies: Vec<_> = replies.collect().await;
    replies.sort_by_key(|(position, ..)| *position);

    let mut document = Document {
        is_older_form: true,
        ..Document::default()
    };
    for (_, version, served) in replies {
        match served {
            Ok(served) => document.resources.extend(served.into_iter().map(Arc::new)),
            Err(error) => {
                let before = known
                    .resources
                    .iter()
                    .filter(|served| version.serves(served));
                document.resources.extend(before.cloned());
                let cause = format!("cannot read {}: {error}", version.path());
                document.broken_groups.insert(version.group, cause);
            }
        }
    }
    document
}

impl GroupVersion {
    fn path(&self) -> String {
        match &*self.group {
            "" => format!("/api/{}", segment(&self.version)),
            group => format!("/apis/{}/{}", segment(group), segment(&self.version)),
        }
    }

    fn serves(&self, served: &Served) -> bool {
        served.name.group() == self.group && served.version == self.version
    }

    async fn fetch(&self, client: &kube::Client) -> Result<Vec<Served>, RequestError> {
        #[derive(Deserialize)]
        struct List {
            resources: Option<Vec<APIResource>>,
        }
        let list: List = read(get(client, &self.path(), JSON).await?).await?;
        let all = list.resources.unwrap_or_default();
        // Subresources stand in the same list, as `deployments/scale`.
        let resources = all.iter().filter(|resource| !resource.name.contains('/'));
        let describe = |resource: &APIResource| Served {
            name: ResourceName::new(&self.group, &resource.name),
            version: self.version.clone(),
            namespaced: resource.namespaced,
            watchable: is_watchable(&resource.verbs),
            scalable: all
                .iter()
                .any(|other| other.name.strip_suffix("/scale") == Some(&resource.name)),
            kind: resource.kind.clone(),
            singular: resource.singular_name.clone(),
            short_names: resource.short_names.clone().unwrap_or_default(),
        };
        Ok(resources.map(describe).collect())
    }
}
