//! The shared cache: watches that views share, packed objects, and views that say how true they are.
//!
//! ```no_run
//! use std::time::Duration;
//! use watchkeeper::{
//!     cache::{Cache, Query, Scope},
//!     connection::{Connection, Credentials},
//!     k8s_openapi::api::core::v1::Pod,
//! };
//!
//! # async fn demo() -> Result<(), Box<dyn std::error::Error>> {
//! let cache = Cache::new(Connection::open(Credentials::infer()).await?);
//! let pods = cache.follow::<Pod>(Scope::all());
//! pods.synced(Duration::from_secs(30)).await?;
//! for pod in pods.list(&Query::namespace("shop").labels("app=web".parse()?)).await? {
//!     println!("{:?}", pod.metadata.name);
//! }
//! # Ok(()) }
//! ```
//!
//! Objects travel through the folders in this order, and each uses only those before it:
//!
//! | folder | what it is for |
//! | --- | --- |
//! | `scope` | what to follow, and which watches that takes |
//! | `record` | one packed object and its metadata |
//! | `codec` | from a reply's bytes to records |
//! | `watch` | the reflector: lists, watches, backs off, and writes to a sink |
//! | `store` | the table of one resource, its indexes and its subscribers |
//! | `view` | what users hold: the cache, its views, their reads and changes |
//! | `sets` | whole selections by name |

mod codec;
mod record;
mod scope;
mod sets;
#[cfg(test)]
mod simulation;
mod sorted;
mod status;
mod store;
mod view;
mod watch;

pub use self::{
    record::{Entry, Object, Objects, OwnerRef},
    scope::{FieldSelector, LabelSelector, Mode, Namespaces, Policy, Reach, Scope, shard_of},
    sets::{Expanded, NamespaceFilter, Preset, ResourceRule, ResourceStatus, Selection, Sets},
    status::{Error, InvalidScope, State, Status},
    store::{Index, Query},
    view::{Cache, Change, Changes, Stats, View},
};
pub(crate) use self::{
    sorted::SortedSet,
    view::{Arrival, Directory, JointReach, ShardFilter, Share},
};
