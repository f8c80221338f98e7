//! The whole operator: it syncs, is scraped, and lives through a restart of the API server.

use std::{convert::Infallible, process::Command, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use watchkeeper::{
    kube::{
        Api, Client, Config,
        api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
    },
    testing::{Process, free_port},
};

use crate::{
    Stage, beside_us,
    figures::{Figures, quantile},
    usage::Usage,
};

const WAIT_LIMIT: Duration = Duration::from_secs(240);
const SCRAPES: u32 = 5;
const PROBES: usize = 10;

pub async fn trial(stage: &Stage) -> Result<Figures> {
    let mut figures = Figures::default();
    let operator = Operator::start(stage, &[]).await?;
    let usage = operator.usage();

    let started = Instant::now();
    operator.follow().await?;
    figures.add("time to Ready, s", started.elapsed().as_secs_f64());
    usage.idle().await?;
    let synced = usage.cpu()?;
    figures.add("CPU until idle, s", synced);
    figures.add("peak RSS until idle, MiB", usage.peak_rss()?);

    measure_scrapes(stage, &operator, synced, &mut figures).await?;
    measure_reconciles(&operator, &mut figures).await?;

    force_relist(stage, &operator).await?;
    usage.idle().await?;
    operator.scrape().await?;
    figures.add("peak RSS with scrapes and a relist, MiB", usage.peak_rss()?);
    figures.add("RSS at the end, MiB", usage.rss()?);
    operator.stop().await?;
    Ok(figures)
}

/// `synced` is the seconds of CPU that the operator has used before the first scrape.
async fn measure_scrapes(
    stage: &Stage,
    operator: &Operator,
    synced: f64,
    figures: &mut Figures,
) -> Result<()> {
    let usage = operator.usage();
    let started = Instant::now();
    let mut metrics = String::new();
    for _ in 0..SCRAPES {
        metrics = operator.scrape().await?;
    }
    let time = started.elapsed() / SCRAPES;
    let cpu = (usage.cpu()? - synced) / f64::from(SCRAPES);
    let resolved = samples(
        &metrics,
        "watchkeeper_pod_owner_info",
        r#"state="resolved""#,
    )
    .count();
    ensure!(
        resolved == stage.data.pods,
        "the scrape names the owners of {resolved} pods"
    );
    figures.add("a scrape, MiB", metrics.len() as f64 / f64::from(1 << 20));
    figures.add("a scrape, ms", time.as_secs_f64() * 1e3);
    figures.add("a scrape, CPU, ms", cpu * 1e3);
    figures.add("a scrape, share of the CPU until idle", cpu / synced);
    Ok(())
}

async fn measure_reconciles(operator: &Operator, figures: &mut Figures) -> Result<()> {
    let undisturbed = operator.slowest_reconcile().await?;
    figures.add("slowest FollowSet reconcile, ms", undisturbed);
    let during_scrapes = tokio::select! {
        slowest = operator.slowest_reconcile() => slowest?,
        Err(error) = operator.keep_scraping() => return Err(error),
    };
    figures.add("the same under constant scrapes, ms", during_scrapes);
    Ok(())
}

/// Restarts the API server, and waits until the operator has listed again.
async fn force_relist(stage: &Stage, operator: &Operator) -> Result<()> {
    // A write that the operator cannot have seen makes each of its resourceVersions too old.
    stage.plane.stop_api_server();
    stage.etcd.put(&stage.data.config_map(0)).await?;
    stage.restart_api_server().await?;
    let has_relisted = async || {
        let metrics = operator.scrape().await?;
        let relists = samples(
            &metrics,
            "watchkeeper_cache_relists_total",
            r#"resource="pods""#,
        )
        .sum::<f64>();
        // A collection that was empty and still is needs no list.
        Ok((relists > 0.0 || stage.data.pods == 0)
            && samples(&metrics, "watchkeeper_cache_synced", "").all(|synced| synced > 0.0))
    };
    operator
        .until("the relist", Duration::from_secs(1), has_relisted)
        .await
}

pub struct Operator {
    process: Process,
    metrics: Client,
    sets: Api<DynamicObject>,
}

impl Operator {
    pub async fn start(stage: &Stage, flags: &[String]) -> Result<Self> {
        let program = beside_us("watchkeeper")?;
        let address = format!("127.0.0.1:{}", free_port()?);
        let crds = Command::new(&program)
            .arg("crds")
            .env_clear()
            .output()
            .context("cannot run watchkeeper")?;
        ensure!(
            crds.status.success(),
            "`watchkeeper crds` failed: {}",
            String::from_utf8_lossy(&crds.stderr)
        );
        stage.apply(str::from_utf8(&crds.stdout)?).await?;

        let arguments = [
            "run".into(),
            "--namespace=default".into(),
            format!("--kubeconfig={}", stage.plane.kubeconfig().display()),
            format!("--metrics-addr={address}"),
        ];
        let log = stage.plane.directory().join("watchkeeper.log");
        let kind =
            ApiResource::from_gvk(&GroupVersionKind::gvk("watchkeeper.dev", "v1", "FollowSet"));
        Ok(Self {
            process: Process::spawn(&program, arguments.iter().chain(flags), &log)?,
            metrics: Client::try_from(Config::new(format!("http://{address}").parse()?))?,
            sets: Api::all_with(stage.client().await?, &kind),
        })
    }

    /// Follows all workloads with owners and quota, and waits until that is Ready.
    pub async fn follow(&self) -> Result<()> {
        let spec = json!({"presets": ["Workloads"], "owners": {}, "quota": {"mode": "Replenish"}});
        self.apply("all", spec).await?;
        let is_done = async || Ok(is_ready(&self.sets.get("all").await?.data));
        self.until("Ready", Duration::from_millis(100), is_done)
            .await
    }

    /// Takes its FollowSets with it, so that the next round finds no status.
    pub async fn stop(self) -> Result<()> {
        drop(self.process);
        self.sets
            .delete_collection(&Default::default(), &Default::default())
            .await?;
        Ok(())
    }

    pub fn usage(&self) -> Usage {
        Usage(self.process.id())
    }

    pub async fn until(
        &self,
        what: &str,
        pause: Duration,
        done: impl AsyncFn() -> Result<bool>,
    ) -> Result<()> {
        let deadline = Instant::now() + WAIT_LIMIT;
        while Instant::now() < deadline {
            if done().await? {
                return Ok(());
            }
            sleep(pause).await;
        }
        bail!(
            "waited in vain for {what}; the operator's log:\n{}",
            self.process.log()
        )
    }

    pub async fn apply(&self, name: &str, spec: Value) -> Result<DynamicObject> {
        let set = json!({
            "apiVersion": "watchkeeper.dev/v1", "kind": "FollowSet", "metadata": {"name": name}, "spec": spec,
        });
        Ok(self
            .sets
            .patch(name, &PatchParams::apply("bench"), &Patch::Apply(set))
            .await?)
    }

    /// How many requests with this method it has sent to the API server, by its own count.
    pub async fn requests(&self, method: &str) -> Result<f64> {
        let metrics = self.scrape().await?;
        let label = format!("method=\"{method}\"");
        Ok(samples(&metrics, "rest_client_requests_total", &label).sum())
    }

    async fn scrape(&self) -> Result<String> {
        Ok(self
            .metrics
            .request_text(http::Request::get("/metrics").body(Vec::new())?)
            .await?)
    }

    async fn keep_scraping(&self) -> Result<Infallible> {
        loop {
            self.scrape().await?;
        }
    }

    /// Milliseconds from a change of a FollowSet that caches nothing to its new status.
    async fn slowest_reconcile(&self) -> Result<f64> {
        let mut times = Vec::new();
        for resource in ["limitranges", "podtemplates"]
            .into_iter()
            .cycle()
            .take(PROBES)
        {
            sleep(Duration::from_millis(200)).await;
            let started = Instant::now();
            let set = self
                .apply(
                    "probe",
                    json!({"resources": [{"resource": resource, "cache": "None"}]}),
                )
                .await?;
            let is_observed = async || {
                let status = &self.sets.get("probe").await?.data["status"];
                Ok(status["observedGeneration"].as_i64() == set.metadata.generation)
            };
            self.until("a status", Duration::from_millis(5), is_observed)
                .await?;
            times.push(started.elapsed().as_secs_f64() * 1e3);
        }
        Ok(quantile(&times, 1.0))
    }
}

/// Whether a FollowSet has the condition Ready.
pub fn is_ready(set: &Value) -> bool {
    let Some(conditions) = set["status"]["conditions"].as_array() else {
        // The operator has yet to write a status.
        return false;
    };
    conditions
        .iter()
        .any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

/// The values of a metric's samples that have this label.
pub fn samples(metrics: &str, name: &str, label: &str) -> impl Iterator<Item = f64> {
    let lines = metrics
        .lines()
        .filter(move |line| line.starts_with(name) && line.contains(label));
    lines.filter_map(|line| line.rsplit(' ').next()?.parse().ok())
}
