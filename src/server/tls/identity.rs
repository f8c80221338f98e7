//! What the listeners identify themselves with, kept up to date.

use std::{fmt, path::Path, sync::Arc, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier, danger::ClientCertVerifier},
    sign::CertifiedKey,
};
use sha2::{Digest, Sha256};
use tokio::{
    sync::watch,
    time::{self, Instant},
};

use super::{
    calls::{Call, Calls},
    error::Error,
    issue::provider,
    source::{Material, Source, read},
    tokens::Observed,
};

/// The operator may get its Secret but not watch it, and a mounted file changes without notice.
const RELOAD: Duration = Duration::from_secs(5);
const RELOAD_TIMEOUT: Duration = Duration::from_secs(20);
/// A reading that comes this late shows that the process stood still, and answered no call.
const STALL: Duration = Duration::from_secs(4);

/// The certificate, and the tokens of the webhook's path. `Debug` prints none of it.
///
/// Only [`keep_fresh`](Self::keep_fresh) writes `material`. Nothing else is locked while either
/// field is.
pub(crate) struct Identity {
    material: watch::Sender<Material>,
    calls: Calls,
}

impl Identity {
    pub async fn load(source: &Source) -> Result<Self, Error> {
        Ok(Self {
            material: watch::Sender::new(source.load(&Observed::default()).await?),
            calls: Calls::new(),
        })
    }

    /// Reads `source` again and again, renewing what is due. It never returns.
    pub async fn keep_fresh(self: Arc<Self>, source: Source) {
        loop {
            let began = Instant::now();
            time::sleep(RELOAD).await;
            let observed = self.calls.take_observed();
            if let Err(error) = self.reload(&source, &observed).await {
                tracing::warn!(%error, "keeping the certificate that is in use");
                // What was observed is not in the Secret, and our own reach is in doubt too.
                self.note_outage();
            }
            if began.elapsed() > RELOAD + STALL {
                self.note_outage();
            }
        }
    }

    async fn reload(&self, source: &Source, observed: &Observed) -> Result<(), Error> {
        let loading = time::timeout(RELOAD_TIMEOUT, source.load(observed));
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
        self.calls.mark_registered(token);
    }

    /// Says that a call may have failed, so that every token which has been registered is retired.
    pub fn note_outage(&self) {
        self.calls.note_outage();
    }

    /// Notes a call that has come with a good token.
    pub fn begin_call(&self) -> Call<'_> {
        self.calls.begin()
    }

    /// A text without the tokens that are accepted.
    pub fn redact(&self, text: &str) -> String {
        let material = self.material.borrow();
        let mut text = text.to_owned();
        for token in material.tokens.all() {
            text = text.replace(token, "TOKEN");
        }
        text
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
