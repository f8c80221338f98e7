//! What no client can beat: the bytes of a list, read and dropped.

use anyhow::{Result, ensure};
use http_body_util::BodyExt;
use tokio::time::Instant;
use watchkeeper_benches::Resource;

use crate::{Stage, figures::Figures};

const ACCEPT: &str = "application/vnd.kubernetes.protobuf;drop=metadata.managedFields,\
    application/json;drop=metadata.managedFields";
const STREAMING: &str = "watch=true&allowWatchBookmarks=true\
    &sendInitialEvents=true&resourceVersionMatch=NotOlderThan";
const END_OF_LIST: &[u8] = b"k8s.io/initial-events-end";
/// The bookmark that holds it is shorter, and nothing follows while nobody writes.
const TAIL_BYTES: usize = 1024;

pub async fn trial(stage: &Stage, resource: Resource) -> Result<Figures> {
    let mut figures = Figures::default();
    for (query, time, cpu) in [
        (
            STREAMING,
            "a streaming list, s",
            "the API server's CPU for it, s",
        ),
        ("", "one whole list, s", "the API server's CPU for that, s"),
    ] {
        stage.collect_server_garbage().await?;
        let server_cpu = stage.server_cpu().await?;
        figures.add(time, read(stage, resource, query).await?);
        figures.add(cpu, stage.server_cpu().await? - server_cpu);
    }
    Ok(figures)
}

/// Returns the seconds that it took.
async fn read(stage: &Stage, resource: Resource, query: &str) -> Result<f64> {
    let client = stage.client().await?;
    let request = http::Request::get(format!("{}?{query}", resource.path()))
        .header(http::header::ACCEPT, ACCEPT)
        .body(Vec::new().into())?;
    let started = Instant::now();
    let mut reply = client.send(request).await?;
    ensure!(
        reply.status().is_success(),
        "the list got a {}",
        reply.status()
    );
    let mut tail = Vec::new();
    while let Some(frame) = reply.body_mut().frame().await {
        let chunk = frame?.into_data().unwrap_or_default();
        tail.drain(..tail.len().saturating_sub(END_OF_LIST.len()));
        tail.extend_from_slice(&chunk[chunk.len().saturating_sub(TAIL_BYTES)..]);
        if memchr::memmem::find(&tail, END_OF_LIST).is_some() {
            break;
        }
    }
    Ok(started.elapsed().as_secs_f64())
}
