//! The harness: it loads one cluster, runs cases on it, and prints their figures as Markdown.

mod children;
mod churn;
mod contender;
mod data;
mod etcd;
mod figures;
mod limit;
mod operator;
mod plot;
mod quotas;
mod sets;
mod shards;
mod trial;
mod usage;
mod webhook;

use std::{fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Parser, ValueEnum};
use tokio::time::{Instant, sleep};
use watchkeeper::{kube::Client, testing::ControlPlane};
use watchkeeper_benches::{Machine, Resource};

use self::{
    contender::Contender,
    data::Dataset,
    etcd::Etcd,
    figures::{Figures, print_columns, print_comparison},
    plot::grouped,
    trial::Trial,
    webhook::Limit,
};

/// Measures watchkeeper on a control plane of its own.
#[derive(Parser)]
#[command(name = "benches/run")]
struct Options {
    /// What to measure, in this order.
    #[arg(required = true)]
    cases: Vec<Case>,
    /// The size of the cluster. The cases `configmaps` and `custom` have as many objects.
    #[arg(long, default_value_t = 50_000)]
    pods: usize,
    /// The number of FollowSets in the case `sets`.
    #[arg(long, default_value_t = 200)]
    sets: usize,
    /// The number of ResourceQuotas in the case `quotas`.
    #[arg(long, default_value_t = 500)]
    quotas: usize,
    /// The number of owners in the case `children`.
    #[arg(long, default_value_t = 2000)]
    owners: usize,
    /// The number of namespaces in the cases `shared` and `shards`.
    #[arg(long, default_value_t = 1000)]
    namespaces: usize,
    /// How often to measure. Contenders take turns within each round.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// The contenders [default: all].
    #[arg(long, value_delimiter = ',')]
    only: Vec<Contender>,
    /// Where to write the chart of memory in the case `pods`.
    #[arg(long, value_name = "SVG")]
    plot: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
#[value(rename_all = "lower")]
enum Case {
    /// A pod controller, beside its peers.
    Pods,
    /// The same on ConfigMaps of random bytes.
    ConfigMaps,
    /// The same on a custom resource with the fields of a pod.
    Custom,
    /// The operator with owners and quota on.
    Operator,
    /// Creates in one namespace, with and without the admission webhook.
    Webhook,
    /// One FollowSet a team. It has a cluster of its own, and so goes with no other case.
    Sets,
    /// Drifting quotas, some of them over one crowded namespace. It too goes with no other case.
    Quotas,
    /// Owners with three children each, beside controller-runtime. It needs no pods.
    Children,
    /// Creates in many namespaces, with and without one SharedQuota over them. It goes with no other case.
    Shared,
    /// One, two and four replicas of a sharded controller. It goes with no other case.
    Shards,
}

/// A loaded cluster.
struct Stage {
    plane: ControlPlane,
    etcd: Etcd,
    data: Dataset,
}

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    let stage = Stage::load(&options).await?;
    for case in &options.cases {
        match case {
            Case::Pods => {
                let results = options.compare(&stage, Resource::Pods).await?;
                if let Some(path) = &options.plot {
                    fs::write(path, plot::memory(options.pods, &results)?)?;
                }
            }
            Case::ConfigMaps => {
                options.compare(&stage, Resource::ConfigMaps).await?;
            }
            Case::Custom => {
                options.compare(&stage, Resource::Machines).await?;
            }
            Case::Children => {
                let results = children::compare(&stage, options.owners, options.rounds).await?;
                options.print_title("Owners with three children");
                print_columns(&results);
            }
            Case::Shards => {
                let results = shards::compare(&stage, options.rounds).await?;
                options.print_title("Shards");
                print_columns(&results);
            }
            Case::Shared => {
                let trial = async || webhook::trial(&stage, Limit::SharedQuota).await;
                options.repeat("A SharedQuota", trial).await?
            }
            Case::Operator => {
                options
                    .repeat("The operator", async || operator::trial(&stage).await)
                    .await?
            }
            Case::Sets => {
                options
                    .repeat("FollowSets", async || {
                        sets::trial(&stage, options.sets).await
                    })
                    .await?
            }
            Case::Quotas => {
                let trial = async || quotas::trial(&stage, options.quotas).await;
                options.repeat("Quotas", trial).await?
            }
            Case::Webhook => {
                let trial = async || webhook::trial(&stage, Limit::ResourceQuota).await;
                options.repeat("The webhook", trial).await?
            }
        }
    }
    Ok(())
}

impl Options {
    async fn compare(
        &self,
        stage: &Stage,
        resource: Resource,
    ) -> Result<Vec<(Contender, Figures)>> {
        ensure!(self.pods >= 1000, "a comparison needs --pods=1000 or more");
        let contenders = if self.only.is_empty() {
            Contender::value_variants()
        } else {
            &self.only
        };
        let mut results: Vec<_> = contenders
            .iter()
            .map(|contender| (*contender, Figures::default()))
            .collect();
        let mut limits = Figures::default();
        for round in 0..usize::from(self.rounds) {
            limits.append(limit::trial(stage, resource).await?);
            // Each round starts with another contender, so that drift favours none.
            for turn in 0..contenders.len() {
                let (contender, figures) = &mut results[(round + turn) % contenders.len()];
                let trial = Trial::run(stage, resource, *contender).await;
                let trial = trial.with_context(|| contender.name())?;
                eprintln!("round {}, {}{trial}", round + 1, contender.name());
                figures.append(trial);
            }
        }
        let title = match resource {
            Resource::Pods => "A pod controller",
            Resource::ConfigMaps => "A ConfigMap controller",
            Resource::Machines => "A controller of a custom resource",
        };
        self.print_title(title);
        print_comparison(&results);
        self.print_title("The same bytes, read and dropped");
        limits.print();
        Ok(results)
    }

    async fn repeat(&self, title: &str, trial: impl AsyncFn() -> Result<Figures>) -> Result<()> {
        let mut figures = Figures::default();
        for round in 1..=self.rounds {
            let trial = trial().await?;
            eprintln!("round {round}{trial}");
            figures.append(trial);
        }
        self.print_title(title);
        figures.print();
        Ok(())
    }

    fn print_title(&self, case: &str) {
        let size = if self.cases == [Case::Sets] {
            format!("--sets={}", self.sets)
        } else if self.cases == [Case::Children] {
            format!("--owners={}", self.owners)
        } else if self.cases == [Case::Quotas] {
            format!("--quotas={}", self.quotas)
        } else if self.has_thin_namespaces() {
            format!("--namespaces={}", self.namespaces)
        } else {
            format!("--pods={}", self.pods)
        };
        println!("\n## {case}: {size} --rounds={}\n", self.rounds);
    }

    fn has_thin_namespaces(&self) -> bool {
        self.cases.contains(&Case::Shared) || self.cases.contains(&Case::Shards)
    }

    fn dataset(&self) -> Result<Dataset> {
        if self.has_thin_namespaces() {
            ensure!(
                self.cases.len() == 1,
                "the cases `shared` and `shards` go with no other"
            );
            return Ok(Dataset::thinly_spread(self.namespaces));
        }
        if self.cases.contains(&Case::Quotas) {
            ensure!(
                self.cases.len() == 1,
                "the case `quotas` goes with no other"
            );
            return quotas::dataset(self.quotas);
        }
        if !self.cases.contains(&Case::Sets) {
            return Ok(Dataset::new(self.pods));
        }
        ensure!(self.cases.len() == 1, "the case `sets` goes with no other");
        let teams = self.sets + sets::LATECOMERS;
        Ok(Dataset::thinly_spread(teams * sets::NAMESPACES_A_SET))
    }
}

impl Stage {
    async fn load(options: &Options) -> Result<Self> {
        let started = Instant::now();
        let data = options.dataset()?;
        let plane = ControlPlane::builder()
            // Streaming lists need it.
            .etcd("etcd-3.5")
            // The check decodes all of etcd every five minutes, in the middle of someone's trial.
            .api_server_flag("--feature-gates=DetectCacheInconsistency=false");
        let plane = plane.start().await.map_err(|error| anyhow!(error))?;
        let etcd = Etcd::connect(plane.etcd_url())?;
        let has_machines = options.cases.contains(&Case::Custom);
        if has_machines {
            let applied = plane.apply(Machine::DEFINITION).await;
            applied.map_err(|error| anyhow!(error))?;
        }
        plane.stop_api_server();
        if has_machines {
            etcd.load((0..data.pods).map(|number| data.machine(number)))
                .await?;
        }
        if options.cases.contains(&Case::ConfigMaps) {
            etcd.load((0..data.pods).map(|number| data.config_map(number)))
                .await?;
        }
        let has_no_pods = |case| {
            matches!(
                case,
                &Case::ConfigMaps | &Case::Custom | &Case::Children | &Case::Shards
            )
        };
        if !options.cases.iter().all(has_no_pods) {
            let needs_owners = options.cases != [Case::Pods];
            let objects = data
                .objects()
                .filter(|object| needs_owners || object["apiVersion"] == "v1");
            etcd.load(objects).await?;
            eprintln!("{}", describe(&data));
        }
        let stage = Self { plane, etcd, data };
        stage.restart_api_server().await?;
        if has_machines {
            stage.until_cached(Resource::Machines.path()).await?;
        }
        eprintln!(
            "loaded in {:.0?}; kubeconfig: {}",
            started.elapsed(),
            stage.plane.kubeconfig().display()
        );
        Ok(stage)
    }

    async fn client(&self) -> Result<Client> {
        Ok(self
            .plane
            .cluster()
            .await
            .map_err(|error| anyhow!(error))?
            .client())
    }

    /// The seconds of CPU that the API server has used.
    async fn server_cpu(&self) -> Result<f64> {
        let metrics = self
            .client()
            .await?
            .request_text(http::Request::get("/metrics").body(Vec::new())?)
            .await?;
        let seconds = metrics
            .lines()
            .find_map(|line| line.strip_prefix("process_cpu_seconds_total "));
        Ok(seconds
            .context("the API server does not tell its CPU time")?
            .parse()?)
    }

    /// One collection takes the server about as long as a whole list. Without this, it would fall
    /// into one trial or another by chance.
    async fn collect_server_garbage(&self) -> Result<()> {
        let request = http::Request::get("/debug/pprof/heap?gc=1&debug=1").body(Vec::new())?;
        self.client().await?.request_text(request).await?;
        Ok(())
    }

    async fn apply(&self, manifests: &str) -> Result<()> {
        self.plane
            .apply(manifests)
            .await
            .map_err(|error| anyhow!(error))
    }

    /// Returns once the server has filled its watch caches, which it does after it is ready.
    async fn restart_api_server(&self) -> Result<()> {
        self.plane
            .start_api_server()
            .await
            .map_err(|error| anyhow!(error))?;
        self.until_cached(Resource::Pods.path()).await?;
        self.until_cached(Resource::ConfigMaps.path()).await?;
        self.until_cached("/apis/apps/v1/replicasets").await
    }

    /// A list with a selector is refused until the watch cache is full.
    async fn until_cached(&self, collection: &str) -> Result<()> {
        let client = self.client().await?;
        let deadline = Instant::now() + Duration::from_secs(600);
        let path = format!("{collection}?resourceVersion=0&labelSelector=absent");
        while client
            .request_text(http::Request::get(&path).body(Vec::new())?)
            .await
            .is_err()
        {
            ensure!(
                Instant::now() < deadline,
                "the API server does not serve {collection}"
            );
            sleep(Duration::from_secs(1)).await;
        }
        Ok(())
    }
}

fn describe(data: &Dataset) -> String {
    let mut sampled = 0;
    let mut whole = 0;
    let mut managed = 0;
    for pod in (0..data.pods).step_by(50).map(|number| data.pod(number)) {
        sampled += 1;
        whole += pod.to_string().len();
        managed += pod["metadata"]["managedFields"].to_string().len();
    }
    let pods = grouped(data.pods);
    let whole = grouped(whole / sampled.max(1));
    let managed = grouped(managed / sampled.max(1));
    let workloads = grouped(data.workloads.len());
    let namespaces = grouped(data.namespaces.len());
    format!(
        "{pods} pods of {whole} bytes ({managed} in managedFields), \
         {workloads} workloads, {namespaces} namespaces"
    )
}

/// A program that was built into the same directory as this one.
fn beside_us(program: &str) -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name(program))
}
