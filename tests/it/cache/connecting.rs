//! The ways to connect a cache, and the ways in which that fails.

use k8s_openapi::api::core::v1::ConfigMap;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use watchkeeper::{
    cache::{Cache, Scope},
    connection::{Connection, Credentials, Endpoint, Health},
};

use crate::support::*;

fn trusting(plane: &ControlPlane) -> Endpoint {
    loopback(plane.port()).certificate_authority(certificate_of(plane))
}

async fn assert_syncs(credentials: impl Into<Credentials>) {
    let cache = Cache::new(Connection::open(credentials.into()).await.unwrap());
    synced(cache.follow::<ConfigMap>(Scope::all())).await;
}

async fn health(endpoint: Endpoint) -> Health {
    let connection = Connection::open(endpoint.into()).await.unwrap();
    connection.check().await
}

#[tokio::test]
async fn a_kubeconfig_connects() {
    let path = shared().await.kubeconfig();
    assert_syncs(Credentials::kubeconfig(Some(&path), Some("default"))).await;
}

#[tokio::test]
async fn a_token_connects() {
    let plane = shared().await;
    assert_syncs(trusting(plane).token(plane.token())).await;
}

#[tokio::test]
async fn a_kube_client_connects() {
    assert_syncs(shared().await.cluster().await.unwrap().client()).await;
}

#[tokio::test]
async fn a_client_certificate_connects() {
    let authority_key = KeyPair::generate().unwrap();
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, authority.self_signed(&authority_key).unwrap().pem()).unwrap();
    let flag = format!("--client-ca-file={}", file.path().display());
    let plane = ControlPlane::builder()
        .api_server_flag(flag)
        .start()
        .await
        .unwrap();

    let key = KeyPair::generate().unwrap();
    let mut user = CertificateParams::default();
    let name = &mut user.distinguished_name;
    name.push(DnType::CommonName, "someone");
    name.push(DnType::OrganizationName, "system:masters");
    let issuer = Issuer::new(authority, authority_key);
    let certificate = user.signed_by(&key, &issuer).unwrap();
    assert_syncs(trusting(&plane).client_certificate(certificate.pem(), key.serialize_pem())).await;
}

#[tokio::test]
async fn a_wrong_token_is_unauthorized() {
    let health = health(trusting(shared().await).token("wrong")).await;
    assert!(matches!(health, Health::Unauthorized(_)), "{health:?}");
}

#[tokio::test]
async fn a_token_never_turns_verification_off() {
    let plane = shared().await;
    let health = health(loopback(plane.port()).token(plane.token())).await;
    assert_contains(health.problem().unwrap(), "certificate");
}

#[tokio::test]
async fn a_missing_context_is_named() {
    let path = shared().await.kubeconfig();
    let missing = Connection::open(Credentials::kubeconfig(Some(&path), Some("other"))).await;
    assert_contains(
        missing.unwrap_err().to_string(),
        "no context named \"other\"",
    );
}
