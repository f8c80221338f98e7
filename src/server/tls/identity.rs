//! What the listeners identify themselves with, kept up to date.

use std::{fmt, path::Path, sync::Arc, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use parking_lot::Mutex;
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier, danger::ClientCertVerifier},
    sign::CertifiedKey,
};
use sha2::{Digest, Sha256};
use tokio::{sync::watch, time};

use super::{
    error::Error,
    issue::provider,
    source::{Material, Source, read},
};

/// The operator may get its Secret but not watch it, and a mounted file changes without notice.
const RELOAD: Duration = Duration::from_secs(5);
const RELOAD_TIMEOUT: Duration = Duration::from_secs(20);

/// The certificate, and the tokens of the webhook's path. `Debug` prints none of it.
///
/// Only [`keep_fresh`](Self::keep_fresh) writes `material`. Nothing else is locked while either
/// field is.
pub(crate) struct Identity {
    material: watch::Sender<Material>,
    /// The token that the API server is known to use. Only that one may be replaced.
    registered: Mutex<Option<String>>,
}

impl Identity {
    pub async fn load(source: &Source) -> Result<Self, Error> {
        Ok(Self {
            material: watch::Sender::new(source.load(None).await?),
            registered: Mutex::default(),
        })
    }

    /// Reads `source` again and again, renewing what is due. It never returns.
    pub async fn keep_fresh(self: Arc<Self>, source: Source) {
        loop {
            time::sleep(RELOAD).await;
            if let Err(error) = self.reload(&source).await {
                tracing::warn!(%error, "keeping the certificate that is in use");
            }
        }
    }

    async fn reload(&self, source: &Source) -> Result<(), Error> {
        let registered = self.registered.lock().clone();
        let loading = time::timeout(RELOAD_TIMEOUT, source.load(registered.as_deref()));
        let fresh = loading.await.map_err(|_| Error::Silent)??;
        self.material.send_if_modified(|material| {
            let is_news = material.tokens.current != fresh.tokens.current
                || material.authorities != fresh.authorities;
            *material = fresh;
            is_news
        });
        Ok(())
    }

    /// Yields after the token or the authorities have changed.
    pub fn changes(&self) -> BoxStream<'static, ()> {
        crate::ticks(&self.material).boxed()
    }

    /// The PEM certificates that clients should trust; none for a certificate of a public CA.
    pub fn authorities(&self) -> Vec<u8> {
        self.material.borrow().authorities.clone()
    }

    /// The token to put in the webhook's path.
    pub fn token(&self) -> String {
        self.material.borrow().tokens.current.clone()
    }

    /// Says that the API server now calls the webhook with this token.
    pub fn mark_registered(&self, token: String) {
        *self.registered.lock() = Some(token);
    }

    /// Digests are compared, so that the time taken says nothing about a token.
    pub fn accepts(&self, token: &str) -> bool {
        let digest = Sha256::digest(token);
        let material = self.material.borrow();
        let known = material.tokens.all();
        known.iter().any(|known| Sha256::digest(known) == digest)
    }

    /// With `client_ca`, a PEM file, only clients with a certificate from there get through.
    pub fn server_config(
        self: &Arc<Self>,
        client_ca: Option<&Path>,
    ) -> Result<Arc<ServerConfig>, Error> {
        let verifier = match client_ca {
            Some(path) => client_verifier(path)?,
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let config = ServerConfig::builder_with_provider(provider().into())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(self.clone());
        Ok(config.into())
    }
}

fn client_verifier(path: &Path) -> Result<Arc<dyn ClientCertVerifier>, Error> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&read(path)?).flatten());
    WebPkiClientVerifier::builder_with_provider(roots.into(), provider().into())
        .build()
        .map_err(|_| Error::NoAuthority(path.into()))
}

impl ResolvesServerCert for Identity {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.material.borrow().key.clone())
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity").finish_non_exhaustive()
    }
}
