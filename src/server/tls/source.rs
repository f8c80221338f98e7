//! Reads the certificate and the tokens, and writes back to the Secret what is renewed.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use http::StatusCode;
use k8s_openapi::{api::core::v1::Secret, jiff::Timestamp};
use kube::{Api, api::PostParams};
use rustls::{
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};

use super::{
    error::Error,
    issue::{self, Data, provider},
    tokens::{self, Observed, Tokens},
};

const AFTER_CONFLICT: Duration = Duration::from_millis(100);

/// Where an [`Identity`](super::Identity) comes from.
pub(crate) struct Source {
    /// Without one, nothing is made here that lasts, so there has to be a `directory`.
    pub shared: Option<Shared>,
    /// The names that a certificate which is made here is for.
    pub names: Vec<String>,
    /// The user's own certificate, in place of one that is made here.
    pub directory: Option<PathBuf>,
}

/// The Secret through which replicas share what is made here.
pub(crate) struct Shared {
    pub secrets: Api<Secret>,
    pub name: String,
}

/// One reading of a [`Source`].
pub(super) struct Material {
    pub key: Arc<CertifiedKey>,
    pub authorities: Vec<u8>,
    pub tokens: Tokens,
}

impl Source {
    pub(super) async fn load(&self, observed: &Observed) -> Result<Material, Error> {
        let (data, tokens) = match &self.shared {
            Some(shared) => self.shared_data(shared, observed).await?,
            None => (
                Data::new(),
                tokens::renew(&mut Data::new(), observed, Timestamp::now())?,
            ),
        };
        let part = |name: &str| match &self.directory {
            Some(directory) => read(&directory.join(name)),
            None => Ok(data.get(name).cloned().unwrap_or_default().into_bytes()),
        };
        let chain = CertificateDer::pem_slice_iter(&part("tls.crt")?)
            .flatten()
            .collect();
        let key = PrivateKeyDer::from_pem_slice(&part("tls.key")?).map_err(|_| Error::NoKey)?;
        let key = CertifiedKey::from_der(chain, key, &provider()).map_err(Error::Unusable)?;
        Ok(Material {
            key: key.into(),
            // A certificate of a public authority comes without one.
            authorities: part("ca.crt").unwrap_or_default(),
            tokens,
        })
    }

    /// Reads the Secret, and renews what is due in it. Of replicas that race, one wins and the
    /// others read again.
    async fn shared_data(
        &self,
        shared: &Shared,
        observed: &Observed,
    ) -> Result<(Data, Tokens), Error> {
        let failed = |source| Error::Secret {
            name: shared.name.clone(),
            source: Box::new(source),
        };
        loop {
            let found = shared.secrets.get_opt(&shared.name).await.map_err(failed)?;
            let stored = found.as_ref().map(data_of).unwrap_or_default();
            let mut data = stored.clone();
            let now = Timestamp::now();
            let tokens = tokens::renew(&mut data, observed, now)?;
            if self.directory.is_none() {
                issue::renew_certificate(&mut data, &self.names, now)?;
            }
            if data == stored {
                return Ok((data, tokens));
            }
            match shared.write(found, data.clone()).await {
                Ok(_) => return Ok((data, tokens)),
                Err(kube::Error::Api(status)) if status.code == StatusCode::CONFLICT => {
                    tokio::time::sleep(AFTER_CONFLICT).await;
                }
                Err(error) => return Err(failed(error)),
            }
        }
    }
}

impl Shared {
    async fn write(&self, found: Option<Secret>, data: Data) -> kube::Result<Secret> {
        let exists = found.is_some();
        let mut secret = found.unwrap_or_default();
        secret.metadata.name = Some(self.name.clone());
        secret.data = None;
        secret.string_data = Some(data);
        let params = PostParams::default();
        if exists {
            self.secrets.replace(&self.name, &params, &secret).await
        } else {
            self.secrets.create(&params, &secret).await
        }
    }
}

fn data_of(secret: &Secret) -> Data {
    let parts = secret.data.iter().flatten();
    parts
        .map(|(name, bytes)| (name.clone(), String::from_utf8_lossy(&bytes.0).into_owned()))
        .collect()
}

pub(super) fn read(path: &Path) -> Result<Vec<u8>, Error> {
    std::fs::read(path).map_err(|source| Error::Read {
        path: path.into(),
        source,
    })
}
