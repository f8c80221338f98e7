//! The certificate and the webhook's path token, which replicas share through a Secret, and the
//! listener that serves with them.

mod calls;
mod error;
mod identity;
mod issue;
mod listener;
mod source;
mod tokens;

pub(crate) use self::{
    error::Error,
    identity::Identity,
    listener::serve,
    source::{Shared, Source},
};
