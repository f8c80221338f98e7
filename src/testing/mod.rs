//! Help for tests: a real control plane on loopback, or views with no server at all.
//!
//! ```no_run
//! use watchkeeper::{cache::Scope, k8s_openapi::api::core::v1::ConfigMap, testing::{ControlPlane, eventually}};
//!
//! # async fn demo() -> Result<(), watchkeeper::BoxError> {
//! let plane = ControlPlane::start().await?;
//! plane.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: default}}").await?;
//! let maps = plane.cluster().await?.cache().follow::<ConfigMap>(Scope::all());
//! eventually("the map is cached", async || maps.get("default", "a").await.ok()?).await;
//! # Ok(()) }
//! ```

mod control_plane;
mod manifests;
mod process;

use std::{fmt::Debug, time::Duration};

use serde::Serialize;
use tokio::time::{Instant, sleep, timeout_at};

pub use self::{
    control_plane::{ControlPlane, ControlPlaneBuilder},
    process::{Process, find_binary, free_port},
};
use crate::{
    cache::{Cache, Object, View},
    cluster::Cluster,
    connection::Connection,
};

/// What a probe given to [`eventually`] returns: `true`, `Some` or `Ok` end the wait.
pub trait Probe {
    /// What the wait then returns.
    type Output;

    /// The output, or what to say if time runs out.
    fn outcome(self) -> Result<Self::Output, String>;
}

impl Probe for bool {
    type Output = ();

    fn outcome(self) -> Result<(), String> {
        self.then_some(()).ok_or_else(|| "false".into())
    }
}

impl<T> Probe for Option<T> {
    type Output = T;

    fn outcome(self) -> Result<T, String> {
        self.ok_or_else(|| "None".into())
    }
}

impl<T, E: Debug> Probe for Result<T, E> {
    type Output = T;

    fn outcome(self) -> Result<T, String> {
        self.map_err(|error| format!("{error:?}"))
    }
}

/// Tries `probe` until it succeeds, for up to a minute.
///
/// # Panics
/// When time runs out, with `what` and the probe's last answer.
pub async fn eventually<P: Probe>(what: &str, probe: impl AsyncFnMut() -> P) -> P::Output {
    within(Duration::from_secs(60), what, probe).await
}

/// Like [`eventually`], with a deadline of your own.
///
/// # Panics
/// When time runs out.
pub async fn within<P: Probe>(
    limit: Duration,
    what: &str,
    mut probe: impl AsyncFnMut() -> P,
) -> P::Output {
    let (deadline, mut last, mut pause) = (
        Instant::now() + limit,
        "no answer".to_owned(),
        Duration::from_millis(10),
    );
    while Instant::now() < deadline {
        match timeout_at(deadline, probe()).await.map(Probe::outcome) {
            Ok(Ok(output)) => return output,
            Ok(Err(answer)) => last = answer,
            Err(_) => break,
        }
        sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(200));
    }
    panic!("waited {limit:?} in vain until {what}; last: {last}");
}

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
        Self(Cluster::new("", Cache::new(Connection::offline())))
    }

    /// A synced view of exactly these objects. While it is held, other views of the resource see
    /// them too, and calling this again replaces them and tells listeners the difference.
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
