//! What any listener needs, whatever it serves: TLS, and reviews of who may read what.

pub(crate) mod access;
pub(crate) mod tls;
