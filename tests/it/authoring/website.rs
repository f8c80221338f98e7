//! The tutorial's operator as a process, with nothing but the role that it has printed.

use base64::{Engine, engine::general_purpose::STANDARD};
use watchkeeper::testing::{Process, free_port};

use super::scene::{MUTATING, VALIDATING};
use crate::support::*;

const WEBSITES: &str = "websites.example.com";

/// Applies the manifests for these flags, and starts the example as their ServiceAccount.
async fn install(plane: &ControlPlane, admin: &Admin, flags: &str) -> Process {
    let namespace = &admin.namespace;
    let program = example("website").display().to_string();
    let manifests = offline(&program, &format!("--manifests {namespace} {flags}")).await;
    plane.apply(&manifests).await.unwrap();
    let account = format!("{namespace}:website");
    let leases = format!("create leases -n {namespace}");
    for action in ["delete deployments", &leases] {
        eventually(action, async || account_may(plane, &account, action).await).await;
    }
    for action in [
        "get secrets",
        "delete websites",
        "create pods",
        "patch crds",
    ] {
        assert!(!account_may(plane, &account, action).await, "{action}");
    }
    let token = plane.token_of(namespace, "website", &[]).await.unwrap();
    let kubeconfig = kubeconfig_in(plane, plane.endpoint().token(&token), namespace);
    let flags = format!("--metrics-addr 127.0.0.1:0 {flags}");
    start_example("website", &kubeconfig, &words(&flags))
}

#[track_caller]
fn assert_has_every_right(process: &Process) {
    let log = process.log().to_lowercase();
    assert_lacks(&log, "lacks the rights");
    assert_lacks(&log, "forbidden");
}

#[tokio::test]
async fn on_a_laptop_it_does_all_of_its_work_under_that_role() {
    let plane = own(None).await;
    let admin = Admin::new(&plane, "sites").await;
    let url = format!("--webhook-url https://127.0.0.1:{}", free_port().unwrap());
    let mut process = install(&plane, &admin, &url).await;

    let negative = "spec: {content: pages, replicas: -1}";
    eventually("negative replicas are denied", async || {
        let outcome = admin.dry_create(WEBSITES, "blog", negative).await;
        containing(
            format!("{outcome:?}"),
            "spec.replicas: must not be negative",
        )
    })
    .await;
    let old = "
        apiVersion: example.com/v1alpha1
        kind: Website
        metadata: {name: blog, namespace: sites}
        spec: {content: pages, size: SIZE}";
    admin.put("configmaps", "pages", "{}").await;
    for (size, has_budget) in [(2, true), (1, false)] {
        let old = old.replace("SIZE", &size.to_string());
        plane.apply(&old).await.unwrap();
        admin
            .comes_to_have("deployments", "blog", "/spec/replicas", size)
            .await;
        eventually("the budget follows", async || {
            admin.get("poddisruptionbudgets", "blog").await.is_object() == has_budget
        })
        .await;
        admin
            .condition(WEBSITES, "blog", "Ready", "ChildNotReady")
            .await;
    }
    let labels = admin.get(WEBSITES, "blog").await["metadata"]["labels"].take();
    assert_eq!(labels, json!({"app.kubernetes.io/managed-by": "website"}));

    admin.delete(WEBSITES, "blog").await;
    eventually("it is gone", async || {
        admin.get(WEBSITES, "blog").await.is_null()
    })
    .await;
    assert_eq!(admin.events("Retired").await, ["The site is offline"]);
    process.signal("TERM").unwrap();
    let code = eventually("it has exited", async || process.exit_code()).await;
    assert_eq!(code, 0);
    assert_has_every_right(&process);
}

#[tokio::test]
async fn with_shards_two_replicas_share_the_work_under_that_role_and_both_answer_webhooks() {
    let plane = own(None).await;
    let admin = Admin::new(&plane, "sites").await;
    let ports = [(); 2].map(|()| free_port().unwrap());
    let mut replicas = Vec::new();
    for port in ports {
        let flags = format!("--shards 8 --webhook-url https://127.0.0.1:{port}");
        replicas.push(install(&plane, &admin, &flags).await);
    }
    eventually("each has four shards", async || {
        let leases = admin.list("leases").await;
        let claims = leases.iter().filter_map(|lease| {
            lease["metadata"]["annotations"]["watchkeeper.dev/shards"].as_str()
        });
        equal(
            Vec::from_iter(claims.map(|claims| claims.split(',').count())),
            [4, 4],
        )
    })
    .await;
    for number in 0..8 {
        let team = admin.within(&format!("team-{number}")).await;
        team.put("configmaps", "pages", "{}").await;
        let site = "spec: {content: pages, replicas: 1}";
        eventually("it is stored", async || {
            team.try_put(WEBSITES, "blog", site).await
        })
        .await;
        team.condition(WEBSITES, "blog", "Ready", "ChildNotReady")
            .await;
    }
    let secret = admin.get("secrets", "website-webhook-tls").await;
    for (port, replica) in ports.into_iter().zip(&replicas) {
        assert_answers(
            port,
            "127.0.0.1",
            secret["data"]["ca.crt"].as_str().unwrap(),
        )
        .await;
        assert_has_every_right(replica);
    }
}

/// No Service leads anywhere here, so this test calls as the API server would.
#[tokio::test]
async fn behind_its_service_it_registers_an_authority_for_that_name() {
    let plane = own(None).await;
    let admin = Admin::new(&plane, "sites").await;
    let port = free_port().unwrap();
    let process = install(&plane, &admin, &format!("--webhook-addr 127.0.0.1:{port}")).await;
    let service = admin.get("services", "website-webhook").await;
    assert_eq!(service["spec"]["ports"][0]["targetPort"], port);

    let bundle = eventually("there is an authority", async || {
        let secret = admin.get("secrets", "website-webhook-tls").await;
        secret["data"]["ca.crt"].as_str().map(String::from)
    })
    .await;
    for (resource, name, client) in [
        (VALIDATING, "website.sites", "/webhooks/0"),
        (MUTATING, "website.sites", "/webhooks/0"),
        ("crds", WEBSITES, "/spec/conversion/webhook"),
    ] {
        let pointer = format!("{client}/clientConfig/caBundle");
        admin
            .comes_to_have(resource, name, &pointer, &*bundle)
            .await;
    }

    assert_answers(port, "website-webhook.sites.svc", &bundle).await;
    assert_has_every_right(&process);
}

async fn assert_answers(port: u16, name: &str, bundle: &str) {
    let mut config = kube::Config::new(format!("https://127.0.0.1:{port}").parse().unwrap());
    config.tls_server_name = Some(name.into());
    let authority = pem::parse(STANDARD.decode(bundle).unwrap()).unwrap();
    config.root_cert = Some(vec![authority.into_contents()]);
    let client = kube::Client::try_from(config).unwrap();
    let call = || http::Request::post("/validate.websites.example.com");
    let reply = fetch(&client, call(), "{}").await.unwrap();
    assert_eq!(reply, (400, b"not an AdmissionReview".to_vec()));
}
