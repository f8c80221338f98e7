//! Why a child is not as it was declared.

use std::sync::Arc;

use crate::{cache, connection::explain};

/// Why a child could not be applied or pruned. `child` is its kind and name, as in
/// `Deployment shop/web`. [`Writer::apply_owned`](crate::cluster::Writer::apply_owned) returns it
/// inside `kube::Error::Service`.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the fields are named for what they hold")]
pub enum ChildError {
    /// An object of its name exists, and is not its owner's.
    #[error("the name of {child} is taken by an object that {holder}")]
    #[non_exhaustive]
    NameTaken { child: String, holder: String },
    /// The garbage collector would not find the owner.
    #[error("{child} cannot have an owner reference to an object in the namespace {namespace}")]
    #[non_exhaustive]
    OutsideNamespace { child: String, namespace: String },
    /// The owner was not read from a server.
    #[error("the owner of {child} has no name or no UID")]
    #[non_exhaustive]
    UnknownOwner { child: String },
    /// It cannot be sent as it is.
    #[error("{child} is unusable: {problem}")]
    #[non_exhaustive]
    Invalid {
        child: String,
        problem: &'static str,
    },
    /// It is not JSON.
    #[error("a child does not serialize: {0}")]
    Encode(#[source] Arc<serde_json::Error>),
    /// No view would show it, so it could be neither mended nor pruned.
    #[error("no view that was given to `children` would show {child}, or its kind is not served")]
    #[non_exhaustive]
    NotFollowed { child: String },
    /// Its view keeps to this replica's shards, and it may be in another.
    #[error(
        "{child} is not in its owner's namespace, so its view has to be followed with Scope::sharded(false)"
    )]
    #[non_exhaustive]
    OtherShard { child: String },
    /// A view of children cannot be read.
    #[error(transparent)]
    Cache(#[from] cache::Error),
    /// The server refused, or did not answer.
    #[error("cannot write {child}: {}", explain(source))]
    #[non_exhaustive]
    Request {
        child: String,
        source: Box<kube::Error>,
    },
}

impl ChildError {
    pub(super) fn request(child: &str, mut error: kube::Error) -> Self {
        // The server quotes the value that it cannot take.
        if let kube::Error::Api(status) = &mut error
            && child.starts_with("Secret ")
            && !matches!(status.code, 401..=409)
        {
            let causes = status
                .details
                .take()
                .into_iter()
                .flat_map(|details| details.causes);
            let fields = Vec::from_iter(causes.map(|cause| cause.field));
            status.message = format!("refused with {} {}", status.code, fields.join(", "));
        }
        Self::Request {
            child: child.into(),
            source: error.into(),
        }
    }
}

/// As in `Deployment shop/web`.
pub(in crate::cluster) fn description(kind: &str, namespace: &str, name: &str) -> String {
    match namespace {
        "" => format!("{kind} {name}"),
        namespace => format!("{kind} {namespace}/{name}"),
    }
}
