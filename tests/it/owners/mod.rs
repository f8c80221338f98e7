//! Chains of owners, in the operator's metrics and in the library.

mod broken;
mod metrics;
mod real;
mod rights;
mod scene;
