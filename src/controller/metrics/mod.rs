//! What a runtime measures.

pub(crate) mod controller;
pub(crate) mod exposition;
pub(crate) mod scrape;
