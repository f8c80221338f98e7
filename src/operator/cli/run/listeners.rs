//! The two TLS listeners, of the read API and of the webhook, and what runs beside them.

use std::{path::Path, sync::Arc, time::Duration};

use axum::Router;
use kube::Api;
use tokio::{net::TcpListener, task::JoinSet, time};

use super::arguments::Arguments;
use crate::{
    BoxError,
    controller::{self, Runtime, listen},
    operator::{
        admission::{Registration, Webhook},
        read_api,
        state::OperatorState,
    },
    server::tls::{self, Identity, Servers},
    webhook::serving::Address,
};

const LAST_REQUESTS: Duration = Duration::from_secs(3);
const LAST_RESERVATIONS: Duration = Duration::from_secs(2);

/// Bound before anything else is done, so that a bad address fails at once.
pub(super) struct Sockets {
    api: Option<TcpListener>,
    webhook: Option<TcpListener>,
}

#[derive(Default)]
pub(super) struct Listeners {
    /// There while the webhook is on.
    pub registration: Option<Arc<Registration>>,
    webhook: Option<Webhook>,
    servers: Servers,
    /// The tasks that keep the certificate and the webhook's configuration up to date.
    upkeep: JoinSet<()>,
}

impl Sockets {
    pub async fn bind(arguments: &Arguments) -> Result<Self, controller::Error> {
        let bind = async |address: Option<&str>| match address {
            Some(address) => listen(address).await.map(Some),
            None => Ok(None),
        };
        Ok(Self {
            api: bind(arguments.api_addr.as_deref()).await?,
            webhook: bind(arguments.webhook_addr.as_deref()).await?,
        })
    }
}

impl Listeners {
    pub async fn start(
        sockets: Sockets,
        arguments: &Arguments,
        namespace: &str,
        state: &Arc<OperatorState>,
        runtime: &Runtime,
    ) -> Result<Self, BoxError> {
        let mut listeners = Self::default();
        if sockets.api.is_none() && sockets.webhook.is_none() {
            return Ok(listeners);
        }
        let source = tls::Source {
            shared: Some(tls::Shared {
                secrets: Api::namespaced(state.local.cluster.client(), namespace),
                name: format!("{}-tls", arguments.name),
            }),
            names: arguments.certificate_names(namespace),
            directory: arguments.tls_cert_dir.clone(),
        };
        let identity = Arc::new(Identity::load(&source).await?);
        listeners.upkeep.spawn(identity.clone().keep_fresh(source));

        if let Some(socket) = sockets.api {
            listeners.serve(socket, &identity, None, read_api::routes(state.clone()))?;
        }
        if let Some(socket) = sockets.webhook {
            let address = match &arguments.webhook_url {
                Some(url) => Address::Url(url.clone()),
                // The chart makes it.
                None => Address::Service {
                    namespace: namespace.into(),
                    name: arguments.name.clone(),
                },
            };
            let webhook = Webhook::new(
                state.clone(),
                identity.clone(),
                &arguments.name,
                namespace,
                address,
                runtime.registry(),
            )?;
            let client_ca = arguments.webhook_client_ca.as_deref();
            listeners.serve(socket, &identity, client_ca, webhook.routes())?;
            runtime.add(webhook.tidier()?)?;
            listeners.registration = Some(webhook.registration());
            listeners.webhook = Some(webhook.clone());
            listeners.upkeep.spawn(webhook.run());
        }
        Ok(listeners)
    }

    fn serve(
        &mut self,
        socket: TcpListener,
        identity: &Arc<Identity>,
        client_ca: Option<&Path>,
        routes: Router,
    ) -> Result<(), BoxError> {
        let config = identity.server_config(client_ca)?;
        self.servers.serve(socket, config, routes);
        Ok(())
    }

    /// Stops taking connections, and gives the requests under way a moment to be answered.
    pub async fn drain(&mut self) {
        self.servers
            .drain(time::Instant::now(), LAST_REQUESTS)
            .await;
        if let Some(webhook) = &self.webhook {
            let _ = time::timeout(LAST_RESERVATIONS, webhook.close()).await;
        }
    }
}
