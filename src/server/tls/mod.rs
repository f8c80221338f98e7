//! The certificate and the webhook's path token, which replicas share through a Secret, and the
//! listener that serves with them.

mod calls;
mod certificate;
mod error;
mod identity;
mod issue;
mod listener;
mod source;
mod tokens;

pub use self::certificate::Certificate;
pub(crate) use self::{
    error::Error,
    identity::Identity,
    listener::{Servers, serve},
    source::{Shared, Source},
};
