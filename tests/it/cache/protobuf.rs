//! Protobuf on the wire: users read what JSON would give, and JSON takes over where it has to.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use serde_json::{Value, json, value::RawValue};
use watchkeeper::{
    cache::{Entry, Mode, Policy, Query, Scope, View},
    cluster::{Cluster, ClusterKey, Clusters, Fixed},
    connection::ResourceName,
};

use crate::support::*;

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
/// Its `controller` is the last field of the reference.
const OWNED: &str = "metadata: {ownerReferences: [{apiVersion: a.io/v1, kind: A, name: a, uid: a, controller: true}]}";
/// Gives that field a number which no version of Kubernetes has.
const FROM_THE_FUTURE: Fault = Fault::Replace(b"a.io/v1\x30\x01", b"a.io/v1\x78\x01");

/// The preferred version of each resource that can be listed, with its path.
async fn listable(client: &kube::Client) -> BTreeMap<String, String> {
    let discovery = kube::Discovery::new(client.clone()).run().await.unwrap();
    let mut paths = BTreeMap::new();
    for group in discovery.groups() {
        for (resource, capabilities) in group.resources_by_stability() {
            let (name, root) = match &*resource.group {
                "" => (resource.plural.clone(), "api"),
                group => (format!("{}.{group}", resource.plural), "apis"),
            };
            if capabilities.supports_operation("list") {
                let path = format!("/{root}/{}/{}", resource.api_version, resource.plural);
                paths.insert(name, path);
            }
        }
    }
    paths
}

/// Whether each entry reads as the server's own JSON of it, as text and through serde.
async fn agrees(client: &kube::Client, path: &str, view: &View) -> Result<(), String> {
    let (_, list) = api::get(client, path).await;
    let entries = view.read(&Query::all()).await.map_err(|e| e.to_string())?;
    let items = list["items"].as_array().unwrap();
    equal(entries.len(), items.len())?;
    for entry in entries {
        let is_it = |item: &&Value| {
            let metadata = &item["metadata"];
            metadata["name"] == entry.name()
                && metadata["namespace"].as_str().unwrap_or("") == entry.namespace()
        };
        let mut expected = items.iter().find(is_it).cloned();
        let expected = expected.as_mut().ok_or("an object has gone")?;
        expected["apiVersion"] = list["apiVersion"].clone();
        expected["kind"] = entry.served().kind.to_string().into();
        let json: Value = serde_json::from_slice(&entry.json().unwrap()).unwrap();
        equal(&json, &*expected)?;
        equal(&entry.decode::<Value>().unwrap(), &*expected)?;
        let metadata: Value = serde_json::from_slice(&entry.metadata_json()).unwrap();
        equal(&metadata["metadata"], &expected["metadata"])?;
    }
    Ok(())
}

#[tokio::test]
async fn every_built_in_kind_reads_as_the_servers_json() {
    // Only a node can ask for the first, and the others need a signed certificate or a controller.
    const HARD_TO_MAKE: [&str; 4] = [
        "podcertificaterequests.certificates.k8s.io",
        "certificatesigningrequests.certificates.k8s.io",
        "clustertrustbundles.certificates.k8s.io",
        "storageversionmigrations.storagemigration.k8s.io",
    ];
    let plane = own(None).await;
    let admin = Admin::new(&plane, "kinds").await;
    let client = admin.cluster.client();
    let mut kinds = listable(&client).await;
    // Listing it makes the server dial the default ports of other components.
    kinds.remove("componentstatuses");
    kinds.retain(|name, _| !name.ends_with(".watchkeeper.dev"));
    let objects: BTreeMap<String, Value> =
        serde_saphyr::from_str(include_str!("every_kind.yaml")).unwrap();
    for (resource, object) in objects.iter().filter(|(name, _)| kinds.contains_key(*name)) {
        let name = object["metadata"]["name"].as_str().unwrap_or("sample");
        admin.put(resource, name, object).await;
    }
    let key = rcgen::KeyPair::generate().unwrap();
    let parameters = rcgen::CertificateParams::default();
    let request = parameters.serialize_request(&key).unwrap().pem().unwrap();
    let request = k8s_openapi::ByteString(request.into_bytes());
    let spec = json!({"request": request, "signerName": "a.io/b", "usages": ["any"]});
    admin
        .put(HARD_TO_MAKE[1], "sample", json!({"spec": spec}))
        .await;

    let proxy = Proxy::start(&plane).await;
    let cluster = proxy.cluster().await;
    for (name, path) in &kinds {
        let resource: ResourceName = name.parse().unwrap();
        let scope = Scope::all().mode(Mode::Full).keep_managed_fields();
        let view = synced(cluster.cache().follow_resource(resource.clone(), scope)).await;
        // The server's own controllers may be writing.
        eventually(name, async || agrees(&client, path, &view).await).await;
        assert_eq!(proxy.replies(&[path, "json"]), 0, "{name}");
        assert!(proxy.replies(&[path, PROTOBUF]) > 0, "{name}");
        assert!(
            !names(&view).is_empty() || HARD_TO_MAKE.contains(&&**name),
            "no {name}"
        );
    }
}

struct Scene {
    admin: Admin,
    proxy: Proxy,
    cluster: Cluster,
}

impl Scene {
    async fn new(namespace: &str) -> Self {
        let proxy = Proxy::shared().await;
        Self {
            admin: Admin::shared(namespace).await,
            cluster: proxy.cluster().await,
            proxy,
        }
    }

    async fn maps(&self) -> View<ConfigMap> {
        synced(self.cluster.cache().follow(self.admin.here())).await
    }

    fn fallbacks(&self) -> u64 {
        self.cluster.cache().stats()[&ResourceName::of::<ConfigMap>()].json_fallbacks
    }
}

fn is_controlled(entry: &Entry<ConfigMap>) -> bool {
    let owners = entry.object().unwrap().metadata.owner_references.clone();
    entry.controller().is_some() && owners.unwrap()[0].controller == Some(true)
}

#[tokio::test]
async fn an_unknown_field_in_a_list_sends_the_resource_back_to_json() {
    for (namespace, policy) in [
        ("pb-streamed", Policy::default().streaming_lists()),
        ("pb-paged", Policy::default().paged_lists()),
    ] {
        let scene = Scene::new(namespace).await;
        scene.cluster.cache().set_policy(policy);
        scene.admin.put("configmaps", "a", "{}").await;
        scene.admin.put("configmaps", "b", OWNED).await;
        scene.proxy.fail("configmaps", FROM_THE_FUTURE, usize::MAX);
        let maps = scene.maps().await;
        assert_eq!(
            names(&maps),
            ["a", "b"].map(|name| format!("{namespace}/{name}"))
        );
        assert!(is_controlled(&maps.entry(namespace, "b").unwrap().unwrap()));
        assert_eq!(scene.fallbacks(), 1);
    }
}

#[tokio::test]
async fn an_unknown_field_in_an_event_comes_again_as_json_with_no_relist() {
    let scene = Scene::new("pb-event").await;
    scene.admin.put("configmaps", "a", "{}").await;
    scene.proxy.fail("configmaps", FROM_THE_FUTURE, usize::MAX);
    let maps = scene.maps().await;
    let mut changes = maps.changes();
    soon(&mut changes).await;
    assert_eq!(scene.fallbacks(), 0);

    scene.admin.put("configmaps", "b", OWNED).await;
    assert!(is_controlled(soon(&mut changes).await.entry()));
    let stats = &scene.cluster.cache().stats()[maps.resource()];
    assert_eq!((stats.json_fallbacks, stats.relists), (1, 0));
}

#[tokio::test]
async fn an_unknown_field_does_not_fail_a_live_read() {
    let scene = Scene::new("pb-live").await;
    scene.admin.put("configmaps", "b", OWNED).await;
    scene.proxy.fail("configmaps", FROM_THE_FUTURE, usize::MAX);
    let scope = scene.admin.here().mode(Mode::None);
    let maps: View<ConfigMap> = scene.cluster.cache().follow(scope);
    assert!(is_controlled(
        &maps.read_one("pb-live", "b").await.unwrap().unwrap()
    ));
    assert_eq!(scene.proxy.replies(&["configmaps/b"]), 2);
}

#[tokio::test]
async fn a_policy_can_force_json() {
    let scene = Scene::new("pb-forced").await;
    scene
        .cluster
        .cache()
        .set_policy(Policy::default().json_only());
    scene.maps().await;
    assert!(scene.proxy.replies(&["configmaps", "json"]) > 0);
    assert_eq!(scene.proxy.replies(&[PROTOBUF]), 0);
}

#[tokio::test]
async fn a_server_that_declines_is_read_as_json() {
    let scene = Scene::new("pb-declined").await;
    scene.admin.put("configmaps", "a", "{}").await;
    scene.proxy.fail("configmaps", Fault::PlainJson, usize::MAX);
    assert_eq!(names(&scene.maps().await), ["pb-declined/a"]);
}

#[tokio::test]
async fn of_a_custom_resource_only_the_metadata_is_protobuf() {
    let scene = Scene::new("pb-custom").await;
    let objects: Value = serde_saphyr::from_str(include_str!("every_kind.yaml")).unwrap();
    let definitions = "customresourcedefinitions.apiextensions.k8s.io";
    let definition = objects[definitions]
        .to_string()
        .replace("example.com", "pb.io");
    scene
        .admin
        .put(definitions, "things.pb.io", definition)
        .await;
    eventually("the kind is served", async || {
        let created = scene.admin.try_put("things.pb.io", "a", OWNED).await;
        created.map(drop).map_err(|error| error.to_string())
    })
    .await;
    let follow = |mode| {
        let scope = scene.admin.here().mode(mode);
        synced(
            scene
                .cluster
                .cache()
                .follow_resource("things.pb.io".parse().unwrap(), scope),
        )
    };

    let metadata = follow(Mode::Metadata).await;
    let entry = metadata.entry("pb-custom", "a").unwrap().unwrap();
    let json: Value = serde_json::from_slice(&entry.metadata_json()).unwrap();
    let mut expected = scene.admin.get("things.pb.io", "a").await["metadata"].take();
    expected.as_object_mut().unwrap().remove("managedFields");
    assert_eq!(
        json,
        json!({"apiVersion": "pb.io/v1", "kind": "Thing", "metadata": expected})
    );
    // A refusal of the streaming list may be JSON either way.
    let watches = |encoding| {
        scene
            .proxy
            .replies(&["/things", "&resourceVersion=", encoding])
    };
    assert!(watches(PROTOBUF) > 0 && watches("json") == 0);

    follow(Mode::Full).await;
    assert!(watches("json") > 0);
}

#[tokio::test]
async fn a_type_that_needs_json_text_is_still_decoded() {
    #[derive(serde::Deserialize)]
    struct Raw {
        data: Box<RawValue>,
    }
    let scene = Scene::new("pb-raw").await;
    scene.admin.put("configmaps", "a", "data: {k: v}").await;
    let entry = scene.maps().await.entry("pb-raw", "a").unwrap().unwrap();
    assert_eq!(entry.decode::<Raw>().unwrap().data.get(), r#"{"k":"v"}"#);
}

#[tokio::test]
async fn a_refusal_keeps_the_servers_words() {
    let scene = Scene::new("pb-refused").await;
    let scope = scene.admin.here().fields("spec.nothing=a".parse().unwrap());
    let pods: View<Pod> = scene.cluster.cache().follow(scope.mode(Mode::None));
    let error = pods.read(&Query::all()).await.unwrap_err();
    assert_contains(error.to_string(), "field label not supported: spec.nothing");
    assert!(scene.proxy.replies(&["pods", PROTOBUF]) > 0);
}

#[tokio::test]
async fn only_a_remote_cluster_is_listed_in_gzip() {
    let scene = Scene::new("pb-remote").await;
    // The server compresses only what is larger than 128 KiB.
    let large = json!({"data": {"k": "x".repeat(900_000)}});
    scene.admin.put("configmaps", "a", &large).await;
    let paged = Policy::default().paged_lists();
    scene.cluster.cache().set_policy(paged.clone());
    scene.maps().await;
    assert_eq!(scene.proxy.replies(&["gzip"]), 0);

    let key = ClusterKey::Named("far".into());
    let factory = Fixed::new("far", scene.proxy.endpoint());
    let clusters = Clusters::builder().factory(factory).build();
    let remote = clusters.get(&key).await.unwrap();
    for policy in [Policy::default().streaming_lists(), paged] {
        remote.cache().set_policy(policy);
        let maps: View<ConfigMap> = synced(remote.cache().follow(scene.admin.here())).await;
        let entry = maps.entry("pb-remote", "a").unwrap().unwrap();
        assert_eq!(entry.decode::<Value>().unwrap()["data"], large["data"]);
    }
    assert!(scene.proxy.replies(&["gzip"]) > 0);
}
