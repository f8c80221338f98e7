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
mod slot;
mod status;
mod target;
mod writer;

pub(crate) use self::{
    children::{Applied, Keeper, Owner, Place},
    json::is_same,
    target::{Current, Updated},
};
pub use self::{
    children::{Child, ChildError, ChildState},
    factory::{Contexts, Factory, Fixed, Secrets},
    handle::{Cluster, ClusterChange},
    key::ClusterKey,
    map::{Clusters, ClustersBuilder},
    slot::Error,
    status::{Readiness, Standing, StatusError, StatusUpdate, condition, set_condition},
    writer::{Writable, Writer},
};
