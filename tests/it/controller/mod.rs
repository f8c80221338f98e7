//! Controllers and their runtime, as a library.

mod declared;
mod descendants;
mod election;
mod feedback;
mod listeners;
mod options;
mod outcomes;
mod scene;
mod sources;
mod waiting;
mod writes;
