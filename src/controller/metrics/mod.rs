//! What a runtime measures. There are two kinds of series, and both reach `/metrics` and the registry.
//!
//! | kind | files | where its values are |
//! | --- | --- | --- |
//! | kept | `controller` | in prometheus's own counters and histograms, as events happen |
//! | computed | `scrape`, `clusters`, `exposition` | nowhere: they are read from the cache when asked for |

mod clusters;
pub(super) mod controller;
pub(super) mod exposition;
mod registration;
pub(super) mod scrape;
