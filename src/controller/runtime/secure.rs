//! `/metrics` and the author's routes behind TLS, for callers whom the cluster's RBAC allows.

use std::{net::SocketAddr, path::PathBuf, sync::Arc};

use axum::{
    Router,
    extract::{Request, State},
    middleware::{self, Next},
    response::{IntoResponse, Response},
};
use kube::{Api, Client};
use tokio_util::sync::CancellationToken;

use super::{error::Error, server::listen};
use crate::server::{
    access::{Action, Refusal, Reviewer},
    tls::{self, Identity, Shared, Source},
};

/// Where the certificate of [`serve_securely`](super::handle::RuntimeBuilder::serve_securely) comes from.
#[derive(Debug, Clone)]
pub struct Certificate(Origin);

#[derive(Debug, Clone)]
enum Origin {
    Directory(PathBuf),
    Secret { name: String, hosts: Vec<String> },
}

impl Certificate {
    /// `tls.crt` and `tls.key` in a directory, such as a mounted Secret of cert-manager's. They are
    /// read again every 5 s.
    pub fn in_directory(directory: impl Into<PathBuf>) -> Self {
        Self(Origin::Directory(directory.into()))
    }

    /// One for these DNS names or addresses, which is made and renewed here. Replicas share it
    /// through this Secret in the client's default namespace, whose `ca.crt` is the one to trust.
    /// That takes the rights to get, create and update the Secret.
    pub fn kept_in_secret(name: &str, hosts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self(Origin::Secret {
            name: name.into(),
            hosts: hosts.into_iter().map(Into::into).collect(),
        })
    }

    fn source(self, client: Client) -> Source {
        match self.0 {
            Origin::Directory(directory) => Source {
                shared: None,
                names: Vec::new(),
                directory: Some(directory),
            },
            Origin::Secret { name, hosts } => Source {
                shared: Some(Shared {
                    secrets: Api::default_namespaced(client),
                    name,
                }),
                names: hosts,
                directory: None,
            },
        }
    }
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
