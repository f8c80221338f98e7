//! Which listeners a runtime has, and which routes go on each.

use std::net::SocketAddr;

use axum::Router;
use tokio_util::sync::CancellationToken;

#[cfg(feature = "tls")]
use super::secure;
use super::{debug, server};
#[cfg(feature = "tls")]
use crate::server::tls::Certificate;
use crate::{
    cluster::{Cluster, Right},
    controller::{reconcile::debug::Inspectors, runtime::error::Error},
};

/// The addresses that were asked for.
#[derive(Debug, Default)]
pub(in crate::controller::runtime) struct Listeners {
    pub plain: Option<String>,
    #[cfg(feature = "tls")]
    pub secure: Option<(String, Certificate)>,
    pub debug: Option<String>,
}

/// Those that were bound.
#[derive(Default)]
pub(in crate::controller::runtime) struct Addresses {
    pub plain: Option<SocketAddr>,
    pub secure: Option<SocketAddr>,
    pub debug: Option<SocketAddr>,
}

impl Listeners {
    /// `home` is the client's default namespace.
    #[cfg_attr(not(feature = "tls"), allow(unused_variables))]
    pub fn rights(&self, home: &str) -> Vec<Right> {
        #[cfg(feature = "tls")]
        if let Some((_, certificate)) = &self.secure {
            return [certificate.rights(home), secure::rights().into()].concat();
        }
        Vec::new()
    }

    /// `guarded` are the routes that go behind TLS if there is such a listener.
    #[cfg_attr(not(feature = "tls"), allow(unused_variables))]
    pub async fn start(
        &self,
        cluster: &Cluster,
        guarded: Router,
        probes: Router,
        inspectors: Option<&Inspectors>,
        stop: &CancellationToken,
    ) -> Result<Addresses, Error> {
        let mut addresses = Addresses::default();
        #[cfg(feature = "tls")]
        let guarded = match self.secure.clone() {
            Some((address, certificate)) => {
                let client = cluster.client();
                addresses.secure =
                    secure::start(&address, certificate, client, guarded, stop.clone()).await?;
                Router::new()
            }
            None => guarded,
        };
        if let Some(address) = &self.plain {
            addresses.plain = server::start(address, probes.merge(guarded), stop.clone()).await?;
        }
        if let (Some(address), Some(inspectors)) = (&self.debug, inspectors) {
            let routes = debug::routes(inspectors.clone());
            addresses.debug = server::start(address, routes, stop.clone()).await?;
        }
        Ok(addresses)
    }
}
