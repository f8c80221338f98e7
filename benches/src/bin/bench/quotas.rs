//! Many quotas under Replenish, some of them over one crowded namespace: what their drifts cost, and
//! how long they keep a quota of another namespace waiting.
//!
//! No controller manager runs, so every pod that ends leaves a drift for the operator to correct.

use std::{ops::Range, time::Duration};

use anyhow::{Result, ensure};
use serde_json::Value;
use tokio::time::{Instant, interval, sleep};
use watchkeeper::{
    k8s_openapi::api::core::v1::ResourceQuota,
    kube::{Api, Client},
    quota::Limits,
};

use crate::{
    Stage,
    data::{self, Dataset, Workload},
    figures::Figures,
    operator::{Operator, samples},
};

const CROWDED: &str = "crowded";
/// The smallest size that has enough pods to end.
const FEWEST_QUOTAS: usize = 250;
const PODS_A_WORKLOAD: usize = 100;
/// The operator lowers nothing in its first 40 s.
const WARM_UP: Duration = Duration::from_secs(40);
/// In each step of the churn, one pod ends in the crowded namespace and one in another.
const CHURN_STEPS: usize = 200;
const CHURN_STEP: Duration = Duration::from_millis(100);
const POLL: Duration = Duration::from_millis(50);

/// One quota in 25 is in the crowded namespace, which has two pods for each quota of the cluster.
/// Each other quota has a namespace with one pod.
struct Sizes {
    crowded_quotas: usize,
    crowded_pods: usize,
}

impl Sizes {
    fn of(quotas: usize) -> Self {
        Self {
            crowded_quotas: quotas / 25,
            crowded_pods: 2 * quotas,
        }
    }
}

struct Scene<'a> {
    stage: &'a Stage,
    client: Client,
    crowded_quotas: usize,
    /// The numbers of the pods that have not ended, in the crowded namespace and in the others.
    crowded_pods: Range<usize>,
    lone_pods: Range<usize>,
}

pub async fn trial(stage: &Stage, quotas: usize) -> Result<Figures> {
    let mut scene = Scene::load(stage, quotas).await?;
    let operator = Operator::start(stage, &[]).await?;
    operator.follow().await?;

    let mut figures = Figures::default();
    measure_idle(&operator, &mut figures).await?;
    measure_one_drift(&mut scene, &operator, &mut figures).await?;
    measure_wait_elsewhere(&mut scene, &operator, &mut figures).await?;
    measure_churn(&mut scene, &operator, &mut figures).await?;
    figures.add("peak RSS, MiB", operator.usage().peak_rss()?);
    operator.stop().await?;
    Ok(figures)
}

async fn measure_idle(operator: &Operator, figures: &mut Figures) -> Result<()> {
    let usage = operator.usage();
    usage.idle().await?;
    let before = usage.cpu()?;
    sleep(WARM_UP).await;
    let share = (usage.cpu()? - before) / WARM_UP.as_secs_f64();
    figures.add("CPU when idle, % of a core", 100.0 * share);
    Ok(())
}

async fn measure_one_drift(
    scene: &mut Scene<'_>,
    operator: &Operator,
    figures: &mut Figures,
) -> Result<()> {
    let pages = scene.pod_pages().await?;
    let cpu = operator.usage().cpu()?;
    let started = Instant::now();
    scene.end_crowded_pod().await?;
    scene.until_crowded_is_right(operator).await?;
    let time = started.elapsed().as_secs_f64();
    let pages = scene.pod_pages().await? - pages;
    figures.add("one pod ends: pages listed", pages);
    figures.add("one pod ends: until all its quotas are right, s", time);
    figures.add("one pod ends: CPU, s", operator.usage().cpu()? - cpu);
    Ok(())
}

async fn measure_wait_elsewhere(
    scene: &mut Scene<'_>,
    operator: &Operator,
    figures: &mut Figures,
) -> Result<()> {
    scene.end_crowded_pod().await?;
    // This puts the other quota behind all of the crowded namespace's.
    sleep(CHURN_STEP).await;
    let started = Instant::now();
    let namespace = scene.end_lone_pod().await?;
    scene.until_recorded(operator, &namespace, 0).await?;
    let wait = started.elapsed().as_secs_f64();
    figures.add("the wait of a quota in another namespace, s", wait);
    scene.until_crowded_is_right(operator).await
}

async fn measure_churn(
    scene: &mut Scene<'_>,
    operator: &Operator,
    figures: &mut Figures,
) -> Result<()> {
    let pages = scene.pod_pages().await?;
    let cpu = operator.usage().cpu()?;
    let started = Instant::now();
    let mut steps = interval(CHURN_STEP);
    let mut last = String::new();
    for _ in 0..CHURN_STEPS {
        steps.tick().await;
        scene.end_crowded_pod().await?;
        last = scene.end_lone_pod().await?;
    }
    let share = (operator.usage().cpu()? - cpu) / started.elapsed().as_secs_f64();
    let ended = Instant::now();
    scene.until_recorded(operator, &last, 0).await?;
    let wait = ended.elapsed().as_secs_f64();
    scene.until_crowded_is_right(operator).await?;
    // Each of the other namespaces takes one page.
    let pages = scene.pod_pages().await? - pages - CHURN_STEPS as f64;
    figures.add("churn: CPU, % of a core", 100.0 * share);
    figures.add("churn: pages listed of the crowded namespace", pages);
    figures.add("churn: the wait of the last other quota, s", wait);
    Ok(())
}

impl<'a> Scene<'a> {
    /// Undoes what an earlier round has changed, and adds the further quotas.
    async fn load(stage: &'a Stage, quotas: usize) -> Result<Self> {
        let data = &stage.data;
        let sizes = Sizes::of(quotas);
        let is_changed =
            |object: &Value| object["kind"] == "Pod" || object["kind"] == "ResourceQuota";
        stage.etcd.load(data.objects().filter(is_changed)).await?;

        // The dataset has one quota in each namespace, and that of the crowded one is copied.
        let model = data
            .objects()
            .find(|object| object["kind"] == "ResourceQuota");
        let status = &model.expect("a namespace has a quota")["status"];
        let copies = (1..sizes.crowded_quotas).map(|number| {
            let name = format!("copy-{number}");
            data::quota(CROWDED, &name, &status["hard"], &status["used"])
        });
        stage.etcd.load(copies).await?;
        Ok(Self {
            stage,
            client: stage.client().await?,
            crowded_quotas: sizes.crowded_quotas,
            crowded_pods: 0..sizes.crowded_pods,
            lone_pods: sizes.crowded_pods..data.pods,
        })
    }

    async fn end_crowded_pod(&mut self) -> Result<()> {
        let number = self.crowded_pods.next().expect("there are pods enough");
        self.end_pod(number).await?;
        Ok(())
    }

    /// Returns its namespace.
    async fn end_lone_pod(&mut self) -> Result<String> {
        let number = self.lone_pods.next().expect("there are pods enough");
        self.end_pod(number).await
    }

    async fn end_pod(&self, number: usize) -> Result<String> {
        let mut pod = self.stage.data.pod(number);
        pod["status"]["phase"] = "Succeeded".into();
        self.stage.etcd.put(&pod).await?;
        let namespace = pod["metadata"]["namespace"].as_str();
        Ok(namespace.expect("a pod has a namespace").into())
    }

    async fn until_crowded_is_right(&self, operator: &Operator) -> Result<()> {
        self.until_recorded(operator, CROWDED, self.crowded_pods.len())
            .await
    }

    /// Waits until every quota of a namespace records this many pods.
    async fn until_recorded(
        &self,
        operator: &Operator,
        namespace: &str,
        pods: usize,
    ) -> Result<()> {
        let api = Api::<ResourceQuota>::namespaced(self.client.clone(), namespace);
        let expected = if namespace == CROWDED {
            self.crowded_quotas
        } else {
            1
        };
        let is_right = |quota: &&ResourceQuota| {
            Limits::from(*quota).recorded.get("pods") == Some(&(pods as i64).into())
        };
        let are_right = async || {
            let quotas = api.list(&Default::default()).await?;
            Ok(quotas.iter().filter(is_right).count() == expected)
        };
        operator.until("a correction", POLL, are_right).await
    }

    /// How many pages of one namespace's pods the API server has sent.
    async fn pod_pages(&self) -> Result<f64> {
        let request = http::Request::get("/metrics").body(Vec::new())?;
        let metrics = self.client.request_text(request).await?;
        let labels = r#"resource="pods",scope="namespace",subresource="",verb="LIST""#;
        Ok(samples(&metrics, "apiserver_request_total", labels).sum())
    }
}

/// All but the further quotas of the crowded namespace.
pub fn dataset(quotas: usize) -> Result<Dataset> {
    ensure!(
        quotas >= FEWEST_QUOTAS,
        "the case needs --quotas={FEWEST_QUOTAS} or more"
    );
    let Sizes {
        crowded_quotas,
        crowded_pods,
    } = Sizes::of(quotas);
    let lone_pods = crowded_pods..crowded_pods + quotas - crowded_quotas;
    let mut namespaces = vec![CROWDED.to_owned()];
    let mut workloads = Vec::new();
    for first in (0..crowded_pods).step_by(PODS_A_WORKLOAD) {
        let pods = first..crowded_pods.min(first + PODS_A_WORKLOAD);
        workloads.push(Workload::new(workloads.len(), CROWDED, pods));
    }
    for pod in lone_pods.clone() {
        let namespace = format!("lone-{pod}");
        workloads.push(Workload::new(workloads.len(), &namespace, pod..pod + 1));
        namespaces.push(namespace);
    }
    Ok(Dataset {
        pods: lone_pods.end,
        namespaces,
        workloads,
    })
}
