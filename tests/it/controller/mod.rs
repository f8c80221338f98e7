//! Controllers and their runtime, as a library.

mod descendants;
mod election;
mod outcomes;
mod scene;
mod sources;
mod waiting;
mod writes;
