//! Views with no server behind them.

use serde::Serialize;

use crate::{
    cache::{Object, View},
    cluster::Cluster,
};

/// A cluster with no server: its views hold what you put in, and every request fails.
///
/// ```
/// use watchkeeper::{k8s_openapi::api::core::v1::Node, testing::Memory};
///
/// # #[tokio::main] async fn main() -> Result<(), watchkeeper::BoxError> {
/// let mut node = Node::default();
/// node.metadata.name = Some("a".into());
/// let nodes = Memory::new().view(&[node]);
/// assert!(nodes.get("", "a").await?.is_some());
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Memory(Cluster);

impl Memory {
    /// An empty one. Call it inside a tokio runtime.
    #[expect(
        clippy::new_without_default,
        reason = "it needs a runtime, which a default should not"
    )]
    pub fn new() -> Self {
        Self(Cluster::offline("default"))
    }

    /// A synced view of exactly these objects. While it is held, other views of the resource see
    /// those that their namespaces and selectors take in. Calling this again replaces the objects,
    /// and tells listeners the difference.
    pub fn view<K: Object<DynamicType = (), Scope: 'static> + Serialize>(
        &self,
        objects: &[K],
    ) -> View<K> {
        self.0.cache().fill(objects)
    }

    /// The cluster, for code that follows its own views.
    pub fn cluster(&self) -> &Cluster {
        &self.0
    }
}
