//! `/metrics` and the author's routes behind TLS, for callers whom the cluster's RBAC allows.

use std::{net::SocketAddr, sync::Arc};

use axum::{
    Router,
    extract::{Request, State},
    middleware::{self, Next},
    response::{IntoResponse, Response},
};
use k8s_openapi::api::{authentication::v1::TokenReview, authorization::v1::SubjectAccessReview};
use kube::Client;
use tokio_util::sync::CancellationToken;

use super::server::listen;
use crate::{
    cluster::Right,
    controller::runtime::error::Error,
    server::{
        access::{Action, Refusal, Reviewer},
        tls::{self, Certificate, Identity},
    },
};

/// What the listener takes beside its certificate.
pub(super) fn rights() -> [Right; 2] {
    [
        Right::to::<TokenReview>(&["create"]),
        Right::to::<SubjectAccessReview>(&["create"]),
    ]
}

/// Serves until `stop`, and returns the address.
pub(super) async fn start(
    address: &str,
    certificate: Certificate,
    client: Client,
    routes: Router,
    stop: CancellationToken,
) -> Result<Option<SocketAddr>, Error> {
    let listener = listen(address).await?;
    let bound = listener.local_addr().ok();
    let unusable = |error: tls::Error| Error::Certificate(std::io::Error::other(error));
    let source = certificate.source(client.clone());
    let identity = Arc::new(Identity::load(&source).await.map_err(unusable)?);
    let config = identity.server_config(None).map_err(unusable)?;
    let reviewer = Arc::new(Reviewer::new(client));
    let routes = routes.layer(middleware::from_fn_with_state(reviewer, guard));
    tokio::spawn(
        stop.clone()
            .run_until_cancelled_owned(identity.keep_fresh(source)),
    );
    tokio::spawn(tls::serve(listener, config, routes, stop));
    Ok(bound)
}

async fn guard(State(reviewer): State<Arc<Reviewer>>, request: Request, next: Next) -> Response {
    let (head, body) = request.into_parts();
    let review = async {
        let caller = reviewer.authenticate(&head.headers).await?;
        let action = Action::Path {
            method: &head.method,
            path: head.uri.path(),
        };
        reviewer.require(&caller, &action).await
    };
    let reviewed: Result<(), Refusal> = review.await;
    match reviewed {
        Ok(()) => next.run(Request::from_parts(head, body)).await,
        Err(refusal) => (refusal.status(), format!("{refusal}\n")).into_response(),
    }
}
