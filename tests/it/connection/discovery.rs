//! Discovery through a gateway that does not pass on the aggregated form.

use watchkeeper::{
    cache::{Scope, State},
    connection::{DiscoveryError, ResourceName},
};

use crate::support::*;

async fn gateway() -> Proxy {
    let proxy = Proxy::start(shared().await).await;
    proxy.fail("GET /api", Fault::PlainJson, usize::MAX);
    proxy
}

fn name(text: &str) -> ResourceName {
    text.parse().unwrap()
}

#[tokio::test]
async fn the_older_discovery_describes_resources_as_the_aggregated_one_does() {
    let admin = Admin::new(shared().await, "older-discovery").await;
    admin.crd("things.older-discovery.test", "scale v2").await;
    let proxy = gateway().await;
    let behind = proxy.cluster().await;
    let resources = "pods nodes bindings deployments horizontalpodautoscalers tokenreviews.authentication.k8s.io \
                     events.events.k8s.io things.older-discovery.test";
    for resource in words(resources) {
        let direct = admin
            .cluster
            .connection()
            .discovery()
            .resource(&name(resource))
            .await
            .unwrap();
        assert_eq!(
            behind
                .connection()
                .discovery()
                .resource(&name(resource))
                .await
                .unwrap(),
            direct
        );
    }
    assert_eq!(proxy.count(&["GET /apis/apps/v1"]), 1);
    let view = behind
        .cache()
        .follow_resource(name("things.older-discovery.test"), Scope::all());
    reaches(&view, State::Synced).await;
}

#[tokio::test]
async fn a_group_that_fails_or_hangs_in_the_older_discovery_stops_no_other() {
    let proxy = Proxy::start(shared().await).await;
    proxy.fail("GET /apis/batch/", Fault::Status(503), usize::MAX);
    proxy.fail("GET /apis/autoscaling/", Fault::Silence, usize::MAX);
    proxy.fail("GET /api", Fault::PlainJson, usize::MAX);
    let cluster = proxy.cluster().await;
    let discovery = cluster.connection().discovery();
    eventually("the others are found", async || {
        discovery.resource(&name("storageclasses")).await
    })
    .await;
    for broken in ["jobs", "horizontalpodautoscalers"] {
        assert!(
            matches!(
                discovery.resource(&name(broken)).await,
                Err(DiscoveryError::Unavailable(_))
            ),
            "{broken}"
        );
    }
    assert!(matches!(
        discovery.resource(&name("absents.x.test")).await,
        Err(DiscoveryError::NotServed(_))
    ));
}

#[tokio::test]
async fn a_gateway_that_refuses_the_aggregated_form_is_asked_for_plain_json() {
    let proxy = Proxy::start(shared().await).await;
    proxy.fail("GET /api", Fault::OnlyPlainJson, usize::MAX);
    let cluster = proxy.cluster().await;
    assert_eq!(
        cluster
            .connection()
            .discovery()
            .resource(&name("deployments"))
            .await
            .unwrap()
            .kind,
        "Deployment"
    );
}

#[tokio::test]
async fn a_reply_that_is_no_discovery_document_does_not_mean_that_nothing_is_served() {
    let proxy = Proxy::start(shared().await).await;
    proxy.fail(
        "GET /api",
        Fault::Reply(r#"{"login": "required"}"#),
        usize::MAX,
    );
    let found = proxy
        .cluster()
        .await
        .connection()
        .discovery()
        .resource(&name("pods"))
        .await;
    assert!(
        matches!(found, Err(DiscoveryError::Unavailable(_))),
        "{found:?}"
    );
}

#[tokio::test]
async fn a_group_that_stops_answering_in_the_older_discovery_keeps_its_resources() {
    let proxy = gateway().await;
    let cluster = proxy.cluster().await;
    let discovery = cluster.connection().discovery();
    discovery.resource(&name("jobs")).await.unwrap();
    proxy.heal();
    proxy.fail("GET /apis/batch/", Fault::Status(503), usize::MAX);
    proxy.fail("GET /api", Fault::PlainJson, usize::MAX);
    eventually("a miss in that group names the cause", async || {
        let missed = discovery
            .resource(&name("absents.batch"))
            .await
            .unwrap_err();
        missed.to_string().contains("/apis/batch/v1: injected 503")
    })
    .await;
    assert!(discovery.known_kind("batch", "Job").unwrap().is_some());
}
