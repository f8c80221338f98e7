//! Validators and mutators, as the API server calls them.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{CustomResource, ResourceExt};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use watchkeeper::{
    BoxError,
    controller::{Election, Runtime},
    webhook::{Operation, Request, Verdict, Webhook},
};

use super::scene::*;
use crate::support::*;

const MAPS: &str = "configmaps";

fn value_of<'a>(map: &'a ConfigMap, key: &str) -> Option<&'a str> {
    map.data.as_ref()?.get(key).map(String::as_str)
}

/// It denies a map with the key `bad`.
pub fn against_bad_maps() -> Webhook {
    Webhook::validating(|_, new: &ConfigMap, _: &Request| {
        let mut verdict = Verdict::allow();
        if value_of(new, "bad").is_some() {
            verdict.deny("this map is bad");
        }
        verdict
    })
}

pub async fn comes_to_deny_bad_maps(admin: &Admin) {
    eventually("a bad map is denied", async || {
        let outcome = admin.dry_create(MAPS, "m", "data: {bad: x}").await;
        containing(format!("{outcome:?}"), "this map is bad")
    })
    .await;
}

#[tokio::test]
async fn a_validator_compares_the_old_object_with_the_new_and_names_each_field() {
    let scene = Scene::new("hook-fields").await;
    let frozen = |old: Option<&ConfigMap>, new: &ConfigMap, _: &Request| {
        let mut verdict = Verdict::allow();
        for key in ["a", "b", "c"] {
            if old.is_some_and(|old| value_of(old, key) != value_of(new, key)) {
                verdict.deny_field(format!("data.{key}"), "must not change");
            }
        }
        verdict
    };
    let _runtime = scene.serve([Webhook::validating(frozen)], MAPS, "{}").await;
    let admin = &scene.admin;
    admin.put(MAPS, "m", "data: {a: x, b: x, c: x}").await;

    let refusal = admin.patch(MAPS, "m", "data: {a: z, c: z}").await;
    let refusal = refusal.unwrap_err();
    assert!(refusal.starts_with("422 "), "{refusal}");
    assert_contains(refusal, "data.a: must not change; data.c: must not change");
    admin.merge(MAPS, "m", "data: {d: z}").await;
}

#[tokio::test]
async fn kubectl_prints_a_warning_and_a_denial() {
    let scene = Scene::new("hook-warning").await;
    let warn = Webhook::validating(|_, _: &ConfigMap, _: &Request| {
        let mut verdict = Verdict::allow();
        verdict.warn("maps are\nold-fashioned");
        verdict
    });
    let _runtime = scene.serve([warn, against_bad_maps()], MAPS, "{}").await;
    let kubeconfig = shared().await.kubeconfig();
    let create = async |rest: &str| {
        let line = format!("-n hook-warning create configmap {rest}");
        run("kubectl", &kubeconfig, &words(&line)).await
    };

    let warned = create("good").await;
    assert_eq!(warned.code, 0);
    assert_eq!(warned.err, "Warning: maps are old-fashioned\n");
    let denied = create("bad --from-literal=bad=x").await;
    assert_ne!(denied.code, 0);
    assert_contains(denied.err, "denied the request: this map is bad");
}

#[tokio::test]
async fn a_validator_is_told_the_operation_the_user_and_a_dry_run() {
    let scene = Scene::new("hook-request").await;
    let seen = Arc::new(Mutex::new(Vec::new()));
    let notes = seen.clone();
    let note = move |old: Option<&ConfigMap>, _: &ConfigMap, request: &Request| {
        if request.name == "m" {
            assert_eq!(request.namespace, "hook-request");
            assert_eq!(request.user.username.as_deref(), Some("admin"));
            let call = (request.operation.clone(), old.is_some(), request.is_dry_run);
            notes.lock().push(call);
        }
        Verdict::allow()
    };
    let webhook = Webhook::validating(note)
        .operations([Operation::Create, Operation::Delete])
        .with_side_effects();
    let _runtime = scene.serve([webhook], MAPS, "{}").await;

    let admin = &scene.admin;
    admin.dry_create(MAPS, "m", "{}").await.unwrap();
    admin.create(MAPS, "m", "{}").await.unwrap();
    admin.merge(MAPS, "m", "data: {a: x}").await;
    admin.delete(MAPS, "m").await;
    let expected = [
        (Operation::Create, false, true),
        (Operation::Create, false, false),
        (Operation::Delete, true, false),
    ];
    assert_eq!(*seen.lock(), expected);
}

/// The CRD in the cluster has no schema, so it stores much that this does not know.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize)]
#[kube(group = "hooks.example.com", version = "v1", kind = "Gadget")]
#[kube(namespaced, schema = "disabled")]
struct GadgetSpec {
    ports: Vec<Port>,
    #[serde(default)]
    speed: u32,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
struct Port {
    name: String,
    number: u16,
}

#[tokio::test]
async fn a_mutator_keeps_what_its_type_does_not_know() {
    const GADGETS: &str = "gadgets.hooks.example.com";
    let scene = Scene::new("hook-unknown").await;
    scene.admin.crd(GADGETS, "").await;
    let mutate = |gadget: &mut Gadget, _: &Request| {
        gadget.labels_mut().insert("a/b-c".into(), "x".into());
        let ports = &mut gadget.spec.ports;
        ports.retain(|port| port.name != "telnet");
        for port in ports.iter_mut() {
            port.number += 8000;
        }
        let name = "health".into();
        ports.insert(0, Port { name, number: 1 });
    };
    let webhooks = [Webhook::mutating(mutate)];
    let _runtime = scene.serve(webhooks, GADGETS, "spec: {ports: []}").await;

    let sent = "
        newer: 1
        spec:
          newer: 2
          ports:
          - {name: telnet, number: 23, newer: 3}
          - {name: web, number: 80, newer: 4}";
    let stored = scene.admin.create(GADGETS, "g", sent).await.unwrap();
    let spec =
        "{newer: 2, ports: [{name: health, number: 1}, {name: web, number: 8080, newer: 4}]}";
    assert_eq!(stored["spec"], yaml(spec));
    assert_eq!(stored["newer"], 1);
    assert_eq!(stored["metadata"]["labels"], json!({"a/b-c": "x"}));

    let misshapen = scene.admin.create(GADGETS, "h", "spec: {ports: 7}").await;
    assert_contains(misshapen.unwrap_err(), "does not have its kind's shape");
}

#[tokio::test]
async fn a_stored_object_that_does_not_decode_can_lose_its_finalizer_and_nothing_else() {
    const GIZMOS: &str = "gizmos.hooks.example.com";
    #[derive(CustomResource, Clone, Debug, Deserialize, Serialize)]
    #[kube(group = "hooks.example.com", version = "v1", kind = "Gizmo")]
    #[kube(namespaced, schema = "disabled")]
    struct GizmoSpec {
        size: u8,
    }
    let scene = Scene::new("hook-undecodable").await;
    let admin = &scene.admin;
    admin.crd(GIZMOS, "").await;
    let stored = "{metadata: {finalizers: [example.com/a]}, spec: {size: large}}";
    admin.put(GIZMOS, "g", stored).await;
    let webhooks = [
        Webhook::mutating(|_: &mut Gizmo, _: &Request| {}),
        Webhook::validating(|_, _: &Gizmo, _: &Request| Verdict::allow()),
    ];
    let _runtime = scene.serve(webhooks, GIZMOS, "spec: {size: 1}").await;

    let labelled = admin.patch(GIZMOS, "g", "metadata: {labels: {a: b}}").await;
    assert_contains(labelled.unwrap_err(), "does not have its kind's shape");
    admin.delete(GIZMOS, "g").await;
    admin
        .merge(GIZMOS, "g", "metadata: {finalizers: null}")
        .await;
    assert!(admin.get(GIZMOS, "g").await.is_null());
}

#[tokio::test]
async fn mutators_run_in_their_order_and_may_read_the_cluster() {
    let scene = Scene::new("hook-order").await;
    scene.admin.put("secrets", "first", "{}").await;
    let secrets = kube::Api::<k8s_openapi::api::core::v1::Secret>::default_namespaced;
    let secrets = secrets(scene.cluster.client());
    let first = Webhook::mutating_async(move |mut map: ConfigMap, _| {
        let secrets = secrets.clone();
        async move {
            let name = secrets.get("first").await?.name_any();
            map.annotations_mut().insert("trail".into(), name);
            Ok::<_, kube::Error>(map)
        }
    });
    let second = Webhook::mutating(|map: &mut ConfigMap, _: &Request| {
        *map.annotations_mut().entry("trail".into()).or_default() += " second";
    });
    let _runtime = scene.serve([first, second], MAPS, "{}").await;
    let stored = scene.admin.create(MAPS, "m", "{}").await.unwrap();
    assert_eq!(stored["metadata"]["annotations"]["trail"], "first second");
}

/// It goes wrong in the way that the map's name says.
fn unreliable() -> Webhook {
    let validate = async |_, new: ConfigMap, _| match new.name_any().as_str() {
        "panics" => std::panic::resume_unwind(Box::new("on purpose")),
        "hangs" => std::future::pending().await,
        "fails" => Err(BoxError::from("the database is down")),
        _ => Ok(Verdict::allow()),
    };
    Webhook::validating_async(validate).timeout(seconds(3))
}

#[tokio::test]
async fn a_panic_a_timeout_and_an_error_each_refuse_the_write_and_say_why() {
    let scene = Scene::new("hook-failing").await;
    let runtime = scene.serve([unreliable()], MAPS, "{}").await;
    for (name, cause) in [
        ("panics", "the webhook panicked"),
        ("fails", "the webhook failed: the database is down"),
    ] {
        let refusal = scene.admin.create(MAPS, name, "{}").await.unwrap_err();
        assert!(refusal.starts_with("500 "), "{refusal}");
        assert_contains(refusal, cause);
    }
    // On a busy machine the API server may give up just before the answer comes.
    eventually("a timeout is answered", async || {
        let refusal = scene.admin.create(MAPS, "hangs", "{}").await.unwrap_err();
        containing(refusal, "the webhook took more than 2.7s")
    })
    .await;
    scene.admin.create(MAPS, "fine", "{}").await.unwrap();

    assert_eq!(metric(&runtime, "panics_total", &[]).await, [1.0]);
    let path = ["webhook='/validate.configmaps.core'"];
    assert_eq!(metric(&runtime, "requests_in_flight", &path).await, [0.0]);
    assert!(metric(&runtime, "latency_seconds_sum", &path).await[0] >= 2.7);
}

#[tokio::test]
async fn a_failure_that_is_to_be_ignored_lets_the_write_pass() {
    let scene = Scene::new("hook-ignored").await;
    let webhooks = [unreliable().ignore_failures()];
    let runtime = scene.serve(webhooks, MAPS, "{}").await;
    for name in ["panics", "fails"] {
        scene.admin.create(MAPS, name, "{}").await.unwrap();
    }
    let failed = metric(&runtime, "requests_total", &["code='500'"]).await;
    assert_eq!(failed, [2.0]);
}

#[tokio::test]
async fn a_shutdown_answers_the_call_that_is_under_way() {
    let scene = Scene::new("hook-shutdown").await;
    let has_begun = Arc::new(Notify::new());
    let may_end = Arc::new(Notify::new());
    let signals = (has_begun.clone(), may_end.clone());
    let slow = Webhook::validating_async(move |_, new: ConfigMap, _| {
        let (has_begun, may_end) = signals.clone();
        async move {
            if new.name_any() == "slow" {
                has_begun.notify_one();
                may_end.notified().await;
            }
            Ok::<_, BoxError>(Verdict::allow())
        }
    });
    let runtime = scene.serve([slow.timeout(seconds(30))], MAPS, "{}").await;
    let address = runtime.webhook_address().unwrap();

    let shut_down = async {
        has_begun.notified().await;
        runtime.shutdown().await;
    };
    let release = async {
        eventually("no connection is taken", async || {
            tokio::net::TcpStream::connect(address).await.is_err()
        })
        .await;
        may_end.notify_one();
    };
    let create = scene.admin.create(MAPS, "slow", "{}");
    let (created, (), ()) = tokio::join!(create, shut_down, release);
    created.unwrap();
}

#[tokio::test]
async fn a_standby_answers_with_the_certificate_that_the_leader_has_registered() {
    let scene = Scene::new("hook-standby").await;
    let replica = async |identity: &str, address: String| -> Runtime {
        let webhooks = scene.admitting([against_bad_maps()]).listen(address);
        let election = Election::new("hooks").identity(identity);
        let builder = scene.builder(webhooks).election(election);
        builder.start().await.unwrap()
    };
    let leader = replica("one", "127.0.0.1:0".into()).await;
    eventually("the first leads", async || leader.leadership().is_leader()).await;
    let standby = replica("two", format!("127.0.0.1:{}", scene.port)).await;
    comes_to_deny_bad_maps(&scene.admin).await;
    assert!(!standby.leadership().is_leader());
}

#[tokio::test]
async fn a_configuration_that_is_edited_or_deleted_is_mended() {
    let scene = Scene::new("hook-mended").await;
    let _runtime = scene.serve([against_bad_maps()], MAPS, "{}").await;
    let admin = &scene.admin;
    let name = scene.configuration();
    let right = admin.get(VALIDATING, &name).await["webhooks"].take();

    let mut edited = right.clone();
    edited[0]["clientConfig"]["caBundle"] = "AAAA".into();
    edited[0]["failurePolicy"] = "Ignore".into();
    let patch = json!({"webhooks": edited});
    admin.merge(VALIDATING, &name, patch).await;
    admin
        .comes_to_have(VALIDATING, &name, "/webhooks", right.clone())
        .await;

    admin.delete(VALIDATING, &name).await;
    admin
        .comes_to_have(VALIDATING, &name, "/webhooks", right)
        .await;
    assert!(admin.get(MUTATING, &name).await.is_null());
}
