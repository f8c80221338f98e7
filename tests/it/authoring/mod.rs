//! What an author needs beside controllers: webhooks, versions, derived RBAC and the harness.

mod admission;
mod certificates;
mod conversion;
mod harness;
mod rights;
mod scene;
mod website;
