//! What any listener needs, whatever it serves: TLS, and reviews of who may read what.

#[cfg(feature = "operator")]
pub(crate) mod access;
#[cfg(feature = "operator")]
pub(crate) mod tls;
