//! One request, from its head to the start of its answer.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    body::Body,
    extract::{Request, State},
    response::{IntoResponse, Response},
};
use http::{HeaderValue, Method, StatusCode, header, request::Parts};

use super::{
    failure::Failure,
    lineage, objects,
    options::{Form, Options},
    route::{self, Route, Target},
};
use crate::{
    connection::explain,
    operator::state::{ClusterState, OperatorState},
    server::access::{Action, Caller, Objects},
};

const MAX_URI_BYTES: usize = 16 * 1024;
/// Until the answer starts. A long list may take longer to send.
const DEADLINE: Duration = Duration::from_secs(30);

pub(in crate::operator) fn routes(state: Arc<OperatorState>) -> Router {
    Router::new().fallback(handle).with_state(state)
}

async fn handle(
    State(state): State<Arc<OperatorState>>,
    request: Request,
) -> Result<Response, Failure> {
    let (head, _) = request.into_parts();
    tokio::time::timeout(DEADLINE, answer(&state, &head))
        .await
        .map_err(|_| Failure::new(StatusCode::GATEWAY_TIMEOUT, "no answer within 30 s"))?
}

async fn answer(state: &OperatorState, head: &Parts) -> Result<Response, Failure> {
    if head.method != Method::GET {
        return Err(Failure::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "this API only gets and lists",
        ));
    }
    let uri = head.uri.path_and_query();
    if uri.is_some_and(|uri| uri.as_str().len() > MAX_URI_BYTES) {
        return Err(Failure::new(
            StatusCode::URI_TOO_LONG,
            "the URL is longer than 16 KiB",
        ));
    }
    let (cluster_name, route) = route::parse(head.uri.path())?;
    let cluster = match cluster_name {
        None => state.local.clone(),
        Some(name) => cluster_named(state, &name)?,
    };
    let _permit = cluster.read_permits.acquire().await;
    let caller = cluster.reviewer.authenticate(&head.headers).await?;
    match route {
        Route::Discovery(path) => discovery(&cluster, &caller, &path, head).await,
        Route::Objects(target) => read(&cluster, &caller, &target, head).await,
    }
}

fn cluster_named(state: &OperatorState, name: &str) -> Result<Arc<ClusterState>, Failure> {
    let mut clusters = state.clusters_in_use().into_iter();
    clusters
        .find(|cluster| cluster.cluster.name() == name)
        .ok_or_else(|| Failure::not_found(format!("no cluster named {name:?} is followed")))
}

async fn read(
    cluster: &ClusterState,
    caller: &Caller,
    target: &Target,
    head: &Parts,
) -> Result<Response, Failure> {
    // A request whose options are refused gets that answer only from a caller who may list everything.
    let options = Options::of(head).ok();
    let selector = |name| {
        options
            .as_ref()
            .map_or("", |options| options.parameter(name))
    };
    let selected = Objects::Selected {
        labels: selector("labelSelector"),
        fields: selector("fieldSelector"),
    };
    let action = Action::Read {
        resource: &target.resource,
        version: &target.version,
        namespace: &target.namespace,
        of: target.name.as_deref().map_or(selected, Objects::Named),
    };
    cluster.reviewer.require(caller, &action).await?;
    let Some(name) = &target.name else {
        return objects::list(cluster, target, head).await;
    };
    let object = || objects::find(cluster, target, name, Form::Metadata);
    match target.relation.as_deref() {
        None => objects::get(cluster, target, name, head).await,
        Some("owner") => lineage::owner(cluster, caller, &object().await?).await,
        Some("dependents") => lineage::dependents(cluster, caller, &object().await?).await,
        Some(other) => Err(Failure::not_found(format!(
            "{other:?} is not served here; only owner and dependents are"
        ))),
    }
}

/// The cluster's own documents, so that a resource which is not followed gets an error that says so.
async fn discovery(
    cluster: &ClusterState,
    caller: &Caller,
    path: &str,
    head: &Parts,
) -> Result<Response, Failure> {
    cluster
        .reviewer
        .require(
            caller,
            &Action::Path {
                method: &http::Method::GET,
                path,
            },
        )
        .await?;
    let json = HeaderValue::from_static("application/json");
    let request = http::Request::get(path)
        .header(
            header::ACCEPT,
            head.headers.get(header::ACCEPT).unwrap_or(&json),
        )
        .body(kube::client::Body::empty())
        .map_err(Failure::bad_request)?;
    let reply = cluster.cluster.client().send(request).await;
    let reply = reply.map_err(|error| Failure::unavailable(explain(&error)))?;
    let (reply, body) = reply.into_parts();
    let content_type = reply.headers.get(header::CONTENT_TYPE);
    let content_type = content_type.map(|value| [(header::CONTENT_TYPE, value.clone())]);
    Ok((reply.status, content_type, Body::new(body)).into_response())
}
