//! `/owner` and `/dependents`, as far as the caller could have found them in the cluster.

use std::{collections::BTreeSet, sync::Arc};

use axum::response::{IntoResponse, Response};
use serde_json::json;

use super::failure::{Failure, JSON};
use crate::{
    cache::{self, Entry, View},
    connection::Served,
    operator::state::ClusterState,
    owners::{self, ObjectId, Ownership, State},
    server::access::{Action, Caller, Objects},
};

pub(super) async fn owner(
    cluster: &ClusterState,
    caller: &Caller,
    object: &Entry,
) -> Result<Response, Failure> {
    let mut answer = cluster.resolver.resolve_on_demand(object).await;
    if let Some(hidden) = first_hidden(cluster, caller, &answer).await? {
        // The reference to this one is in an object that the caller may read, so it stays.
        let above = answer.chain[1..=hidden].to_vec();
        let can_scale = |id: &ObjectId| served(cluster, id).is_some_and(|served| served.scalable);
        answer = Ownership::new(State::Forbidden, answer.chain[0].clone(), above, can_scale);
    }
    Ok((JSON, json!(answer).to_string()).into_response())
}

/// The position in the chain of the first owner that the caller may not get.
async fn first_hidden(
    cluster: &ClusterState,
    caller: &Caller,
    answer: &Ownership,
) -> Result<Option<usize>, Failure> {
    for (position, id) in answer.chain.iter().enumerate().skip(1) {
        let is_visible = match served(cluster, id) {
            Some(served) => {
                let get = Action::Read {
                    resource: &served.name,
                    version: &served.version,
                    namespace: &id.namespace,
                    of: Objects::Named(&id.name),
                };
                cluster.reviewer.allows(caller, &get).await?
            }
            None => answer.state == State::UnknownKind && *id == answer.owner,
        };
        if !is_visible {
            return Ok(Some(position));
        }
    }
    Ok(None)
}

fn served(cluster: &ClusterState, id: &ObjectId) -> Option<Arc<Served>> {
    let discovery = cluster.cluster.connection().discovery();
    discovery.known_kind(id.group(), &id.kind)?
}

pub(super) async fn dependents(
    cluster: &ClusterState,
    caller: &Caller,
    object: &Entry,
) -> Result<Response, Failure> {
    let namespace = object.namespace();
    let mut visible = Vec::new();
    for view in cluster.views_in(namespace) {
        let served = view.served();
        let list = Action::Read {
            resource: view.resource(),
            version: served.as_ref().map_or("", |served| &served.version),
            namespace,
            of: Objects::Selected {
                labels: "",
                fields: "",
            },
        };
        if cluster.reviewer.allows(caller, &list).await? {
            visible.push(view);
        }
    }
    let searched: BTreeSet<String> = visible
        .iter()
        .filter(|view| holds_every_dependent(view, namespace))
        .map(|view| view.resource().to_string())
        .collect();
    let id = ObjectId::from(object);
    let items = tokio::task::spawn_blocking(move || owners::dependents(&id, &visible))
        .await
        .map_err(|_| Failure::internal("the walk failed"))?
        .map_err(Failure::unavailable)?;
    let answer = json!({"items": items, "searched": searched});
    Ok((JSON, answer.to_string()).into_response())
}

/// Whether a view has all objects of its resource that an owner in `namespace` could own.
fn holds_every_dependent(view: &View, namespace: &str) -> bool {
    let is_cluster_scoped = view.served().is_some_and(|served| !served.namespaced);
    let status = match namespace {
        "" if view.follows_everywhere() => Some(view.status()),
        "" => None,
        _ if is_cluster_scoped => None,
        namespace => view.status_in(namespace),
    };
    !view.is_narrowed() && status.is_some_and(|status| status.state == cache::State::Synced)
}
