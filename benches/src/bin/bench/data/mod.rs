//! A seeded cluster. Any object can be made again from its number, so none has to be kept.

mod fields;
mod pod;
mod random;
mod template;
mod workload;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

pub use self::workload::Workload;
use self::{fields::managed_by, random::Random};

/// The namespace that holds a tenth of the pods.
pub const BUSY: &str = "busy";
/// The size of the first workload, which is in `BUSY`.
pub const HITS: usize = 100;
/// Kubernetes' limits are 150,000 pods and 5,000 namespaces.
const PODS_A_NAMESPACE: usize = 30;
const CONFIG_MAP_BYTES: usize = 4096;

pub struct Dataset {
    pub pods: usize,
    pub namespaces: Vec<String>,
    pub workloads: Vec<Workload>,
}

impl Dataset {
    pub fn new(pods: usize) -> Self {
        let mut random = Random::new("cluster", 0);
        let others =
            (1..(pods / PODS_A_NAMESPACE).max(2)).map(|n| format!("{}-{n}", random.word()));
        let namespaces: Vec<_> = [BUSY.into()].into_iter().chain(others).collect();
        let (mut workloads, mut placed, busy) = (Vec::new(), 0, Self::busy_pods_of(pods));
        while placed < pods {
            let (namespace, room) = match placed < busy {
                true => (BUSY, busy - placed),
                false => (
                    &*namespaces[1 + workloads.len() % (namespaces.len() - 1)],
                    pods - placed,
                ),
            };
            let replicas = if placed == 0 {
                HITS
            } else {
                replicas(&mut random)
            }
            .min(room);
            workloads.push(Workload::new(
                workloads.len(),
                namespace,
                placed..placed + replicas,
            ));
            placed += replicas;
        }
        Self {
            pods,
            namespaces,
            workloads,
        }
    }

    fn busy_pods_of(pods: usize) -> usize {
        (pods / 10).max(HITS).min(pods)
    }

    pub fn busy_pods(&self) -> usize {
        Self::busy_pods_of(self.pods)
    }

    pub fn pod(&self, number: usize) -> Value {
        let workload = &self.workloads[self
            .workloads
            .partition_point(|workload| workload.pods.end <= number)];
        pod::running(workload, &workload.template(), number, self.nodes())
    }

    /// Namespaces, quotas, Deployments, ReplicaSets and pods.
    pub fn objects(&self) -> impl Iterator<Item = Value> {
        let workloads = self.workloads.iter().flat_map(move |workload| {
            let template = workload.template();
            let owners = workload.owners(&template);
            let pods = workload
                .pods
                .clone()
                .map(move |n| pod::running(workload, &template, n, self.nodes()));
            owners.into_iter().chain(pods)
        });
        self.namespaces
            .iter()
            .enumerate()
            .flat_map(|(n, name)| self.namespace(n, name))
            .chain(workloads)
    }

    /// A ConfigMap that does not compress.
    pub fn config_map(&self, number: usize) -> Value {
        let mut random = Random::new("configmap", number);
        let name = format!("{}-{number}", random.word());
        let metadata = metadata(
            &mut random,
            &self.namespaces[number % self.namespaces.len()],
            &name,
        );
        let data = json!({"bundle": BASE64_STANDARD.encode(random.bytes(CONFIG_MAP_BYTES))});
        let mut map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "binaryData": data});
        map["metadata"]["managedFields"] = json!([managed_by("helm", &map, &["binaryData"])]);
        map
    }

    /// A namespace, and a quota that records its usage rightly.
    fn namespace(&self, number: usize, name: &str) -> [Value; 2] {
        let mut random = Random::new("namespace", number);
        let here = self
            .workloads
            .iter()
            .filter(|workload| workload.namespace == name);
        let (pods, millicores) = here.fold((0, 0), |(pods, millicores), workload| {
            (
                pods + workload.pods.len(),
                millicores + workload.pods.len() * workload.millicores(),
            )
        });
        let hard = json!({"pods": "1M", "requests.cpu": "1M"});
        let used = json!({"pods": pods.to_string(), "requests.cpu": format!("{millicores}m")});
        [
            json!({
                "apiVersion": "v1", "kind": "Namespace", "metadata": metadata(&mut random, "", name),
                "spec": {"finalizers": ["kubernetes"]}, "status": {"phase": "Active"},
            }),
            quota(name, "compute", &hard, &used),
        ]
    }

    fn nodes(&self) -> usize {
        self.pods.div_ceil(30)
    }
}

/// Most workloads are small, and most pods are in the larger ones. The mean is about 10.
fn replicas(random: &mut Random) -> usize {
    match random.usize(..100) {
        ..50 => random.usize(1..=3),
        50..85 => random.usize(4..=12),
        85..98 => random.usize(13..=50),
        _ => random.usize(51..=150),
    }
}

fn metadata(random: &mut Random, namespace: &str, name: &str) -> Value {
    json!({"name": name, "namespace": namespace, "uid": random.uid(), "creationTimestamp": random.time()})
}

pub fn quota(namespace: &str, name: &str, hard: &Value, used: &Value) -> Value {
    let metadata = metadata(
        &mut Random::new(&format!("{namespace}/{name}"), 0),
        namespace,
        name,
    );
    json!({
        "apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata,
        "spec": {"hard": hard}, "status": {"hard": hard, "used": used},
    })
}
