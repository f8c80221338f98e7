//! The validating webhook that enforces QuotaRules.

mod registration;
mod request;
mod reservations;
mod reserver;
mod review;
mod snapshot;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{Path, Request, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::post,
};
use serde_json::json;

use self::review::{Decision, Review};
pub(super) use self::{
    registration::{Address, Registration},
    reserver::Reserver,
};
use super::state::OperatorState;
use crate::server::tls::Identity;

/// Two objects of the 3 MiB that the API server takes, and their envelope.
const MAX_REVIEW_BYTES: usize = 8 << 20;
/// The API server waits ten seconds, and a reason is better than its timeout.
const DEADLINE: Duration = Duration::from_secs(8);

struct Webhook {
    fleet: Arc<OperatorState>,
    desk: Arc<Reserver>,
    identity: Arc<Identity>,
}

pub(super) fn routes(
    fleet: Arc<OperatorState>,
    desk: Arc<Reserver>,
    identity: Arc<Identity>,
) -> Router {
    Router::new()
        .route("/validate/{token}", post(validate))
        .with_state(Arc::new(Webhook {
            fleet,
            desk,
            identity,
        }))
}

async fn validate(
    State(webhook): State<Arc<Webhook>>,
    Path(token): Path<String>,
    request: Request,
) -> Response {
    if !webhook.identity.accepts(&token) {
        return StatusCode::NOT_FOUND.into_response();
    }
    let Ok(Ok(body)) = tokio::time::timeout(
        DEADLINE,
        axum::body::to_bytes(request.into_body(), MAX_REVIEW_BYTES),
    )
    .await
    else {
        return (
            StatusCode::PAYLOAD_TOO_LARGE,
            "the review is larger than 8 MiB, or came too slowly",
        )
            .into_response();
    };
    let Ok(Review { request }) = serde_json::from_slice(&body) else {
        return (StatusCode::BAD_REQUEST, "not an AdmissionReview").into_response();
    };
    let Decision { refusal, warnings } =
        review::decide(&webhook.fleet, &webhook.desk, &request).await;
    let status = refusal
        .as_ref()
        .map(|message| json!({"code": 403, "reason": "Forbidden", "message": message}));
    let response = json!({"uid": request.uid, "allowed": refusal.is_none(), "status": status, "warnings": warnings});
    let reply = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
    (
        [(header::CONTENT_TYPE, "application/json")],
        reply.to_string(),
    )
        .into_response()
}
