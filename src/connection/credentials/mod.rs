//! The ways to say which server to talk to, and as whom.
//!
//! A kubeconfig means here what it means to kubectl. It goes through three steps:
//!
//! 1. [`kubeconfig`] finds, parses and merges the files, and checks nothing.
//! 2. [`target`] checks the one context in use, and says where to connect and how to log in.
//! 3. [`session`] sends requests, and logs in again when credentials expire or are refused.

mod address;
mod certificates;
mod endpoint;
mod error;
mod exec;
mod file;
mod kubeconfig;
mod oidc;
mod proxy;
mod session;
mod sources;
mod target;

pub(super) use self::session::Backend;
pub use self::{endpoint::Endpoint, error::CredentialsError, sources::Credentials};
