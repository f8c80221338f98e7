//! HTTP requests, and the metrics that they return.

use http::StatusCode;
use watchkeeper::{BoxError, connection::Endpoint};

/// Status and body of a request.
pub async fn fetch(
    client: &kube::Client,
    request: http::request::Builder,
    body: &str,
) -> Result<(u16, Vec<u8>), kube::Error> {
    let request = request.body(body.as_bytes().to_vec().into()).unwrap();
    let (head, body) = client.send(request).await?.into_parts();
    Ok((head.status.as_u16(), body.collect_bytes().await?.to_vec()))
}

/// A client for a plain HTTP server on loopback.
pub fn plain(port: u16) -> kube::Client {
    let mut config = kube::Config::new(format!("http://127.0.0.1:{port}").parse().unwrap());
    config.default_retry = false;
    // Loading the system's roots, which plain HTTP never uses, would take longer than the request.
    config.root_cert = Some(Vec::new());
    config.try_into().unwrap()
}

/// A TLS server on loopback, with no credentials and no authority.
pub fn loopback(port: u16) -> Endpoint {
    Endpoint::new(format!("https://127.0.0.1:{port}"))
}

/// The body of a 200, from a server that may not be up yet.
pub async fn try_text(client: &kube::Client, path: &str) -> Result<String, BoxError> {
    let (code, body) = fetch(client, http::Request::get(path), "").await?;
    let body = String::from_utf8(body)?;
    if code != StatusCode::OK {
        return Err(format!("{code} {body}").into());
    }
    Ok(body)
}

/// The body of a 200. Anything else fails the test.
pub async fn text(client: &kube::Client, path: &str) -> String {
    match try_text(client, path).await {
        Ok(body) => body,
        Err(error) => panic!("GET {path}: {error}"),
    }
}

/// The values of the series of a family whose line has each of `parts`, in which ' stands for ".
///
/// A misspelt family or label has no series either. A test that expects none has to find some
/// with the same words at another time, as [`Operator::loses`](super::Operator::loses) does.
pub fn series(metrics: &str, family: &str, parts: &[&str]) -> Vec<f64> {
    assert!(metrics.contains("# TYPE "), "not metrics: {metrics:.200}");
    let parts: Vec<String> = parts.iter().map(|part| part.replace('\'', "\"")).collect();
    let mut values = Vec::new();
    for line in metrics.lines() {
        let Some(rest) = line.strip_prefix(family) else {
            continue;
        };
        if rest.starts_with(['{', ' ']) && parts.iter().all(|part| line.contains(part)) {
            let (_, value) = line.rsplit_once(' ').unwrap();
            values.push(value.parse().unwrap());
        }
    }
    values
}
