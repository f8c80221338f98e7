//! One contender's life: it syncs, follows churn, lists again and is read.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::Value;
use tokio::time::{Instant, sleep};
use watchkeeper_benches::{Key, Read, Request, Resource};

use crate::{
    Stage,
    churn::{self, UPDATES, stamp},
    contender::{Contender, Running},
    data::{BUSY, HITS},
    figures::{Figures, quantile},
};

pub const SYNCED_RSS: &str = "peak RSS to synced, MiB";
pub const PEAK_RSS: &str = "peak RSS through sync, churn and relist, MiB";

const COLD_GETS: usize = 2000;
const REPEATED_GETS: usize = 20;

pub struct Trial<'a> {
    stage: &'a Stage,
    resource: Resource,
    running: Running,
    /// The numbers of the objects, shuffled, so that no step finds what another left warm.
    unused: Vec<usize>,
    figures: Figures,
}

impl<'a> Trial<'a> {
    pub async fn run(
        stage: &'a Stage,
        resource: Resource,
        contender: Contender,
    ) -> Result<Figures> {
        let mut unused: Vec<_> = (0..stage.data.pods).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut unused);
        stage.collect_server_garbage().await?;
        let server_cpu = stage.server_cpu().await?;
        let started = Instant::now();
        let running = contender.start(&stage.plane.kubeconfig(), resource)?;
        let mut trial = Self {
            stage,
            resource,
            running,
            unused,
            figures: Figures::default(),
        };
        trial.sync(started, server_cpu).await?;
        trial.churn().await?;
        trial.relist().await?;
        trial.get().await?;
        if resource != Resource::ConfigMaps {
            trial.list().await?;
        }
        trial.running.stop().await?;
        Ok(trial.figures)
    }

    async fn sync(&mut self, started: Instant, server_cpu: f64) -> Result<()> {
        let usage = self.running.usage;
        let objects = self.stage.data.pods;
        self.running.ask::<()>(&Request::Synced).await?;
        self.figures
            .add("time to synced, s", started.elapsed().as_secs_f64());
        self.figures.add("CPU to sync, s", usage.cpu()?);
        self.figures.add(SYNCED_RSS, usage.peak_rss()?);
        self.running
            .until(&Request::Reconciles, |reconciles: usize| {
                reconciles >= objects
            })
            .await?;
        self.figures
            .add("CPU to sync and reconcile everything once, s", usage.cpu()?);
        let server_cpu = self.stage.server_cpu().await? - server_cpu;
        self.figures
            .add("the API server's CPU to sync, s", server_cpu);
        usage.idle().await
    }

    async fn churn(&mut self) -> Result<()> {
        let objects = self.draw(UPDATES);
        let usage = self.running.usage;
        let updates = objects.len();
        // Objects still carry the times of earlier trials.
        self.running.ask::<Vec<f64>>(&Request::Delays).await?;
        let reconciled: usize = self.running.ask(&Request::Reconciles).await?;

        let server_cpu = self.stage.server_cpu().await?;
        let cpu = usage.cpu()?;
        churn::write_on_schedule(self.stage, objects).await?;
        self.running
            .until(&Request::Reconciles, |now: usize| {
                now >= reconciled + updates
            })
            .await?;
        self.figures.add(
            "CPU an event, µs",
            (usage.cpu()? - cpu) * 1e6 / updates as f64,
        );

        let server_cpu = self.stage.server_cpu().await? - server_cpu;
        self.figures.add(
            "the API server's CPU an event, µs",
            server_cpu * 1e6 / updates as f64,
        );
        self.record_delays(updates).await
    }

    async fn record_delays(&mut self, updates: usize) -> Result<()> {
        let delays: Vec<f64> = self.running.ask(&Request::Delays).await?;
        ensure!(
            delays.len() == updates,
            "{updates} updates led to {} reconciles",
            delays.len()
        );
        self.figures.add(
            "write to reconcile, median, ms",
            quantile(&delays, 0.5) / 1e3,
        );
        self.figures
            .add("write to reconcile, p99, ms", quantile(&delays, 0.99) / 1e3);
        Ok(())
    }

    /// The relist is over when the cache shows a write that was made after its watch had ended.
    async fn relist(&mut self) -> Result<()> {
        let usage = self.running.usage;
        let mut marker = self.draw(1).remove(0);
        let cpu = usage.cpu()?;
        self.running.ask::<()>(&Request::Expire).await?;
        sleep(Duration::from_millis(50)).await;
        let written = stamp(&mut marker);
        self.stage.etcd.put(&marker).await?;
        let request = Request::WrittenAt { key: key(&marker) };
        self.running
            .until(&request, |shown: Option<u64>| shown == Some(written))
            .await?;
        usage.idle().await?;
        self.figures.add("CPU to relist, s", usage.cpu()? - cpu);
        self.figures.add(PEAK_RSS, usage.peak_rss()?);
        Ok(())
    }

    async fn get(&mut self) -> Result<()> {
        let cases = [
            ("typed get, cold, µs", COLD_GETS, 1, false),
            ("typed get, repeated, µs", REPEATED_GETS, 500, false),
            (
                "typed get, cold, Go without its copy, µs",
                COLD_GETS,
                1,
                true,
            ),
            (
                "typed get, repeated, Go without its copy, µs",
                REPEATED_GETS,
                1000,
                true,
            ),
        ];
        for (figure, count, passes, shared) in cases {
            let keys: Vec<_> = self.draw(count).iter().map(key).collect();
            let hits = keys.len();
            let pass = self.time(Read::Keys { keys, shared }, passes, hits).await?;
            self.figures.add(figure, pass / hits as f64);
        }
        Ok(())
    }

    async fn list(&mut self) -> Result<()> {
        let workload = &self.stage.data.workloads[0];
        let all = self.stage.data.busy_pods();
        let by_label = Read::Label {
            namespace: BUSY.into(),
            app: workload.name.clone(),
        };
        let by_owner = Read::Owner {
            namespace: BUSY.into(),
            uid: workload.replica_set_uid.clone(),
        };
        let whole = |shared| Read::Namespace {
            namespace: BUSY.into(),
            shared,
        };

        let micros = self.time(by_label, 100, HITS).await?;
        self.figures
            .add("list by label, 100 hits, as metadata, µs", micros);
        let micros = self.time(by_owner, 1000, HITS).await?;
        self.figures
            .add("list by index, 100 hits, as metadata, µs", micros);
        let micros = self.time(whole(false), 3, all).await?;
        self.figures
            .add("typed list of the busy namespace, ms", micros / 1e3);
        // This pass decodes the objects that the next ones find kept.
        self.time(whole(true), 1, all).await?;
        let micros = self.time(whole(true), 10, all).await?;
        self.figures.add(
            "the same, kept decoded and Go without its copy, ms",
            micros / 1e3,
        );
        Ok(())
    }

    async fn time(&mut self, read: Read, passes: u32, hits: usize) -> Result<f64> {
        self.running
            .ask(&Request::Time { read, passes, hits })
            .await
    }

    /// Objects that no step has touched. A small cluster gives fewer than were asked for.
    fn draw(&mut self, count: usize) -> Vec<Value> {
        let data = &self.stage.data;
        let numbers = self
            .unused
            .split_off(self.unused.len() - count.min(data.pods / 4));
        let object = |number| data.object(self.resource, number);
        numbers.into_iter().map(object).collect()
    }
}

fn key(object: &Value) -> Key {
    let text = |field| {
        object["metadata"][field]
            .as_str()
            .expect("a generated object has a namespace and a name")
            .into()
    };
    Key {
        namespace: text("namespace"),
        name: text("name"),
    }
}
