//! The read API: Kubernetes' own get and list paths, answered from the cache.

mod access;
mod failure;
mod lineage;
mod objects;
mod route;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    body::Body,
    extract::{Request, State},
    http::{Method, header, request::Parts},
    response::{IntoResponse, Response},
};

pub(super) use self::access::Reviewer;
use self::{
    access::{Action, Caller},
    failure::Failure,
    route::{Route, Target},
};
use super::{state::ClusterState, state::OperatorState};
use crate::connection::explain;

const MAX_URI_BYTES: usize = 16 * 1024;

/// Until the answer starts. A long list may take longer to send.
const DEADLINE: Duration = Duration::from_secs(30);
const JSON: [(header::HeaderName, &str); 1] = [(header::CONTENT_TYPE, "application/json")];

pub(super) fn routes(fleet: Arc<OperatorState>) -> Router {
    Router::new().fallback(handle).with_state(fleet)
}

async fn handle(
    State(fleet): State<Arc<OperatorState>>,
    request: Request,
) -> Result<Response, Failure> {
    let (head, _) = request.into_parts();
    tokio::time::timeout(DEADLINE, answer(&fleet, &head))
        .await
        .map_err(|_| Failure::new(504, "no answer within 30 s"))?
}

async fn answer(fleet: &OperatorState, head: &Parts) -> Result<Response, Failure> {
    if head.method != Method::GET {
        return Err(Failure::new(405, "this API only gets and lists"));
    }
    if head
        .uri
        .path_and_query()
        .is_some_and(|uri| uri.as_str().len() > MAX_URI_BYTES)
    {
        return Err(Failure::new(414, "the URL is longer than 16 KiB"));
    }
    let (cluster, route) = route::parse(head.uri.path())?;
    let site = match cluster {
        None => fleet.local.clone(),
        Some(name) => {
            let site = fleet
                .sites()
                .into_iter()
                .find(|site| site.cluster.name() == name);
            site.ok_or_else(|| Failure::new(404, format!("no cluster named {name:?} is followed")))?
        }
    };
    let _slot = site.reviewer.slots.acquire().await;
    let caller = site.reviewer.authenticate(&head.headers).await?;
    match route {
        Route::Discovery(path) => discovery(&site, &caller, &path, head).await,
        Route::Objects(target) => objects(&site, &caller, &target, head).await,
    }
}

async fn objects(
    site: &ClusterState,
    caller: &Caller,
    target: &Target,
    head: &Parts,
) -> Result<Response, Failure> {
    let Target {
        resource,
        namespace,
        name,
        relation,
        ..
    } = target;
    site.reviewer
        .require(
            caller,
            Action::Read {
                resource,
                namespace,
                name: name.as_deref(),
            },
        )
        .await?;
    match (name, relation.as_deref()) {
        (None, _) => objects::list(site, target, head).await,
        (Some(name), None) => objects::get(site, target, name, head).await,
        (Some(name), Some("owner")) => {
            lineage::owner(
                site,
                caller,
                &objects::find(site, target, name, false).await?,
            )
            .await
        }
        (Some(name), Some("dependents")) => {
            lineage::dependents(
                site,
                caller,
                &objects::find(site, target, name, false).await?,
            )
            .await
        }
        (Some(_), Some(other)) => Err(Failure::new(
            404,
            format!("{other:?} is not served here; only owner and dependents are"),
        )),
    }
}

/// The cluster's own documents, so that a resource which is not followed gets an error that says so.
async fn discovery(
    site: &ClusterState,
    caller: &Caller,
    path: &str,
    head: &Parts,
) -> Result<Response, Failure> {
    site.reviewer.require(caller, Action::Path(path)).await?;
    let accept = head
        .headers
        .get(header::ACCEPT)
        .cloned()
        .unwrap_or(header::HeaderValue::from_static("application/json"));
    let request = http::Request::get(path)
        .header(header::ACCEPT, accept)
        .body(kube::client::Body::empty());
    let reply = site
        .cluster
        .client()
        .send(request.map_err(|error| Failure::new(400, error.to_string()))?)
        .await;
    let (reply, body) = reply
        .map_err(|error| Failure::new(503, explain(&error)))?
        .into_parts();
    let content_type = reply
        .headers
        .get(header::CONTENT_TYPE)
        .cloned()
        .map(|value| [(header::CONTENT_TYPE, value)]);
    Ok((reply.status, content_type, Body::new(body)).into_response())
}
