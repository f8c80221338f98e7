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

mod agenda;
mod answer;
mod dependents;
mod fetch;
mod kinds;
mod resolve;
mod resolver;
mod retention;
mod stand_ins;
mod upkeep;
mod walk;
mod walker;

#[cfg(feature = "operator")]
pub(crate) use self::answer::capped;
pub use self::{
    answer::{ObjectId, Ownership, State},
    dependents::dependents,
    resolve::{Error, ResolveOwner},
    resolver::Resolver,
    stand_ins::{Constant, Identity, Table},
};
