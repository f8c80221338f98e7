//! We connect wherever kubectl does, as the same user, and stay connected when credentials change.

mod discovery;
mod kubeconfigs;
mod renewal;
mod scene;
