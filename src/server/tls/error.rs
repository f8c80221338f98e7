//! Why there is no certificate to serve with.

use std::{io, path::PathBuf};

use crate::connection::explain;

/// No variant holds a key or a token.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("cannot read {}: {source}", path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error("cannot keep the Secret {name}: {}", explain(source))]
    Secret {
        name: String,
        source: Box<kube::Error>,
    },
    #[error("the API server is silent")]
    Silent,
    #[error("{} holds no PEM certificate", .0.display())]
    NoAuthority(PathBuf),
    /// It has no source, as the parser's errors quote lines of the file.
    #[error("tls.key holds no PEM private key")]
    NoKey,
    #[error("tls.crt and tls.key are unusable: {0}")]
    Unusable(#[source] rustls::Error),
    #[error("the system gives no random numbers")]
    NoRandomness,
    #[error(transparent)]
    Issue(#[from] rcgen::Error),
    #[error(transparent)]
    Protocol(#[from] rustls::Error),
}
