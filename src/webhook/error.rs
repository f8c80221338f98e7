//! Why an operator's webhooks cannot be served or registered.

use kube::core::crd::MergeError;

use crate::{connection::explain, server::tls};

#[derive(Debug, thiserror::Error)]
pub(crate) enum SetupError {
    #[error(
        "{0:?} is no name for webhooks; use up to 55 lower-case letters, digits and dashes, and start with a letter"
    )]
    Name(String),
    #[error("{0:?} is no URL for webhooks; write https://HOST:PORT")]
    Url(String),
    #[error("{0:?} has no port for a Service to lead to; write HOST:PORT or :PORT")]
    Port(String),
    #[error("the selector of {0} compares numbers, which a webhook's cannot")]
    Selector(String),
    #[error("the versions of {0} do not make one CRD: {1}")]
    Versions(String, #[source] MergeError),
    #[error("the conversion of {0} has the version {1} twice")]
    VersionTwice(String, String),
    #[error("{0} has two conversions; give one of them all versions")]
    ConversionTwice(String),
    #[error(transparent)]
    Certificate(#[from] tls::Error),
    #[error("their metrics are taken: {0}")]
    Metrics(#[from] prometheus::Error),
    #[error(transparent)]
    Encode(#[from] serde_json::Error),
    #[error("there is no {0}; apply the operator's manifests")]
    NotInstalled(String),
    #[error("cannot keep {0}: {cause}", cause = explain(.1))]
    Request(String, #[source] Box<kube::Error>),
    #[error("cannot keep {0}: the API server is silent")]
    Silent(String),
}
