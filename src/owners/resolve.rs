//! The questions that every resolver answers, and how they can fail.

use futures::future::BoxFuture;

use super::answer::{ObjectId, Ownership};
use crate::{cache, connection::DiscoveryError};

/// Answers who owns what. [`Resolver`](super::Resolver) is the real one;
/// [`Identity`](super::Identity), [`Constant`](super::Constant) and [`Table`](super::Table) stand
/// in for it in tests.
///
/// ```
/// use watchkeeper::owners::{Error, ObjectId, ResolveOwner};
///
/// async fn workload_name(owners: &dyn ResolveOwner, pod: &ObjectId) -> Result<String, Error> {
///     Ok(owners.resolve(pod).await?.workload.name)
/// }
/// ```
pub trait ResolveOwner: Send + Sync {
    /// The owners above an object. Without a UID it is whichever object has that name.
    fn resolve<'a>(&'a self, object: &'a ObjectId) -> BoxFuture<'a, Result<Ownership, Error>>;

    /// What an object owns at any depth, nearest first.
    fn dependents<'a>(
        &'a self,
        object: &'a ObjectId,
    ) -> BoxFuture<'a, Result<Vec<ObjectId>, Error>>;
}

/// Why a walk could not start. What goes wrong further up is a [`State`](super::State) instead.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The object does not exist.
    #[error("{0} does not exist")]
    NotFound(Box<ObjectId>),
    /// Its kind is not served.
    #[error(transparent)]
    Discovery(#[from] DiscoveryError),
    /// It could not be read.
    #[error(transparent)]
    Read(#[from] cache::Error),
}
