//! Clients of the operator's TLS listeners.

use base64::{Engine, engine::general_purpose::STANDARD};
use watchkeeper::connection::{Connection, Endpoint};

use super::*;

/// One key of the Secret that the operator in `home` keeps its certificates in.
pub async fn secret_part(home: &Admin, key: &str) -> String {
    let secret = home.get("secrets", "watchkeeper-tls").await;
    let bytes = STANDARD
        .decode(secret["data"][key].as_str().unwrap())
        .unwrap();
    String::from_utf8(bytes).unwrap()
}

pub async fn endpoint(home: &Admin, port: u16, token: &str) -> Endpoint {
    let authority = secret_part(home, "ca.crt").await;
    loopback(port).certificate_authority(authority).token(token)
}

pub async fn connect(endpoint: Endpoint) -> kube::Client {
    Connection::open(endpoint.into()).await.unwrap().client()
}

pub async fn client(home: &Admin, port: u16, token: &str) -> kube::Client {
    connect(endpoint(home, port, token).await).await
}

/// Status and JSON body of a GET.
pub async fn get(client: &kube::Client, path: &str) -> (u16, Value) {
    let (code, body) = fetch(client, http::Request::get(path), "").await.unwrap();
    (code, serde_json::from_slice(&body).unwrap())
}
