//! The webhooks' certificate: made and renewed here, or mounted from cert-manager's Secret.

use std::path::Path;

use base64::{Engine, engine::general_purpose::STANDARD};
use watchkeeper::{cluster::Cluster, webhook::Certificate};

use super::{
    admission::{against_bad_maps, comes_to_deny_bad_maps},
    scene::*,
};
use crate::support::*;

const SECRET: &str = "hooks-webhook-tls";
const BUNDLE: &str = "/webhooks/0/clientConfig/caBundle";

/// Waits until a new connection to the webhooks can be made by a client that trusts only this.
async fn comes_to_be_trusted_by(scene: &Scene, authority: &[u8]) {
    eventually("a client trusts the certificate", async || {
        let endpoint = loopback(scene.port).certificate_authority(authority);
        let client = Cluster::connect(endpoint).await.unwrap().client();
        fetch(&client, http::Request::get("/"), "").await
    })
    .await;
}

/// Writes a new certificate that is its own authority, and returns it.
fn mount_certificate(directory: &Path) -> String {
    let pair = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let key = pair.signing_key.serialize_pem();
    std::fs::write(directory.join("tls.key"), key).unwrap();
    for name in ["tls.crt", "ca.crt"] {
        std::fs::write(directory.join(name), pair.cert.pem()).unwrap();
    }
    pair.cert.pem()
}

#[tokio::test]
async fn an_authority_that_is_about_to_expire_is_replaced_and_registered() {
    let scene = Scene::new("hook-renewal").await;
    let _runtime = scene.serve([against_bad_maps()], "configmaps", "{}").await;
    let admin = &scene.admin;
    let before = admin.get("secrets", SECRET).await["data"].take();

    let aged = "stringData: {ca-issued: '2001-01-01T00:00:00Z'}";
    admin.merge("secrets", SECRET, aged).await;
    let after = eventually("it is renewed", async || {
        let data = admin.get("secrets", SECRET).await["data"].take();
        (data["tls.crt"] != before["tls.crt"]).then_some(data)
    })
    .await;

    let configuration = scene.configuration();
    admin
        .comes_to_have(VALIDATING, &configuration, BUNDLE, after["ca.crt"].clone())
        .await;
    let bundle = STANDARD.decode(after["ca.crt"].as_str().unwrap()).unwrap();
    let newest = pem::encode(&pem::parse(bundle).unwrap());
    comes_to_be_trusted_by(&scene, newest.as_bytes()).await;
    comes_to_deny_bad_maps(admin).await;
}

#[tokio::test]
async fn a_mounted_certificate_is_registered_and_read_again() {
    let scene = Scene::new("hook-mounted").await;
    let admin = &scene.admin;
    let directory = tempfile::tempdir().unwrap();
    mount_certificate(directory.path());
    let webhooks = scene.admitting([against_bad_maps()]);
    let webhooks = webhooks.certificate(Certificate::in_directory(directory.path()));
    let _runtime = scene.builder(webhooks).start().await.unwrap();
    comes_to_deny_bad_maps(admin).await;

    let renewed = mount_certificate(directory.path());
    comes_to_be_trusted_by(&scene, renewed.as_bytes()).await;
    let configuration = scene.configuration();
    admin
        .comes_to_have(VALIDATING, &configuration, BUNDLE, STANDARD.encode(renewed))
        .await;
    assert!(admin.list("secrets").await.is_empty());
}

#[tokio::test]
async fn a_bundle_that_cert_manager_injects_is_left_alone() {
    let scene = Scene::new("hook-injected").await;
    let _runtime = scene.serve([against_bad_maps()], "configmaps", "{}").await;
    let admin = &scene.admin;
    let name = scene.configuration();
    let injected = STANDARD.encode(certificate_of(shared().await));

    let mut webhooks = admin.get(VALIDATING, &name).await["webhooks"].take();
    webhooks[0]["clientConfig"]["caBundle"] = injected.clone().into();
    webhooks[0]["timeoutSeconds"] = 1.into();
    let annotations = json!({"cert-manager.io/inject-ca-from": "hook-injected/serving"});
    let patch = json!({"metadata": {"annotations": annotations}, "webhooks": webhooks});
    admin.merge(VALIDATING, &name, patch).await;

    admin
        .comes_to_have(VALIDATING, &name, "/webhooks/0/timeoutSeconds", 10)
        .await;
    let stored = admin.get(VALIDATING, &name).await;
    assert_eq!(stored.pointer(BUNDLE).unwrap(), &injected);
}

#[tokio::test]
async fn a_missing_certificate_fails_the_start_and_names_its_file() {
    let scene = Scene::new("hook-unmounted").await;
    let directory = tempfile::tempdir().unwrap();
    let webhooks = scene.admitting([against_bad_maps()]);
    let webhooks = webhooks.certificate(Certificate::in_directory(directory.path()));
    let error = scene.builder(webhooks).start().await.unwrap_err();
    assert_contains(error.to_string(), "tls.crt");
}
