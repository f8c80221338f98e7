//! Chains that cannot be followed to their end give their state, and heal.

use super::scene::{INFO, Scene};
use crate::support::*;

const LINKS: &str = "links.broken.test";

async fn scene(namespace: &str) -> Scene {
    Admin::shared(namespace).await.crd(LINKS, "").await;
    Scene::new(shared().await, namespace).await
}

/// The pod `p` under the Link `solo`, with one field of its reference changed.
async fn with_reference(namespace: &str, field: &str, value: impl Into<Value>) -> Scene {
    let scene = scene(namespace).await;
    let mut owner = reference(&scene.home.put(LINKS, "solo", "{}").await);
    owner[field] = value.into();
    scene.home.put("pods", "p", under(owner, POD)).await;
    scene
}

#[tokio::test]
async fn a_ring_is_a_cycle_until_it_is_opened() {
    let scene = scene("ring").await;
    let home = &scene.home;
    let a = home.put(LINKS, "a", "{}").await;
    let b = home.put(LINKS, "b", child_of(&a, "{}")).await;
    home.put(LINKS, "a", child_of(&b, "{}")).await;
    home.put("pods", "p", child_of(&a, POD)).await;
    scene.resolves("p", "cycle Link/b Link/b").await;
    home.put(LINKS, "b", "{}").await;
    scene.resolves("p", "resolved Link/b Link/b").await;
}

#[tokio::test]
async fn a_reference_to_an_old_version_resolves() {
    let scene = with_reference("old-version", "apiVersion", "broken.test/v1alpha1").await;
    scene.resolves("p", "resolved Link/solo Link/solo").await;
}

#[tokio::test]
async fn a_kind_in_lower_case_resolves_as_for_the_garbage_collector() {
    let scene = with_reference("lower-case", "kind", "link").await;
    scene.resolves("p", "resolved Link/solo Link/solo").await;
    let printed = run(
        BINARY,
        shared().await.kubeconfig(),
        &words("owner pod/p -n lower-case"),
    )
    .await;
    assert_contains(printed.ok(), "Link.broken.test/solo");
    let scene = with_reference("upper-case", "kind", "LINK").await;
    scene
        .resolves("p", "unknown_kind LINK/solo LINK/solo")
        .await;
}

#[tokio::test]
async fn an_owner_with_another_uid_is_missing() {
    let scene = with_reference("other-uid", "uid", "another").await;
    scene
        .resolves("p", "missing_owner Link/solo Link/solo")
        .await;
}

#[tokio::test]
async fn a_kind_is_unknown_until_its_crd_is_installed() {
    let scene = with_reference("other-group", "apiVersion", "later.test/v1").await;
    scene
        .resolves("p", "unknown_kind Link/solo Link/solo")
        .await;
    scene.home.crd("links.later.test", "").await;
    scene
        .resolves("p", "missing_owner Link/solo Link/solo")
        .await;
}

#[tokio::test]
async fn an_owner_that_is_no_controller_is_followed_only_on_request() {
    let scene = with_reference("sole", "controller", false).await;
    scene.resolves("p", "resolved Pod/p Pod/p").await;
    scene
        .home
        .declare_here("owners: {followSoleOwner: true}")
        .await;
    scene.resolves("p", "resolved Link/solo Link/solo").await;
}

#[tokio::test]
async fn an_excluded_kind_is_forbidden() {
    let scene = with_reference("excluded", "controller", true).await;
    scene.resolves("p", "resolved Link/solo Link/solo").await;
    let fields = format!("owners: {{}}, excludeResources: [{LINKS}]");
    scene.home.declare_here(&fields).await;
    scene.resolves("p", "forbidden Link/solo Link/solo").await;
}

#[tokio::test]
async fn a_secret_is_never_read_as_an_owner() {
    let scene = scene("secret-owner").await;
    let secret = scene.home.put("secrets", "s", "{}").await;
    scene.home.put("pods", "p", child_of(&secret, POD)).await;
    scene.resolves("p", "forbidden Secret/s Secret/s").await;
    assert!(scene.proxy.count(&["pods"]) > 0);
    assert_eq!(scene.proxy.count(&["secrets"]), 0);
}

#[tokio::test]
async fn an_event_is_never_read_as_an_owner() {
    let scene = scene("event-owner").await;
    let event = yaml("{apiVersion: events.k8s.io/v1, kind: Event, metadata: {name: e, uid: e}}");
    scene.home.put("pods", "p", child_of(&event, POD)).await;
    scene.resolves("p", "forbidden Event/e Event/e").await;
}

#[tokio::test]
async fn a_hostile_name_reaches_neither_a_path_nor_a_label_whole() {
    let name = format!("../x\"\\\n{}", "é".repeat(300_000));
    let scene = with_reference("hostile", "name", name).await;
    let labels = ["pod='p'", "missing_owner", r#"owner_name='../x\'\\\né"#];
    scene.operator.shows(INFO, &labels, &[1.0]).await;
    let metrics = scene.operator.get("/metrics").await;
    let longest = metrics.lines().map(str::len).max().unwrap();
    assert!(longest < 1000, "a line has {longest} bytes");
    assert!(scene.proxy.count(&["links"]) > 0);
    assert_eq!(scene.proxy.count(&[".."]), 0);
}

#[tokio::test]
async fn no_pod_is_shown_while_a_namespace_is_missing() {
    let home = Admin::shared("halved").await;
    home.put("pods", "p", POD).await;
    let proxy = Proxy::shared().await;
    proxy.fail("/halved-too/pods", Fault::Status(500), usize::MAX);
    let spec = "{namespaces: {include: [halved, halved-too]}, owners: {}}";
    home.declare("followsets", "halved", spec).await;
    let operator = Operator::through(shared().await, proxy.endpoint(), &home, "").await;
    operator
        .shows("watchkeeper_cache_objects", &["resource='pods'"], &[1.0])
        .await;
    steadily(seconds(1), "no part of the pods is shown", async || {
        operator.series(INFO, &[]).await.is_empty()
    })
    .await;
    proxy.heal();
    operator.shows(INFO, &[], &[1.0]).await;
}

#[tokio::test]
async fn an_owner_that_its_watch_has_yet_to_show_is_pending() {
    let scene = with_reference("pending", "controller", true).await;
    let Scene {
        home,
        proxy,
        operator,
    } = &scene;
    scene.resolves("p", "resolved Link/solo Link/solo").await;
    eventually("links are watched", async || {
        proxy.count(&["links", "watch=true"]) > 0
    })
    .await;
    proxy.delay("links", seconds(15));
    let late = home.put(LINKS, "late", "{}").await;
    home.put("pods", "early", child_of(&late, POD)).await;
    scene.resolves("early", "pending Link/late Link/late").await;
    steadily(seconds(3), "it is not missing", async || {
        operator
            .series(INFO, &["pod='early'", "state='pending'"])
            .await
            == [1.0]
    })
    .await;
    scene
        .resolves("early", "resolved Link/late Link/late")
        .await;
}
