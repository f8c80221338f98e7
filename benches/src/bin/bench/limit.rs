//! What no client can beat: the bytes of a list or a watch, read and dropped.

use anyhow::{Result, ensure};
use http_body_util::BodyExt;
use tokio::time::Instant;
use watchkeeper_benches::{ACCEPT, Request, Resource};

use crate::{Stage, churn, contender::Running, figures::Figures};

const STREAMING: &str = "watch=true&allowWatchBookmarks=true\
    &sendInitialEvents=true&resourceVersionMatch=NotOlderThan";
const END_OF_LIST: &[u8] = b"k8s.io/initial-events-end";
/// The bookmark that holds it is shorter, and nothing follows while nobody writes.
const TAIL_BYTES: usize = 1024;
/// No generated object is smaller, in any encoding.
const MIN_OBJECT_BYTES: usize = 2000;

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
    figures.add("CPU an event, µs", follow(stage, resource).await? * 1e6);
    Ok(figures)
}

/// Returns the seconds of CPU that an event costs a process which only receives it.
async fn follow(stage: &Stage, resource: Resource) -> Result<f64> {
    let updates = churn::UPDATES.min(stage.data.pods);
    let objects = (0..updates).map(|number| stage.data.object(resource, number));
    let flags = [resource.flag(), "--drop-events"];
    let mut running = Running::start("watchkeeper", &stage.plane.kubeconfig(), &flags)?;
    let before: usize = running.ask(&Request::Synced).await?;
    let cpu = running.usage.cpu()?;

    churn::write_on_schedule(stage, objects.collect()).await?;
    running.usage.idle().await?;
    let cpu = running.usage.cpu()? - cpu;
    let bytes = running.ask::<usize>(&Request::Synced).await? - before;
    ensure!(
        bytes >= updates * MIN_OBJECT_BYTES,
        "{updates} updates came as {bytes} bytes"
    );
    running.stop().await?;
    Ok(cpu / updates as f64)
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
