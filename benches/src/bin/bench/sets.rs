//! One FollowSet a team: what it costs to take them all on, to hold them, and to take one more.

use std::{collections::HashSet, ops::Range, time::Duration};

use anyhow::{Result, anyhow};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};
use watchkeeper::cache::{Changes, Scope};

use crate::{
    Stage,
    figures::Figures,
    operator::{Operator, is_ready},
};

pub const NAMESPACES_A_SET: usize = 5;
/// The teams that come one by one, after all the others.
pub const LATECOMERS: usize = 20;
const CLIENTS: usize = 4;
const READY_LIMIT: Duration = Duration::from_secs(600);
/// The operator looks at a set once more 10 s after its last change.
const AFTERMATH: Duration = Duration::from_secs(12);
const IDLE: Duration = Duration::from_secs(30);

pub async fn trial(stage: &Stage, sets: usize) -> Result<Figures> {
    let mut figures = Figures::default();
    let operator = Operator::start(stage, &[]).await?;
    let usage = operator.usage();
    let cluster = stage
        .plane
        .cluster()
        .await
        .map_err(|error| anyhow!(error))?;
    let view = cluster
        .cache()
        .follow_resource("followsets.watchkeeper.dev".parse()?, Scope::all());
    view.synced(READY_LIMIT).await?;
    let mut changes = view.changes();
    usage.idle().await?;

    let started = Instant::now();
    add(stage, &operator, &mut changes, 0..sets).await?;
    figures.add(
        "time until all are Ready, s",
        started.elapsed().as_secs_f64(),
    );
    figures.add("CPU until then, s", usage.cpu()?);
    sleep(AFTERMATH).await;
    let settled = usage.cpu()?;
    figures.add("CPU until 12 s later, s", settled);

    sleep(IDLE).await;
    let idle = (usage.cpu()? - settled) / IDLE.as_secs_f64();
    figures.add("idle CPU, % of a core", idle * 100.0);
    figures.add("peak RSS, MiB", usage.peak_rss()?);
    figures.add("requests that read", operator.requests("GET").await?);
    figures.add("writes of a status", operator.requests("PATCH").await?);

    usage.idle().await?;
    let before = usage.cpu()?;
    let started = Instant::now();
    for team in sets..sets + LATECOMERS {
        add(stage, &operator, &mut changes, team..team + 1).await?;
    }
    let time = started.elapsed().as_secs_f64();
    usage.idle().await?;
    let cpu = usage.cpu()? - before;
    figures.add(
        "one more set, until Ready, ms",
        time * 1e3 / LATECOMERS as f64,
    );
    figures.add("one more set, CPU, ms", cpu * 1e3 / LATECOMERS as f64);
    operator.stop().await?;
    Ok(figures)
}

/// Creates the sets of these teams, and waits until all of them are Ready at once.
async fn add(
    stage: &Stage,
    operator: &Operator,
    changes: &mut Changes,
    teams: Range<usize>,
) -> Result<()> {
    let create =
        stream::iter(teams.clone())
            .map(Ok)
            .try_for_each_concurrent(CLIENTS, async |team| {
                operator.apply(&name(team), spec(stage, team)).await?;
                Ok(())
            });
    let wanted: HashSet<String> = teams.map(name).collect();
    let mut ready = HashSet::new();
    let all_ready = async {
        while ready.len() < wanted.len()
            && let Some(change) = changes.next().await
        {
            let set = change.entry();
            if wanted.contains(set.name()) && is_ready(&set.decode()?) {
                ready.insert(set.name().to_owned());
            } else {
                ready.remove(set.name());
            }
        }
        anyhow::Ok(())
    };
    let both = timeout(READY_LIMIT, async { tokio::try_join!(create, all_ready) }).await;
    both.map_err(|_| anyhow!("only {} sets became Ready", ready.len()))??;
    Ok(())
}

fn name(team: usize) -> String {
    format!("team-{team}")
}

fn spec(stage: &Stage, team: usize) -> Value {
    let namespaces = &stage.data.namespaces[team * NAMESPACES_A_SET..][..NAMESPACES_A_SET];
    json!({
        "namespaces": {"include": namespaces},
        "presets": ["Workloads"], "owners": {}, "quota": {"mode": "Replenish"},
    })
}
