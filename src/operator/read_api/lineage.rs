//! `/owner` and `/dependents`, as far as the caller could have found them in the cluster.

use std::collections::BTreeMap;

use axum::response::{IntoResponse, Response};
use serde_json::json;

use super::{
    Failure, JSON,
    access::{Action, Caller},
};
use crate::{
    cache::{self, Entry},
    operator::state::ClusterState,
    owners::{self, ObjectId, Ownership, State},
};

pub(super) async fn owner(
    site: &ClusterState,
    caller: &Caller,
    object: &Entry,
) -> Result<Response, Failure> {
    let mut answer = site.api_resolver.resolve_entry(object).await;
    let discovery = site.cluster.connection().discovery();
    let served = |id: &ObjectId| discovery.known_kind(id.group(), &id.kind).flatten();
    for (position, id) in answer.chain.iter().enumerate().skip(1) {
        let is_visible = match served(id) {
            Some(served) => {
                site.reviewer
                    .allows(
                        caller,
                        &Action::Read {
                            resource: &served.name,
                            namespace: &id.namespace,
                            name: Some(&id.name),
                        },
                    )
                    .await?
            }
            None => answer.state == State::UnknownKind && id == &answer.owner,
        };
        if !is_visible {
            // The reference to this one is in an object that the caller may read, so it stays.
            let can_scale = |id: &ObjectId| served(id).is_some_and(|served| served.scalable);
            let (object, above) = (answer.chain[0].clone(), answer.chain[1..=position].to_vec());
            answer = Ownership::new(State::Forbidden, object, above, can_scale);
            break;
        }
    }
    Ok((JSON, json!(answer).to_string()).into_response())
}

pub(super) async fn dependents(
    site: &ClusterState,
    caller: &Caller,
    object: &Entry,
) -> Result<Response, Failure> {
    let mut visible = Vec::new();
    for view in site.views() {
        if site
            .reviewer
            .allows(
                caller,
                &Action::Read {
                    resource: view.resource(),
                    namespace: object.namespace(),
                    name: None,
                },
            )
            .await?
        {
            visible.push(view);
        }
    }
    let mut whole = BTreeMap::<String, bool>::new();
    for view in visible.iter().filter(|view| {
        object.namespace().is_empty() || view.served().is_none_or(|served| served.namespaced)
    }) {
        let status = match object.namespace() {
            "" => Some(view.status()).filter(|_| view.follows_everywhere()),
            namespace => view.status_in(namespace),
        };

        *whole.entry(view.resource().to_string()).or_default() |= !view.is_narrowed()
            && status.is_some_and(|status| status.state == cache::State::Synced);
    }
    let searched: Vec<_> = whole
        .into_iter()
        .filter_map(|(resource, is_whole)| is_whole.then_some(resource))
        .collect();
    let id = ObjectId::from(object);
    let found = tokio::task::spawn_blocking(move || owners::dependents(&id, &visible)).await;
    let items = found
        .map_err(|_| Failure::new(500, "the walk failed"))?
        .map_err(|error| Failure::new(503, error.to_string()))?;
    Ok((
        JSON,
        json!({"items": items, "searched": searched}).to_string(),
    )
        .into_response())
}
