//! Connecting, reading and listening.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{CustomResource, core::PartialObjectMeta};
use serde::{Deserialize, Serialize};
use watchkeeper::{
    cache::{Cache, Change, Error, Index, Mode, Policy, Query, Scope, State},
    connection::{Connection, Credentials, Endpoint, Health},
};

use crate::support::*;

#[derive(CustomResource, Debug, Clone, Serialize, Deserialize, schemars::JsonSchema)]
#[kube(group = "shared.test", version = "v1", kind = "Widget", namespaced)]
struct WidgetSpec {
    size: u32,
}

#[tokio::test]
async fn every_way_to_connect_works_and_a_token_never_turns_verification_off() {
    let authority = rcgen::KeyPair::generate().unwrap();
    let mut params = rcgen::CertificateParams::default();
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, params.self_signed(&authority).unwrap().pem()).unwrap();
    let plane = ControlPlane::builder()
        .api_server_flag(format!("--client-ca-file={}", file.path().display()))
        .start()
        .await
        .unwrap();
    let (key, mut user) = (
        rcgen::KeyPair::generate().unwrap(),
        rcgen::CertificateParams::default(),
    );
    user.distinguished_name
        .push(rcgen::DnType::CommonName, "someone");
    user.distinguished_name
        .push(rcgen::DnType::OrganizationName, "system:masters");
    let certificate = user
        .signed_by(&key, &rcgen::Issuer::new(params, authority))
        .unwrap();

    let bare = Endpoint::new(format!("https://127.0.0.1:{}", plane.port()));
    let trusting = bare
        .clone()
        .certificate_authority(std::fs::read(plane.directory().join("tls.crt")).unwrap());
    let client = plane.cluster().await.unwrap().client();
    for credentials in [
        Credentials::kubeconfig(Some(&plane.kubeconfig()), Some("default")),
        trusting.clone().token(plane.token()).into(),
        trusting
            .clone()
            .client_certificate(certificate.pem(), key.serialize_pem())
            .into(),
        client.into(),
    ] {
        let cache = Cache::new(Connection::open(credentials).await.unwrap());
        cache
            .follow::<ConfigMap>(Scope::all())
            .synced(MINUTE)
            .await
            .unwrap();
    }

    let health = async |endpoint: Endpoint| {
        Connection::open(endpoint.into())
            .await
            .unwrap()
            .check()
            .await
    };
    assert!(matches!(
        health(trusting.token("wrong")).await,
        Health::Unauthorized(_)
    ));
    let unverified = health(bare.token(plane.token())).await;
    assert!(
        unverified
            .problem()
            .is_some_and(|cause| cause.contains("certificate")),
        "{unverified:?}"
    );
    let missing = Connection::open(Credentials::kubeconfig(
        Some(&plane.kubeconfig()),
        Some("other"),
    ))
    .await;
    assert!(
        missing
            .unwrap_err()
            .to_string()
            .contains("no context named \"other\"")
    );
}

#[tokio::test]
async fn readers_of_every_sort_share_one_watch_and_a_misfit_spoils_only_itself() {
    let admin = Admin::new(shared().await, "sharing").await;
    admin.crd("widgets.shared.test", "").await;
    for number in 0..100 {
        let size = if number == 7 {
            json!("huge")
        } else {
            json!(number)
        };
        admin
            .put(
                "widgets.shared.test",
                &format!("w{number}"),
                json!({"spec": {"size": size, "unknown": [1]}}),
            )
            .await;
    }
    let cache = admin.cluster.cache();
    let narrow = cache.follow::<PartialObjectMeta<Widget>>(Scope::namespace("sharing"));
    narrow.synced(MINUTE).await.unwrap();
    let (typed, dynamic) = (
        cache.follow::<Widget>(Scope::all()),
        cache.follow_resource("widgets.shared.test".parse().unwrap(), Scope::all()),
    );
    cache.synced(MINUTE).await.unwrap();
    eventually("one watch is open", async || {
        equal(admin.watches("widgets.shared.test").await, 1.0)
    })
    .await;

    let list = typed.list(&Query::all()).await.unwrap();
    assert_eq!((list.len(), list.unreadable().len()), (99, 1));
    assert!(matches!(
        typed.get("sharing", "w7").await,
        Err(Error::Decode { .. })
    ));
    assert_eq!(
        typed.get("sharing", "w8").await.unwrap().unwrap().spec.size,
        8
    );
    assert_eq!(
        dynamic.get("sharing", "w7").await.unwrap().unwrap().data["spec"],
        json!({"size": "huge", "unknown": [1]})
    );
    assert_eq!(narrow.list(&Query::all()).await.unwrap().len(), 100);
    assert!(matches!(
        narrow.cast::<Widget>().get("sharing", "w8").await,
        Err(Error::MetadataOnly { .. })
    ));
    assert!(matches!(
        narrow.get("default", "w8").await,
        Err(Error::NotFollowed { .. })
    ));

    drop((typed, dynamic, narrow));
    eventually("the watch has ended", async || {
        equal(admin.watches("widgets.shared.test").await, 0.0)
    })
    .await;
    assert!(cache.stats().is_empty());
}

#[tokio::test]
async fn queries_select_by_label_index_and_owner_and_follow_changes() {
    let admin = Admin::new(shared().await, "queries").await;
    let owner = admin
        .put(
            "configmaps",
            "a",
            "{metadata: {labels: {app: web, n: '3'}}, data: {colour: red}}",
        )
        .await;
    admin
        .put(
            "configmaps",
            "b",
            under(
                reference(&owner),
                "{metadata: {labels: {app: api}}, data: {colour: red}}",
            ),
        )
        .await;
    let maps = admin
        .cluster
        .cache()
        .follow::<ConfigMap>(Scope::namespace("queries").keep_decoded());
    maps.synced(MINUTE).await.unwrap();
    let found = |query: Query| {
        maps.entries(&query)
            .unwrap()
            .iter()
            .map(|entry| entry.name())
            .collect::<String>()
    };
    let colours = Index::new(|map: ConfigMap| map.data.unwrap_or_default().into_values());
    let owned = || Query::all().owned_by(owner["metadata"]["uid"].as_str().unwrap());

    assert_eq!(
        found(Query::all().labels("app in (web, api), n > 2".parse().unwrap())),
        "a"
    );
    assert_eq!(
        found(Query::namespace("queries").index(&colours, "red")),
        "ab"
    );
    assert_eq!(found(owned().index(&colours, "red")), "b");
    let (first, before) = (
        maps.get("queries", "a").await.unwrap().unwrap(),
        maps.last_change(Some("queries")).unwrap(),
    );
    assert!(
        Arc::ptr_eq(&first, &maps.list(&Query::all()).await.unwrap()[0])
            && first.metadata.managed_fields.is_none()
    );

    admin.put("configmaps", "b", "data: {colour: blue}").await;
    eventually("the index has moved on", async || {
        found(Query::all().index(&colours, "blue")) == "b"
    })
    .await;
    assert_eq!(
        [found(Query::all().index(&colours, "red")), found(owned())],
        ["a", ""]
    );
    assert!(
        maps.last_change(None).unwrap() > before && maps.last_change(Some("default")).is_none()
    );

    let managed = admin
        .cluster
        .cache()
        .follow::<ConfigMap>(Scope::namespace("queries").keep_managed_fields());
    managed.synced(MINUTE).await.unwrap();
    assert!(
        managed
            .get("queries", "a")
            .await
            .unwrap()
            .unwrap()
            .metadata
            .managed_fields
            .is_some()
    );
}

#[tokio::test]
async fn a_listener_gets_the_present_state_and_can_tell_a_delete_from_leaving_the_selector() {
    let admin = Admin::new(shared().await, "listening").await;
    let labelled = |data: &str| json!({"metadata": {"labels": {"on": "yes"}}, "data": {"k": data}});
    admin.put("configmaps", "leaves", labelled("1")).await;
    let maps = admin
        .cluster
        .cache()
        .follow::<ConfigMap>(Scope::namespace("listening").labels("on".parse().unwrap()));
    maps.synced(MINUTE).await.unwrap();
    let (mut changes, mut stalled) = (maps.changes(), maps.changes());
    assert_eq!(next(&mut changes, 1).await, ["Added leaves"]);

    admin.put("configmaps", "leaves", labelled("2")).await;
    let Change::Updated { old, new } = soon(&mut changes).await else {
        panic!("no update")
    };
    assert_eq!(
        [old, new].map(|entry| entry.object().unwrap().data.clone().unwrap()["k"].clone()),
        ["1", "2"]
    );
    admin.put("configmaps", "dies", labelled("1")).await;
    admin.put("configmaps", "leaves", "{}").await;
    admin.delete("configmaps", "dies").await;
    assert_eq!(
        next(&mut changes, 3).await,
        ["Added dies", "Unfollowed leaves", "Deleted dies"]
    );
    assert_eq!(
        next(&mut stalled, 5).await[3..],
        ["Unfollowed leaves", "Deleted dies"]
    );
}

#[tokio::test]
async fn uncached_resources_are_read_live_through_the_same_calls() {
    let (admin, proxy) = (
        Admin::new(shared().await, "live").await,
        Proxy::start(shared().await).await,
    );
    let cluster = proxy.cluster().await;
    cluster.cache().set_policy(
        Policy::default()
            .uncached("secrets".parse().unwrap())
            .confine("secrets".parse().unwrap(), ["live"]),
    );
    let (maps, secrets) = (
        cluster
            .cache()
            .follow::<ConfigMap>(Scope::namespace("live").mode(Mode::None)),
        cluster.cache().follow::<Secret>(Scope::all()),
    );
    assert!(
        maps.get("live", "a").await.unwrap().is_none()
            && maps.get("live", "../secrets").await.unwrap().is_none()
    );
    admin
        .put("configmaps", "a", "metadata: {labels: {app: web}}")
        .await;
    admin.put("secrets", "s", "stringData: {k: v}").await;

    proxy.fail("configmaps", Fault::Status(429), 2);
    assert!(maps.get("live", "a").await.unwrap().is_some());
    assert_eq!(
        maps.list(&Query::all().labels("app=web".parse().unwrap()))
            .await
            .unwrap()
            .len(),
        1
    );
    assert_eq!(
        secrets.list(&Query::all()).await.unwrap()[0]
            .data
            .as_ref()
            .unwrap()["k"]
            .0,
        b"v"
    );
    assert!(matches!(
        secrets.get("default", "s").await,
        Err(Error::NotFollowed { .. })
    ));
    assert!(matches!(
        maps.entry("live", "a"),
        Err(Error::Uncached { .. })
    ));
    assert_eq!(
        (secrets.status().state, proxy.count(&["watch=true"])),
        (State::Uncached, 0)
    );

    let api = cluster
        .cache()
        .api(&"cm".parse().unwrap(), Some("live"))
        .await
        .unwrap();
    let event = api
        .watch(&Default::default(), "0")
        .await
        .unwrap()
        .boxed()
        .try_next()
        .await
        .unwrap();
    assert!(matches!(event, Some(kube::api::WatchEvent::Added(_))));
}

#[tokio::test]
async fn an_object_is_kept_decoded_from_its_second_read() {
    let map: ConfigMap =
        serde_json::from_value(json!({"metadata": {"name": "m", "namespace": "n"}})).unwrap();
    let entry = watchkeeper::testing::Memory::new()
        .view(&[map])
        .entry("n", "m")
        .unwrap()
        .unwrap();
    let [first, second, third] = [(); 3].map(|()| entry.object().unwrap());
    assert!(!Arc::ptr_eq(&first, &second) && Arc::ptr_eq(&second, &third));
}

#[tokio::test]
async fn a_secret_cached_as_metadata_keeps_no_data() {
    let admin = Admin::new(shared().await, "secretive").await;
    let annotations =
        json!({"kubectl.kubernetes.io/last-applied-configuration": "hunter2", "team": "a"});
    admin
        .put(
            "secrets",
            "s",
            json!({"metadata": {"annotations": annotations}, "data": {"k": "aHVudGVyMg=="}}),
        )
        .await;
    let secrets = admin
        .cluster
        .cache()
        .follow_resource("Secret".parse().unwrap(), Scope::namespace("secretive"));
    secrets.synced(MINUTE).await.unwrap();
    let entry = secrets.entry("secretive", "s").unwrap().unwrap();
    let kept = String::from_utf8(entry.metadata_json().into()).unwrap();
    assert!(
        kept.contains("team") && !kept.contains("hunter2") && !kept.contains("aHVudGVyMg"),
        "{kept}"
    );
    assert!(matches!(entry.json(), Err(Error::MetadataOnly { .. })));
}

#[tokio::test]
async fn the_largest_and_the_deepest_objects_are_cached_whole() {
    let admin = Admin::new(shared().await, "extremes").await;
    admin.crd("blobs.extremes.test", "").await;
    let noise: String = std::iter::repeat_with(fastrand::alphanumeric)
        .take(1_500_000)
        .collect();
    admin
        .create("blobs.extremes.test", "large", json!({"spec": noise}))
        .await
        .unwrap();
    let nested = format!("{}1{}", "[".repeat(5000), "]".repeat(5000));
    let deep = format!(
        r#"{{"apiVersion":"extremes.test/v1","kind":"Blob","metadata":{{"name":"deep"}},"spec":{nested}}}"#
    );
    let request = http::Request::post("/apis/extremes.test/v1/namespaces/extremes/blobs")
        .header("content-type", "application/json");
    assert_eq!(
        fetch(&admin.cluster.client(), request, &deep)
            .await
            .unwrap()
            .0,
        201
    );

    let blobs = admin
        .cluster
        .cache()
        .follow_resource("blobs.extremes.test".parse().unwrap(), Scope::all());
    blobs.synced(MINUTE).await.unwrap();
    for view in [blobs.clone(), blobs.live()] {
        let [deep, large] = &view.read(&Query::all()).await.unwrap()[..] else {
            panic!("not two objects")
        };
        assert_eq!(large.object().unwrap().data["spec"], noise);
        assert!(String::from_utf8_lossy(&deep.json().unwrap()).contains(&nested));
        assert!(
            deep.object()
                .unwrap_err()
                .to_string()
                .contains("recursion limit")
        );
    }
}
