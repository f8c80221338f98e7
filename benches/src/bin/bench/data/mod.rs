//! A seeded cluster. Any object can be made again from its number, so none has to be kept.
//!
//! The data depends on the order of the random draws, those inside a `json!` included.

mod fields;
mod pod;
mod random;
mod template;
mod workload;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use watchkeeper_benches::Resource;

pub use self::workload::Workload;
use self::{fields::managed_by, random::Random};

/// The namespace that holds a tenth of the pods.
pub const BUSY: &str = "busy";
/// The size of the first workload, which is in `BUSY`.
pub const HITS: usize = 100;
/// Kubernetes' limits are 150,000 pods and 5,000 namespaces.
const PODS_A_NAMESPACE: usize = 30;
const PODS_A_NODE: usize = 30;
const CONFIG_MAP_BYTES: usize = 4096;

pub struct Dataset {
    pub pods: usize,
    pub namespaces: Vec<String>,
    pub workloads: Vec<Workload>,
}

impl Dataset {
    pub fn new(pods: usize) -> Self {
        let mut random = Random::new("cluster", 0);
        let mut namespaces = vec![BUSY.to_owned()];
        for number in 1..(pods / PODS_A_NAMESPACE).max(2) {
            namespaces.push(format!("{}-{number}", random.word()));
        }

        let busy = Self::busy_pods_of(pods);
        let others = &namespaces[1..];
        let mut workloads = Vec::new();
        let mut placed = 0;
        while placed < pods {
            let number = workloads.len();
            let is_busy = placed < busy;
            let namespace = if is_busy {
                BUSY
            } else {
                &others[number % others.len()]
            };
            let room = if is_busy {
                busy - placed
            } else {
                pods - placed
            };
            let wanted = if placed == 0 {
                HITS
            } else {
                replicas(&mut random)
            };
            let replicas = wanted.min(room);
            workloads.push(Workload::new(number, namespace, placed..placed + replicas));
            placed += replicas;
        }
        Self {
            pods,
            namespaces,
            workloads,
        }
    }

    /// So many namespaces, each with one workload of one pod.
    pub fn thinly_spread(namespaces: usize) -> Self {
        let names = Vec::from_iter((0..namespaces).map(|number| format!("thin-{number}")));
        let workloads = names
            .iter()
            .enumerate()
            .map(|(number, name)| Workload::new(number, name, number..number + 1))
            .collect();
        Self {
            pods: namespaces,
            namespaces: names,
            workloads,
        }
    }

    fn busy_pods_of(pods: usize) -> usize {
        (pods / 10).max(HITS).min(pods)
    }

    pub fn busy_pods(&self) -> usize {
        Self::busy_pods_of(self.pods)
    }

    pub fn object(&self, resource: Resource, number: usize) -> Value {
        match resource {
            Resource::Pods => self.pod(number),
            Resource::ConfigMaps => self.config_map(number),
            Resource::Machines => self.machine(number),
        }
    }

    pub fn pod(&self, number: usize) -> Value {
        let index = self
            .workloads
            .partition_point(|workload| workload.pods.end <= number);
        let workload = &self.workloads[index];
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

    /// A pod as a custom resource.
    pub fn machine(&self, number: usize) -> Value {
        let mut machine = self.pod(number);
        let api_version = format!("{}/v1", watchkeeper_benches::Machine::GROUP);
        machine["apiVersion"] = api_version.into();
        machine["kind"] = "Machine".into();
        machine
    }

    /// A namespace, and a quota that records its usage rightly.
    fn namespace(&self, number: usize, name: &str) -> [Value; 2] {
        let mut random = Random::new("namespace", number);
        let here = self
            .workloads
            .iter()
            .filter(|workload| workload.namespace == name);
        let mut pods = 0;
        let mut millicores = 0;
        for workload in here {
            pods += workload.pods.len();
            millicores += workload.pods.len() * workload.millicores();
        }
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
        self.pods.div_ceil(PODS_A_NODE)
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
