//! What any listener needs, whatever it serves.

#[cfg(feature = "operator")]
pub(crate) mod tls;
