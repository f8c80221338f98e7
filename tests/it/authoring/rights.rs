//! The roles that a builder derives, and what it says when a right is missing.

use std::sync::Arc;

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Node, Secret},
};
use kube::CustomResourceExt;
use watchkeeper::{
    BoxError,
    cache::{FieldSelector, Scope},
    cluster::{Cluster, Right},
    controller::{Action, Controller, Election, Runtime, RuntimeBuilder},
    webhook::{Certificate, Webhooks},
};

use super::admission::against_bad_maps;
use crate::support::*;

/// It keeps to its own namespace, but for the nodes.
fn operator(cluster: &Cluster) -> RuntimeBuilder {
    let home = cluster.client().default_namespace().to_owned();
    let here = Scope::namespace(&home);
    let cache = cluster.cache();
    let password = here.clone().fields(FieldSelector::name("password"));
    let controller = Controller::new("maps", &cache.follow::<ConfigMap>(here.clone()))
        .owns(&cache.follow::<Deployment>(here))
        .reads(&cache.follow::<Secret>(password))
        .reads(&cache.follow::<Node>(Scope::all()))
        .reconcile(
            async |_, _| Ok::<_, BoxError>(Action::await_change()),
            Arc::new(()),
        );
    let scale = Right::to::<Deployment>(&["patch"]).subresource("scale");
    Runtime::builder(cluster)
        .controller(controller)
        .needs(scale.in_namespaces([home]))
        .election(Election::new("maps"))
}

async fn as_its_account(admin: &Admin) -> Cluster {
    let plane = shared().await;
    let token = admin.token(plane, &[]).await;
    cluster_in(plane, plane.endpoint().token(&token), &admin.namespace).await
}

#[tokio::test]
async fn the_roles_have_only_what_is_followed_owned_elected_and_declared() {
    let manifests = operator(&Cluster::offline("shop")).manifests("maps");
    assert_eq!(
        rules_in(&manifests.unwrap()),
        [
            "ClusterRole: list watch nodes",
            "Role: create delete get list patch watch deployments",
            "Role: create leases",
            "Role: get list update watch leases maps",
            "Role: list watch configmaps",
            "Role: list watch secrets password",
            "Role: patch deployments/scale",
        ]
    );
}

/// A line for each resource of each rule.
fn rules_in(manifests: &str) -> Vec<String> {
    let objects: Vec<Value> = serde_saphyr::from_multiple(manifests).unwrap();
    let texts = |list: &Value| -> Vec<String> {
        let mut texts: Vec<String> = serde_json::from_value(list.clone()).unwrap_or_default();
        texts.sort();
        texts
    };
    let mut lines = Vec::new();
    for role in objects.iter().filter(|object| object["rules"].is_array()) {
        for rule in items(&role["rules"]) {
            for resource in texts(&rule["resources"]) {
                let parts = [
                    texts(&rule["verbs"]),
                    vec![resource],
                    texts(&rule["resourceNames"]),
                ];
                let kind = role["kind"].as_str().unwrap();
                lines.push(format!("{kind}: {}", parts.concat().join(" ")));
            }
        }
    }
    lines.sort();
    lines
}

#[tokio::test]
async fn the_start_names_every_missing_right() {
    let admin = Admin::shared("rights-missing").await;
    let granted = [
        "list,watch:configmaps",
        "get,list,watch,create,patch:deployments.apps",
        "get,list,watch,create,update:leases.coordination.k8s.io",
    ];
    admin.grant(false, &granted).await;
    let cluster = as_its_account(&admin).await;
    let expected = [
        "delete deployments.apps in rights-missing",
        "patch deployments.apps/scale in rights-missing",
        "list, watch nodes",
        r#"list, watch secrets "password" in rights-missing"#,
    ];
    // The API server takes the Role up a moment after it is stored.
    eventually("just these are missing", async || {
        let runtime = operator(&cluster).start().await.unwrap();
        equal(runtime.missing_rights(), expected)
    })
    .await;
}

#[tokio::test]
async fn under_its_own_manifests_it_misses_nothing_and_leads() {
    let admin = Admin::shared("rights-granted").await;
    let offline = Cluster::offline(&admin.namespace);
    let manifests = operator(&offline).manifests(&admin.namespace).unwrap();
    shared().await.apply(&manifests).await.unwrap();
    let cluster = as_its_account(&admin).await;
    let runtime = eventually("nothing is missing", async || {
        let runtime = operator(&cluster).start().await.unwrap();
        equal(runtime.missing_rights().len(), 0).map(|()| runtime)
    })
    .await;
    eventually("it leads, and has its views", async || {
        runtime.leadership().is_leader() && runtime.waiting_for("maps").is_none()
    })
    .await;
}

#[tokio::test]
async fn a_start_that_fails_for_a_right_names_the_others_too() {
    let admin = Admin::shared("rights-failing").await;
    let cluster = as_its_account(&admin).await;
    let definition = watchkeeper::operator::FollowSet::crd();
    let builder = operator(&cluster).crd(definition).install_crds();
    let error = builder.start().await.unwrap_err().to_string();
    assert_contains(&error, "cannot install the CRD followsets.watchkeeper.dev");
    assert_contains(&error, "list, watch nodes");
}

#[tokio::test]
async fn a_listener_that_lacks_a_right_names_the_others_too() {
    let admin = Admin::shared("rights-listener").await;
    let certificate = Certificate::kept_in_secret("metrics", ["localhost"]);
    let builder = operator(&as_its_account(&admin).await);
    let start = builder.serve_securely("127.0.0.1:0", certificate).start();
    let error = start.await.unwrap_err().to_string();
    assert_contains(&error, "cannot serve with TLS");
    assert_contains(&error, "list, watch nodes");
}

#[tokio::test]
async fn webhooks_that_are_set_up_wrongly_say_so() {
    for (webhooks, cause) in [
        (Webhooks::new("My Hooks"), "is no name for webhooks"),
        (Webhooks::new("a").url("http://localhost:1"), "is no URL"),
        (Webhooks::new("a").url("https://localhost:1/a"), "is no URL"),
        (Webhooks::new("a").listen("localhost"), "has no port"),
    ] {
        let builder = Runtime::builder(&Cluster::offline("shop")).webhooks(webhooks);
        assert_contains(builder.manifests("a").unwrap_err().to_string(), cause);
    }
}

#[tokio::test]
async fn a_webhook_on_a_built_in_kind_spares_the_namespaces_that_it_could_lock() {
    let on_maps = || Webhooks::new("a").admit(against_bad_maps());
    for (webhooks, spared) in [
        (on_maps(), json!(["kube-system", "shop"])),
        (on_maps().url("https://localhost:1"), json!(["kube-system"])),
    ] {
        let builder = Runtime::builder(&Cluster::offline("shop")).webhooks(webhooks);
        let manifests = builder.manifests("a").unwrap();
        let objects: Vec<Value> = serde_saphyr::from_multiple(&manifests).unwrap();
        let selector = &objects.last().unwrap()["webhooks"][0]["namespaceSelector"];
        assert_eq!(selector["matchExpressions"][0]["values"], spared);
    }
}
