//! Why a batch of writes could not be decided. The writers are shown these texts.

use super::reservations::FormatError;
use crate::{cache, connection::explain};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    /// The evaluators are not all there, so a count could leave objects out.
    #[error(transparent)]
    Evaluators(cache::Error),
    /// It is not known which namespaces a SharedQuota selects.
    #[error(transparent)]
    Members(cache::Error),
    #[error("{}", explain(.0))]
    Read(#[source] kube::Error),
    #[error("cannot read the ConfigMap {name}: {source}")]
    Format { name: String, source: FormatError },
    #[error(transparent)]
    Encode(serde_json::Error),
    #[error("cannot reserve: {}", explain(.0))]
    Write(#[source] kube::Error),
    #[error("cannot delete an unused record: {}", explain(.0))]
    Delete(#[source] kube::Error),
    #[error("the API server is too slow")]
    TooSlow,
    #[error("the operator is shutting down")]
    ShuttingDown,
}
