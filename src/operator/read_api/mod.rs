//! The read API: Kubernetes' own get and list paths, answered from the cache.
//!
//! `handler` takes a request through its steps: `route` parses the path, the cluster's reviewer
//! admits the caller, `views` picks what can answer, and `objects` or `lineage` writes the reply.

mod failure;
mod handler;
mod lineage;
mod objects;
mod options;
mod route;
mod views;

pub(super) use self::handler::routes;
