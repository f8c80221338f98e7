//! The routes of the debug listener.

use axum::{
    Router,
    extract::{Path, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use serde_json::{Value, json};

use crate::controller::reconcile::{
    debug::{Inspectors, Topic},
    key::Key,
};

pub(super) fn routes(inspectors: Inspectors) -> Router {
    let controller = "/debug/controllers/{controller}";
    Router::new()
        .route("/debug/controllers", get(all))
        .route("/debug/shards", get(shards))
        .route(controller, get(one))
        .route(
            &format!("{controller}/keys/{{name}}"),
            get(cluster_scoped_key),
        )
        .route(
            &format!("{controller}/keys/{{namespace}}/{{name}}"),
            get(key),
        )
        .with_state(inspectors)
}

async fn all(State(inspectors): State<Inspectors>) -> Response {
    let controllers = inspectors.ask(None, &Topic::Summary).await;
    reply(StatusCode::OK, &json!({"controllers": controllers}))
}

async fn shards(State(inspectors): State<Inspectors>) -> Response {
    match inspectors.shards() {
        Some(shards) => reply(StatusCode::OK, &shards),
        None => reply(
            StatusCode::NOT_FOUND,
            &json!({"error": "this runtime has no shards"}),
        ),
    }
}

async fn one(State(inspectors): State<Inspectors>, Path(controller): Path<String>) -> Response {
    let answers = inspectors.ask(Some(&controller), &Topic::Keys).await;
    by_cluster(answers, "there is no such controller")
}

async fn cluster_scoped_key(
    inspectors: State<Inspectors>,
    Path((controller, name)): Path<(String, String)>,
) -> Response {
    key(inspectors, Path((controller, String::new(), name))).await
}

async fn key(
    State(inspectors): State<Inspectors>,
    Path((controller, namespace, name)): Path<(String, String, String)>,
) -> Response {
    let topic = Topic::Key(Key::new(namespace, name));
    let answers = inspectors.ask(Some(&controller), &topic).await;
    by_cluster(
        answers,
        "there is no such controller, or it knows no such key",
    )
}

/// A controller has a queue in each of its clusters.
fn by_cluster(answers: Vec<Value>, missing: &str) -> Response {
    if answers.is_empty() {
        return reply(StatusCode::NOT_FOUND, &json!({"error": missing}));
    }
    reply(StatusCode::OK, &json!({"clusters": answers}))
}

fn reply(status: StatusCode, body: &Value) -> Response {
    let headers = [(header::CONTENT_TYPE, "application/json")];
    (status, headers, format!("{body:#}\n")).into_response()
}
