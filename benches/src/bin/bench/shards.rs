//! The same jobs for one, two and four replicas of a sharded controller.

use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::{Instant, interval, sleep};
use watchkeeper_benches::{JOB_OF, Replica, Request, SHARDS};

use crate::{Stage, contender::Running, figures::Figures};

const GROUPS: [(&str, usize); 3] = [("1 replica", 1), ("2 replicas", 2), ("4 replicas", 4)];
const MAPS: usize = 20_000;
const JOBS: usize = 2000;
const EVENTS: usize = 10_000;
const EVENTS_A_SECOND: u32 = 1000;
const BATCH: usize = 10;
const WAIT_LIMIT: Duration = Duration::from_secs(300);

pub async fn compare(stage: &Stage, rounds: u8) -> Result<Vec<(&'static str, Figures)>> {
    let maps = (0..MAPS).map(|number| stage.data.config_map(number));
    stage.etcd.load(maps).await?;
    let mut results = Vec::from(GROUPS.map(|(name, _)| (name, Figures::default())));
    for round in 1..=rounds {
        for ((name, size), (_, all)) in GROUPS.into_iter().zip(&mut results) {
            let figures = trial(stage, &format!("group-{round}-{size}"), size).await?;
            eprintln!("round {round}, {name}{figures}");
            all.append(figures);
        }
    }
    Ok(results)
}

async fn trial(stage: &Stage, group: &str, size: usize) -> Result<Figures> {
    let flags = [format!("--shards-of={group}")];
    let start = |_| Running::start("watchkeeper", &stage.plane.kubeconfig(), &flags);
    let mut replicas = (0..size).map(start).collect::<Result<Vec<_>>>()?;
    let due = SHARDS as usize / size;
    until(&mut replicas, |all| all.iter().all(|one| one.shards == due)).await?;
    // The server takes a while to begin a list, in which a replica is idle too.
    sleep(Duration::from_secs(5)).await;
    for replica in &replicas {
        replica.usage.idle().await?;
    }

    let job = |number| {
        let mut map = stage.data.config_map(number);
        map["metadata"]["annotations"][JOB_OF] = group.into();
        map
    };
    let jobs = Vec::from_iter((0..JOBS).map(job));
    let started = Instant::now();
    stage.etcd.load(jobs.into_iter()).await?;
    let done = |all: &[Replica]| all.iter().map(|one| one.jobs_done).sum::<usize>();
    let reports = until(&mut replicas, |all| done(all) >= JOBS).await?;
    let took = started.elapsed().as_secs_f64();
    ensure!(done(&reports) == JOBS, "a job was done twice");

    let caches = || reports.iter().map(|one| one.cache_bytes as f64);
    let largest = caches().fold(0.0, f64::max);
    let mut peak_rss = 0.0;
    for replica in &replicas {
        peak_rss = replica.usage.peak_rss()?.max(peak_rss);
    }
    let mut figures = Figures::default();
    figures.add("reconciles a second", JOBS as f64 / took);
    figures.add(
        "the largest cache, share of the whole",
        largest / caches().sum::<f64>(),
    );
    figures.add("the largest peak RSS, MiB", peak_rss);
    measure_events(stage, &replicas, &mut figures).await?;
    for replica in replicas {
        replica.stop().await?;
    }
    Ok(figures)
}

/// Updates that are no jobs, at one rate for any number of replicas. What the server spends when
/// idle is then the same for all.
async fn measure_events(stage: &Stage, replicas: &[Running], figures: &mut Figures) -> Result<()> {
    stage.collect_server_garbage().await?;
    let server_before = stage.server_cpu().await?;
    let before = cpu_of(replicas)?;
    let mut ticks = interval(Duration::from_secs(1) * BATCH as u32 / EVENTS_A_SECOND);
    for first in (0..EVENTS).step_by(BATCH) {
        ticks.tick().await;
        let maps = (first..first + BATCH).map(|number| stage.data.config_map(number));
        stage.etcd.load(maps).await?;
    }
    for replica in replicas {
        replica.usage.idle().await?;
    }
    let each = |seconds: f64| seconds * 1e6 / EVENTS as f64;
    let cpu = (cpu_of(replicas)? - before) / replicas.len() as f64;
    figures.add("a replica's CPU an event, µs", each(cpu));
    let server_cpu = stage.server_cpu().await? - server_before;
    figures.add("the API server's CPU an event, µs", each(server_cpu));
    Ok(())
}

fn cpu_of(replicas: &[Running]) -> Result<f64> {
    replicas.iter().map(|replica| replica.usage.cpu()).sum()
}

async fn until(
    replicas: &mut [Running],
    is_done: impl Fn(&[Replica]) -> bool,
) -> Result<Vec<Replica>> {
    let deadline = Instant::now() + WAIT_LIMIT;
    loop {
        let mut reports = Vec::new();
        for replica in &mut *replicas {
            reports.push(replica.ask(&Request::Reconciles).await?);
        }
        if is_done(&reports) {
            return Ok(reports);
        }
        ensure!(
            Instant::now() < deadline,
            "the replicas stay at {reports:?}"
        );
        sleep(Duration::from_millis(50)).await;
    }
}
