//! A real cache against a model of one resource, under seeded faults and in paused time.
//!
//! After every step, a synced namespace of a view has to equal the model at some moment in the last
//! 30 s, and each listener's changes have to replay to what its view holds. `FAULTS` sets how many
//! faults there are, and `SEED` which. The order in which tasks wake is not seeded.

mod model;
mod observer;
mod run;
mod server;
