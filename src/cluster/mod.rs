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

mod condition;
mod factory;
mod handle;
mod key;
mod map;
mod slot;
mod writer;

pub use self::{
    condition::{condition, set_condition},
    factory::{Contexts, Factory, Fixed, Secrets},
    handle::{Cluster, ClusterChange},
    key::ClusterKey,
    map::{Clusters, ClustersBuilder},
    slot::Error,
    writer::{Writable, Writer},
};
