//! The top-level owner of any object, and its dependents, through chains of any kinds.
//!
//! ```no_run
//! use watchkeeper::{cache::{Cache, Namespaces}, owners::{ObjectId, ResolveOwner, Resolver}};
//!
//! # async fn demo(cache: Cache) -> Result<(), Box<dyn std::error::Error>> {
//! let resolver = Resolver::new(&cache, Namespaces::all().into());
//! let answer = resolver.resolve(&ObjectId::new("v1", "Pod", "shop", "web-5d4f-x2x9k")).await?;
//! println!("{} runs as {} ({})", answer.owner, answer.workload, answer.state);
//! # Ok(()) }
//! ```

mod answer;
mod dependents;
mod fetch;
mod kinds;
mod resolver;
mod stand_ins;
mod walk;

use futures::future::BoxFuture;

pub use self::{
    answer::{ObjectId, Ownership, State},
    dependents::dependents,
    resolver::Resolver,
    stand_ins::{Constant, Identity, Table},
};
use crate::{cache, connection::DiscoveryError};

/// Answers who owns what. [`Resolver`] is the real one; [`Identity`], [`Constant`] and [`Table`]
/// stand in for it in tests.
pub trait ResolveOwner: Send + Sync {
    /// The owners above an object. Without a UID it is whichever object has that name.
    fn resolve<'a>(&'a self, object: &'a ObjectId) -> BoxFuture<'a, Result<Ownership, Error>>;

    /// What an object owns at any depth, nearest first.
    fn dependents<'a>(
        &'a self,
        object: &'a ObjectId,
    ) -> BoxFuture<'a, Result<Vec<ObjectId>, Error>>;
}

/// Why a walk could not start. What goes wrong further up is a [`State`] instead.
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
