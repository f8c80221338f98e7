//! A connection with its cache and writer, and the map of many such clusters.
//!
//! ```no_run
//! use watchkeeper::cluster::{Cluster, ClusterKey, Clusters, Contexts};
//!
//! # async fn demo() -> Result<(), Box<dyn std::error::Error>> {
//! let local = Cluster::infer().await?;
//! let clusters = Clusters::builder().local(&local).factory(Contexts::default()).build();
//! let staging = clusters.get(&ClusterKey::Context("staging".into())).await?;
//! println!("{} is {:?}", staging.name(), staging.connection().check().await);
//! # Ok(()) }
//! ```

mod children;
mod factory;
mod handle;
mod json;
mod key;
mod map;
mod migration;
pub(crate) mod rights;
mod slot;
mod status;
mod target;
mod writer;

#[cfg(any(feature = "webhook", feature = "testing"))]
pub(crate) use self::json::differences;
#[cfg(feature = "webhook")]
pub(crate) use self::json::{items, without_nulls};
pub(crate) use self::{
    children::{Applied, Keeper, Owner, Place},
    json::is_same,
    migration::rights_to_migrate,
    target::{Current, Singleton, Updated},
};
pub use self::{
    children::{Child, ChildError, ChildState},
    factory::{Contexts, Factory, Fixed, Secrets},
    handle::{Cluster, ClusterChange},
    key::ClusterKey,
    map::{Clusters, ClustersBuilder},
    migration::MigrationError,
    rights::Right,
    slot::Error,
    status::{Readiness, Standing, StatusError, StatusUpdate, condition, set_condition},
    writer::{Writable, Writer},
};
