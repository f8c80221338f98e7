//! The certificate and the webhook's path token, which replicas share through a Secret.

mod issue;
mod listener;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::{ByteString, api::core::v1::Secret, jiff::Timestamp};
use kube::{Api, api::PostParams};
use parking_lot::Mutex;
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier},
    sign::CertifiedKey,
};
use sha2::{Digest, Sha256};

use self::issue::Data;
pub(crate) use self::listener::serve;
use crate::{BoxError, connection::explain};

const RELOAD: Duration = Duration::from_secs(5);

pub(crate) struct Source {
    pub secrets: Api<Secret>,
    pub secret_name: String,
    pub names: Vec<String>,
    /// The user's own certificate, in place of one that is made here.
    pub directory: Option<PathBuf>,
}

#[derive(Clone)]
struct Material {
    key: Arc<CertifiedKey>,
    authorities: Vec<u8>,
    /// The previous, the current and the next.
    tokens: Vec<String>,
}

/// What the listeners identify themselves with. `Debug` prints none of it.
pub(crate) struct Identity {
    material: Mutex<Material>,
    /// The token that the API server is known to use. Only then may it be replaced.
    registered: Mutex<Option<String>>,
    changed: tokio::sync::watch::Sender<()>,
}

impl Identity {
    pub async fn load(source: &Source) -> Result<Self, BoxError> {
        Ok(Self {
            material: source.load(None).await?.into(),
            registered: Mutex::default(),
            changed: tokio::sync::watch::Sender::new(()),
        })
    }

    pub async fn keep_fresh(self: Arc<Self>, source: Source) {
        loop {
            tokio::time::sleep(RELOAD).await;
            let registered = self.registered.lock().take();
            match tokio::time::timeout(4 * RELOAD, source.load(registered.as_deref())).await {
                Ok(Ok(material)) => {
                    *self.material.lock() = material;
                    self.changed.send_replace(());
                }
                Ok(Err(error)) => tracing::warn!(%error, "keeping the certificate that is in use"),
                Err(_) => tracing::warn!(
                    "the API server is silent; keeping the certificate that is in use"
                ),
            }
        }
    }

    /// Yields after the token or the authorities may have changed.
    #[allow(dead_code)]
    pub fn changes(&self) -> futures::stream::BoxStream<'static, ()> {
        Box::pin(crate::ticks(&self.changed))
    }

    /// The PEM certificates that clients should trust; none for a certificate of a public CA.
    pub fn authorities(&self) -> Vec<u8> {
        self.material.lock().authorities.clone()
    }

    pub fn token(&self) -> String {
        self.material
            .lock()
            .tokens
            .get(1)
            .cloned()
            .unwrap_or_default()
    }

    pub fn mark_registered(&self, token: String) {
        *self.registered.lock() = Some(token);
    }

    /// Digests are compared, so that the time taken says nothing about a token.
    pub fn accepts(&self, token: &str) -> bool {
        let digest = Sha256::digest(token);
        self.material
            .lock()
            .tokens
            .iter()
            .any(|known| Sha256::digest(known) == digest)
    }

    pub fn server_config(
        self: &Arc<Self>,
        client_ca: Option<&Path>,
    ) -> Result<Arc<ServerConfig>, BoxError> {
        let provider = Arc::new(provider());
        let builder = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?;
        let Some(path) = client_ca else {
            return Ok(builder
                .with_no_client_auth()
                .with_cert_resolver(self.clone())
                .into());
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&read(path)?).flatten());
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build();
        let verifier =
            verifier.map_err(|_| format!("{} holds no PEM certificate", path.display()))?;
        Ok(builder
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(self.clone())
            .into())
    }
}

impl ResolvesServerCert for Identity {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.material.lock().key.clone())
    }
}

impl std::fmt::Debug for Identity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Identity").finish_non_exhaustive()
    }
}

#[allow(
    deprecated,
    reason = "kube's client uses ring, and one cryptography library is enough"
)]
fn provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
}

impl Source {
    async fn load(&self, registered: Option<&str>) -> Result<Material, BoxError> {
        let data = self.shared_data(registered).await?;
        let part = |name: &str| match &self.directory {
            Some(directory) => read(&directory.join(name)),
            None => Ok(data.get(name).cloned().unwrap_or_default().into_bytes()),
        };
        let chain: Vec<_> = CertificateDer::pem_slice_iter(&part("tls.crt")?)
            .flatten()
            .collect();
        let key = PrivateKeyDer::from_pem_slice(&part("tls.key")?)
            .map_err(|_| "tls.key holds no PEM private key")?;
        let key = CertifiedKey::from_der(chain, key, &provider());
        let key = key.map_err(|error| format!("tls.crt and tls.key are unusable: {error}"))?;
        Ok(Material {
            key: key.into(),
            authorities: part("ca.crt").unwrap_or_default(),
            tokens: issue::tokens(&data),
        })
    }

    /// Reads the Secret, and renews what is due in it. Of replicas that race, one wins and the others read again.
    async fn shared_data(&self, registered: Option<&str>) -> Result<Data, BoxError> {
        let failed = |error| {
            format!(
                "cannot keep the Secret {}: {}",
                self.secret_name,
                explain(&error)
            )
        };
        loop {
            let found = self
                .secrets
                .get_opt(&self.secret_name)
                .await
                .map_err(failed)?;
            let mut secret = found.clone().unwrap_or_default();
            let text = |(key, value): (String, ByteString)| {
                (key, String::from_utf8_lossy(&value.0).into_owned())
            };
            let before: Data = secret.data.take().into_iter().flatten().map(text).collect();
            let (mut data, now) = (before.clone(), Timestamp::now());
            issue::renew_tokens(&mut data, registered, now)?;
            if self.directory.is_none() {
                issue::renew_certificate(&mut data, &self.names, now)?;
            }
            if data == before {
                return Ok(data);
            }
            (secret.metadata.name, secret.string_data) =
                (Some(self.secret_name.clone()), Some(data.clone()));
            let written = match found {
                Some(_) => {
                    self.secrets
                        .replace(&self.secret_name, &PostParams::default(), &secret)
                        .await
                }
                None => self.secrets.create(&PostParams::default(), &secret).await,
            };
            match written {
                Err(kube::Error::Api(status)) if status.code == 409 => {
                    tokio::time::sleep(Duration::from_millis(100)).await
                }
                written => return Ok(written.map(|_| data).map_err(failed)?),
            }
        }
    }
}
