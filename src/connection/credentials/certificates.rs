//! The certificates and keys of a kubeconfig, and what to tell a user whose certificate kubectl
//! takes and rustls does not.

use std::path::PathBuf;

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use x509_cert::{
    Certificate, Version,
    der::{Any, Decode},
    ext::pkix::BasicConstraints,
};

use super::{error::Problem, file, kubeconfig::Origin};

/// PEM text, from a field such as `client-key-data` or from the file that `client-key` names.
#[derive(Clone)]
pub(super) enum Pem {
    Embedded(Vec<u8>),
    File(PathBuf),
}

impl Pem {
    /// The data wins over the path. `field` is the name of the former.
    pub fn of(
        field: &'static str,
        data: Option<&str>,
        path: Option<&str>,
        origin: &Origin,
    ) -> Result<Option<Self>, Problem> {
        let Some(data) = data else {
            return Ok(path.map(|path| Self::File(origin.locate(path))));
        };
        // `base64` wraps its output, and YAML keeps those breaks or folds them into spaces.
        let unwrapped: String = data.split_whitespace().collect();
        let decoded = STANDARD_NO_PAD.decode(unwrapped.trim_end_matches('='));
        Ok(Some(Self::Embedded(
            decoded.map_err(|_| Problem::NotBase64(field))?,
        )))
    }

    pub fn read(&self) -> Result<Vec<u8>, Problem> {
        match self {
            Self::Embedded(bytes) => Ok(bytes.clone()),
            Self::File(path) => file::read(path),
        }
    }
}

/// A client certificate and its key, as PEM.
#[derive(Clone, PartialEq)]
pub(super) struct ClientCertificate {
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

impl ClientCertificate {
    /// Just the certificates and the key, as clean PEM. rustls's errors quote PEM that it cannot
    /// parse, so it never gets a user's own text.
    pub fn cleaned(&self) -> Result<Self, Problem> {
        let chain = certificates("the client certificate", &self.certificate)?;
        let chain: Vec<_> = chain
            .into_iter()
            .map(|der| pem::Pem::new("CERTIFICATE", der))
            .collect();
        let blocks = pem::parse_many(&self.key).map_err(|_| Problem::NoPrivateKey)?;
        let is_key = |block: &&pem::Pem| {
            matches!(
                block.tag(),
                "PRIVATE KEY" | "RSA PRIVATE KEY" | "EC PRIVATE KEY"
            ) && block.headers().iter().next().is_none()
        };
        let key = blocks.iter().find(is_key).ok_or(Problem::NoPrivateKey)?;
        Ok(Self {
            certificate: pem::encode_many(&chain).into(),
            key: pem::encode(key).into(),
        })
    }

    pub fn is_version_1(&self) -> bool {
        let chain = certificates("the client certificate", &self.certificate).unwrap_or_default();
        let leaf = chain
            .first()
            .and_then(|der| Certificate::from_der(der).ok());
        leaf.is_some_and(|leaf| leaf.tbs_certificate().version() == Version::V1)
    }
}

/// The certificates in PEM text, as DER. There is at least one.
pub(super) fn certificates(what: &'static str, text: &[u8]) -> Result<Vec<Vec<u8>>, Problem> {
    let mut blocks = pem::parse_many(text).map_err(|_| Problem::NoCertificate(what))?;
    // As in Go, a block that is no certificate does not spoil the others.
    let is_whole = |der: &[u8]| Vec::<Any>::from_der(der).is_ok_and(|parts| parts.len() == 3);
    blocks.retain(|block| block.tag() == "CERTIFICATE" && is_whole(block.contents()));
    if blocks.is_empty() {
        return Err(Problem::NoCertificate(what));
    }
    Ok(blocks.into_iter().map(pem::Pem::into_contents).collect())
}

/// Go trusts a server whose own certificate is among the authorities. rustls always asks who signed it.
#[derive(Debug, thiserror::Error)]
pub(super) enum ServerCertificateError {
    #[error(
        "the certificate authority given is a server's own certificate, which the TLS library cannot take as \
         an authority; give the CA that signed it"
    )]
    LeafAsAuthority,
    #[error(
        "the server's certificate is marked as a CA, which the TLS library does not take from a server; give \
         the server a certificate with basicConstraints=CA:FALSE"
    )]
    AuthorityAsLeaf,
}

impl ServerCertificateError {
    /// What lies behind a failed handshake, if it is one of these. It goes by rustls's words, as
    /// the library does not depend on the TLS crate that its user chooses.
    pub fn behind(error: &kube::Error, authorities: &[Vec<u8>]) -> Option<Self> {
        let cause = crate::connection::explain(error);
        let is_unsigned = cause.contains("UnknownIssuer") || cause.contains("BadSignature");
        if cause.contains("CaUsedAsEndEntity") {
            Some(Self::AuthorityAsLeaf)
        } else if is_unsigned && authorities.iter().any(|der| is_signed_leaf(der)) {
            Some(Self::LeafAsAuthority)
        } else {
            None
        }
    }
}

/// Whether a certificate is no CA and was signed by another. A self-signed one can vouch for itself.
fn is_signed_leaf(der: &[u8]) -> bool {
    let Ok(certificate) = Certificate::from_der(der) else {
        return false;
    };
    let content = certificate.tbs_certificate();
    let is_authority = matches!(content.get_extension::<BasicConstraints>(), Ok(Some((_, constraints))) if constraints.ca);
    !is_authority && content.issuer() != content.subject()
}
