//! The handle that puts the transport, discovery and the health probe together.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{
    credentials::{Backend, Credentials, CredentialsError},
    discovery::Discovery,
    health::{self, Health},
    transport::Transport,
};

/// A handle on one API server. Clones share everything, and the health probe ends with the last one.
#[derive(Clone)]
pub struct Connection(Arc<Inner>);

struct Inner {
    client: kube::Client,
    transport: Transport,
    discovery: Discovery,
    report: watch::Receiver<health::Report>,
    _probe: Option<AbortOnDropHandle<()>>,
}

impl Connection {
    /// Connects with `credentials`. The server need not be up: see [`Connection::check`].
    ///
    /// # Errors
    /// When the credentials cannot be loaded or are malformed.
    pub async fn open(credentials: Credentials) -> Result<Self, CredentialsError> {
        Ok(Self::new(
            Transport::new(credentials.into_backend().await?),
            true,
        ))
    }

    /// Wraps a client of your own, with its middleware. Call it inside a tokio runtime.
    pub fn from_client(client: kube::Client) -> Self {
        Self::new(Transport::new(Backend::Client(client)), true)
    }

    #[cfg(test)]
    pub(crate) fn offline() -> Self {
        Self::offline_in("default")
    }

    /// A connection that counts as healthy and fails every request. `namespace` is its client's default.
    pub(crate) fn offline_in(namespace: &str) -> Self {
        let refuse = tower::service_fn(|_| async {
            Err::<http::Response<kube::client::Body>, _>("this in-memory cluster has no API server")
        });
        let client = kube::Client::new(refuse, namespace);
        Self::new(Transport::new(Backend::Client(client)), false)
    }

    fn new(transport: Transport, probe: bool) -> Self {
        let client = transport.client();
        let (reporter, report) = watch::channel(health::Report::default());
        let probe = if probe {
            let task = tokio::spawn(health::probe(transport.clone(), reporter));
            Some(AbortOnDropHandle::new(task))
        } else {
            None
        };
        let discovery = Discovery::new(client.clone());
        Self(Arc::new(Inner {
            client,
            transport,
            discovery,
            report,
            _probe: probe,
        }))
    }

    /// A kube client for this server. It keeps working when the credentials are replaced, and a
    /// write made through it during a reconcile is seen by the next reconcile of that key.
    pub fn client(&self) -> kube::Client {
        self.0.client.clone()
    }

    /// What the server serves.
    pub fn discovery(&self) -> &Discovery {
        &self.0.discovery
    }

    /// The result of the latest probe.
    pub fn health(&self) -> Health {
        self.0.report.borrow().health.clone()
    }

    /// Waits for the first probe, at most ten seconds, and returns the latest result.
    pub async fn check(&self) -> Health {
        let _ = self
            .0
            .report
            .clone()
            .wait_for(|report| report.health != Health::Unknown)
            .await;
        self.health()
    }

    /// The server's minor version, such as 34, once a probe has succeeded.
    pub fn minor_version(&self) -> Option<u32> {
        self.0.report.borrow().minor_version
    }

    /// The older minor version whose feature gates the server runs with, as in the first step of
    /// an upgrade with `--emulated-version`.
    pub fn emulated_minor_version(&self) -> Option<u32> {
        self.0.report.borrow().emulated_minor_version
    }

    /// Yields after the [`health`](Self::health) or a version of the server has changed.
    pub fn probe_changes(&self) -> BoxStream<'static, ()> {
        let mut report = self.0.report.clone();
        report.mark_unchanged();
        let next = |mut report: watch::Receiver<health::Report>| async move {
            report.changed().await.ok()?;
            Some(((), report))
        };
        futures::stream::unfold(report, next).boxed()
    }

    /// How far the server's clock is known to be ahead of ours. It may be up to a second more.
    pub fn clock_lead(&self) -> Duration {
        self.0.report.borrow().clock_lead
    }

    /// Swaps the credentials under every client and watch of this connection.
    ///
    /// # Errors
    /// When the new credentials cannot be loaded. The old ones then stay in use.
    pub async fn replace_credentials(
        &self,
        credentials: Credentials,
    ) -> Result<(), CredentialsError> {
        let backend = credentials.into_backend().await?;
        self.0.discovery.forget();
        self.0.transport.replace(backend);
        Ok(())
    }

    pub(crate) fn transport(&self) -> &Transport {
        &self.0.transport
    }

    /// Resolves once the health satisfies `wanted`.
    pub(crate) async fn health_is(&self, wanted: impl Fn(&Health) -> bool) {
        if self
            .0
            .report
            .clone()
            .wait_for(|report| wanted(&report.health))
            .await
            .is_err()
        {
            std::future::pending().await
        }
    }
}

impl std::fmt::Debug for Connection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Connection")
            .field("health", &self.health())
            .finish_non_exhaustive()
    }
}
