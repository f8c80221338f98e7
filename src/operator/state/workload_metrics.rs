//! What each top-level workload uses, and which of them a quota blocks.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{
    blocked::Quotas,
    chains::{Chains, Labels},
    cluster::{ALWAYS_REPORTED, ClusterState},
    operator::OperatorState,
};
use crate::{
    cache::{Entry, OwnerRef},
    controller::Exposition,
    crds::Enforcement,
    owners::Resolver,
    quota::{
        Census, Charge, Quantity, Total, is_kubernetes_key,
        shared::{SharedCensus, SharedLimits},
    },
};

/// A pod may ask for extended resources of any name, and each would be a series.
const MAX_GPU_KEYS: usize = 8;
/// Of the objects behind Kubernetes' keys, only these belong to a workload as a rule.
const OF_WORKLOADS: [&str; 3] = [
    "pods",
    "persistentvolumeclaims",
    "resourceclaims.resource.k8s.io",
];

/// The samples of `watchkeeper_workload_usage` in one namespace. `keys` are those of the census,
/// with [`ALWAYS_REPORTED`] among them.
pub(super) fn write_usage(
    cluster: &ClusterState,
    namespace: &str,
    keys: &BTreeSet<&str>,
    census: &Census,
    out: &mut Exposition<'_>,
) {
    // A key whose usage is unknown has no series.
    let charges = |key: &str| census.charges(key).into_iter().flatten();
    let [of_pods, ..] = ALWAYS_REPORTED;
    let mut sources = BTreeMap::from_iter(gpu_keys(charges(of_pods)).map(|key| (key, of_pods)));
    sources.extend(keys.iter().map(|key| (*key, *key)));

    let mut workloads = Workloads::new(&cluster.resolver);
    for (key, source) in sources {
        let is_of_rule = !is_kubernetes_key(key);
        let mut totals = BTreeMap::<usize, Total<'_>>::new();
        for Charge { object, usage } in charges(source) {
            if let Ok(usage) = usage
                && (is_of_rule || OF_WORKLOADS.contains(&object.served().name.as_str()))
            {
                let total = totals.entry(workloads.number_of(object)).or_default();
                total.add(usage, key);
            }
        }
        for (workload, number) in &workloads.numbers {
            let total = totals.get(number).map(Total::quantity);
            if let Some(total) = total.filter(|total| *total != Quantity::ZERO) {
                out.sample(&labels(cluster, namespace, workload, key), total.to_f64());
            }
        }
    }
}

fn gpu_keys<'a>(pods: impl Iterator<Item = &'a Charge>) -> impl Iterator<Item = &'a str> {
    let usages = pods.filter_map(|pod| pod.usage.as_ref().ok());
    let is_gpu = |key: &&str| {
        let resource = key.strip_prefix("requests.").unwrap_or_default();
        resource.contains("gpu") || resource.starts_with("nvidia.com/")
    };
    let keys = BTreeSet::from_iter(usages.flat_map(|usage| usage.keys().filter(is_gpu)));
    keys.into_iter().take(MAX_GPU_KEYS)
}

/// The samples of `watchkeeper_workload_blocked` in one cluster.
pub(super) fn write_blocked(
    state: &OperatorState,
    cluster: &ClusterState,
    shared: &[(&SharedLimits, Option<SharedCensus>)],
    out: &mut Exposition<'_>,
) {
    let Some(wanting) = &cluster.wanting else {
        return;
    };
    let mut rules = Vec::new();
    let mut denying = Vec::new();
    // Nothing of ours is enforced in another cluster.
    if state.is_local(cluster) {
        rules.extend(state.rules().unwrap_or_default().working().cloned());
        for (shared, census) in shared {
            if let (Enforcement::Deny, Some(census)) = (shared.spec.enforcement, census)
                && state.shared.is_enforced(shared.name())
            {
                denying.push((&shared.limits, census));
            }
        }
    }
    let quotas = Quotas {
        accountant: &cluster.accountant,
        rules: &rules,
        shared: denying,
    };
    let is_spared = |namespace: &str| state.is_spared(namespace);
    for (namespace, workload, key) in wanting.blocked(&quotas, &cluster.resolver, is_spared) {
        out.sample(&labels(cluster, &namespace, &workload, &key), 1);
    }
}

fn labels<'a>(
    cluster: &'a ClusterState,
    namespace: &'a str,
    workload: &'a Labels,
    key: &'a str,
) -> [(&'static str, &'a str); 6] {
    [
        ("cluster", cluster.cluster.name()),
        ("namespace", namespace),
        ("workload_group", &workload.group),
        ("workload_kind", &workload.kind),
        ("workload_name", &workload.name),
        ("resource", key),
    ]
}

/// The workloads of one namespace, numbered as they are met. Siblings are placed once, however many
/// they are and however many keys count them.
struct Workloads<'a> {
    chains: Chains<'a>,
    numbers: BTreeMap<Labels, usize>,
    /// By the address of the objects' owners, which siblings share and which outlast this.
    placed: HashMap<*const [OwnerRef], usize>,
}

impl<'a> Workloads<'a> {
    fn new(resolver: &'a Resolver) -> Self {
        Self {
            chains: Chains::new(resolver),
            numbers: BTreeMap::new(),
            placed: HashMap::new(),
        }
    }

    fn number_of(&mut self, object: &'a Entry) -> usize {
        let owners = std::ptr::from_ref(object.owners());
        if let Some(number) = self.placed.get(&owners) {
            return *number;
        }
        let chain = self.chains.of(object);
        let workload = &chain.workload;
        if !self.numbers.contains_key(workload) {
            self.numbers.insert(workload.clone(), self.numbers.len());
        }
        let number = self.numbers[workload];
        if chain.holds_for_siblings {
            self.placed.insert(owners, number);
        }
        number
    }
}
