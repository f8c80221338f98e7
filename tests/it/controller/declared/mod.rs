//! Reconcilers that declare their children and their status.

mod children;
mod distant;
mod family;
mod status;
