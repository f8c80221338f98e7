//! No cache and no controller: a watch on the same client, whose bytes are counted and dropped.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use anyhow::{Result, ensure};
use http_body_util::BodyExt;
use watchkeeper::kube::Client;
use watchkeeper_benches::{ACCEPT, Resource};

const FROM_NOW_ON: &str = "watch=true&sendInitialEvents=false&resourceVersionMatch=NotOlderThan";

/// Once the watch is open, it answers any request with how many bytes have come.
pub async fn run(client: Client, resource: Resource) -> Result<()> {
    let request = http::Request::get(format!("{}?{FROM_NOW_ON}", resource.path()))
        .header(http::header::ACCEPT, ACCEPT)
        .body(Vec::new().into())?;
    let mut reply = client.send(request).await?;
    let status = reply.status();
    ensure!(status.is_success(), "the watch got a {status}");

    let bytes = Arc::new(AtomicUsize::new(0));
    let counted = bytes.clone();
    tokio::spawn(async move {
        while let Some(Ok(frame)) = reply.body_mut().frame().await {
            counted.fetch_add(frame.into_data().unwrap_or_default().len(), Relaxed);
        }
    });
    for request in std::io::stdin().lines() {
        request?;
        println!("{}", bytes.load(Relaxed));
    }
    Ok(())
}
