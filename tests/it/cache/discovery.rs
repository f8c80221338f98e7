//! Views of resources that come, go and change, beside an aggregated API that does not answer.

use futures::{FutureExt, StreamExt};
use tokio::{sync::OnceCell, time::Instant};
use watchkeeper::cache::{Scope, State, View};

use crate::support::*;

const DEAD_API: &str = "
spec:
  group: dead.test
  version: v1
  service: {namespace: life, name: absent}
  groupPriorityMinimum: 1
  versionPriority: 1";

/// The dead API would slow down every other test, so these share a control plane of their own.
async fn beside_a_dead_api() -> &'static ControlPlane {
    static PLANE: OnceCell<ControlPlane> = OnceCell::const_new();
    let start = async || {
        let plane = own(None).await;
        let admin = Admin::new(&plane, "life").await;
        admin.put("apiservices", "v1.dead.test", DEAD_API).await;
        plane
    };
    PLANE.get_or_init(start).await
}

/// A view of a resource that is not served yet.
struct Scene {
    admin: Admin,
    resource: &'static str,
    view: View,
}

impl Scene {
    async fn new(resource: &'static str) -> Self {
        let plane = beside_a_dead_api().await;
        let cluster = plane.cluster().await.unwrap();
        Self {
            admin: Admin::new(plane, "life").await,
            view: cluster
                .cache()
                .follow_resource(resource.parse().unwrap(), Scope::all()),
            resource,
        }
    }

    async fn install_with(&self, object: &str) {
        self.admin.crd(self.resource, "").await;
        eventually("an object is created", async || {
            self.admin.create(self.resource, object, "{}").await
        })
        .await;
    }

    async fn comes_to_say(&self, part: &str) {
        eventually(part, async || {
            containing(&*self.view.status().message, part)
        })
        .await;
    }
}

#[tokio::test]
async fn a_dead_aggregated_api_is_named() {
    let scene = Scene::new("things.dead.test").await;
    scene.comes_to_say("dead.test is not answering").await;
}

#[tokio::test]
async fn a_misspelt_resource_gets_a_suggestion() {
    let scene = Scene::new("deploymnets").await;
    scene.comes_to_say("did you mean").await;
    let message = scene.view.status().message;
    assert!(
        message.ends_with("did you mean deployments.apps?"),
        "{message}"
    );
}

#[tokio::test]
async fn a_view_follows_a_crd_through_its_reinstallation() {
    let scene = Scene::new("gadgets.life.test").await;
    let mut changes = scene.view.changes();
    reaches(&scene.view, State::NotFound).await;
    scene.install_with("first").await;
    assert_eq!(next(&mut changes, 1).await, ["Added first"]);

    scene.admin.delete("crds", scene.resource).await;
    assert_eq!(next(&mut changes, 1).await, ["Deleted first"]);
    reaches(&scene.view, State::NotFound).await;

    scene.install_with("again").await;
    assert_eq!(next(&mut changes, 1).await, ["Added again"]);
}

#[tokio::test]
async fn a_new_version_of_a_crd_is_no_change_of_its_objects() {
    let scene = Scene::new("gears.life.test").await;
    let mut changes = scene.view.changes();
    scene.install_with("kept").await;
    assert_eq!(next(&mut changes, 1).await, ["Added kept"]);

    scene.admin.crd(scene.resource, "v2").await;
    eventually("v2 is read", async || {
        let entry = scene.view.entry("life", "kept");
        matches!(entry, Ok(Some(entry)) if &*entry.served().version == "v2")
    })
    .await;
    assert!(changes.next().now_or_never().is_none());
}

#[tokio::test]
async fn discovery_asks_the_server_once_a_second_at_most() {
    let proxy = Proxy::shared().await;
    let cluster = proxy.cluster().await;
    let discovery = cluster.connection().discovery();
    let began = Instant::now();
    for attempt in 0..200 {
        discovery.search("deploy").await.unwrap();
        let miss = discovery.kind("nowhere.test", &format!("K{attempt}")).await;
        assert!(miss.is_err());
    }
    let allowed = 1 + began.elapsed().as_secs() as usize;
    let requests = proxy.count(&["/apis"]);
    assert!((1..=allowed).contains(&requests), "{requests} requests");
}
