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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use k8s_openapi::api::core::v1::Pod;
    use serde_json::json;

    use super::*;
    use crate::cache::{Query, Scope};

    fn pod(name: &str, app: &str, node: &str) -> Pod {
        let metadata = json!({"name": name, "namespace": "shop", "labels": {"app": app}});
        let spec = json!({"containers": [], "nodeName": node});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    async fn names(view: &View<Pod>) -> Vec<String> {
        view.synced(Duration::from_secs(1)).await.unwrap();
        let entries = view.entries(&Query::all()).unwrap();
        entries.iter().map(|entry| entry.name().into()).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn a_view_with_a_selector_has_what_it_selects() {
        let memory = Memory::new();
        let cache = memory.cluster().cache();
        let earlier = cache.follow(Scope::all().labels("app=web".parse().unwrap()));
        let _all = memory.view(&[pod("a", "web", "one"), pod("b", "db", "two")]);
        let on_two = Scope::namespace("shop").fields("spec.nodeName=two".parse().unwrap());
        let later = cache.follow(on_two);
        assert_eq!(names(&earlier).await, ["a"]);
        assert_eq!(names(&later).await, ["b"]);

        let _all = memory.view(&[pod("a", "db", "two"), pod("b", "web", "one")]);
        assert_eq!(names(&earlier).await, ["b"]);
        assert_eq!(names(&later).await, ["a"]);
    }
}
