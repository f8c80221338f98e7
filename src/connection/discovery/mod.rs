//! What a server serves.

mod document;
mod lookup;
mod served;

pub use self::{
    lookup::{Discovery, DiscoveryError},
    served::Served,
};
