//! Talks to the server: lists and watches, and the reflector that keeps a [`Sink`] equal to one
//! collection. Nothing here knows of stores or views.

mod backlog;
mod backoff;
mod context;
mod failure;
mod fallbacks;
mod freshness;
mod history;
mod progress;
mod reflector;
#[cfg(test)]
mod reflector_tests;
mod request;
mod sink;

pub(super) use self::{
    backoff::Backoff,
    context::Context,
    failure::Failure,
    reflector::Reflector,
    request::{Listed, Source, on_one_thread},
    sink::Sink,
};
