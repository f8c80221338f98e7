//! Owner and quota series, written from the cache while a scrape is answered.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::{cluster::ClusterState, operator::OperatorState, rule_metrics};
use crate::{
    cache::{Entry, Query, State, View},
    controller::Exposition,
    owners::{self, ObjectId, Resolver, capped},
    quota::{Balance, Census, Limits, Quantity},
};

/// Which of the families that grow with the cluster are written.
#[derive(Clone, Copy)]
pub(in crate::operator) struct Series {
    pub pods: bool,
    pub workloads: bool,
}

/// One quota at the time of the scrape.
struct Quota<'a> {
    cluster: &'a ClusterState,
    limits: Arc<Limits>,
    balances: Vec<Balance>,
}

pub(in crate::operator) fn write(state: &OperatorState, series: Series, out: &mut Exposition<'_>) {
    let clusters = state.clusters_in_use();
    if series.pods {
        out.gauge(
            "watchkeeper_pod_owner_info",
            "The top-level owner and the workload of each pod.",
        );
        for cluster in &clusters {
            write_owners(cluster, out);
        }
    }
    if series.workloads {
        out.gauge(
            "watchkeeper_workload_usage",
            "What each workload's pods use of a quota key.",
        );
    }
    // A family's series have to stay together, and the few of each quota are cheap to hold back.
    let mut quotas = Vec::new();
    for cluster in &clusters {
        for namespace in readable_namespaces(cluster.accountant.quotas()) {
            let all_limits = cluster.accountant.limits(&namespace);
            let keys: BTreeSet<&str> = all_limits
                .iter()
                .flat_map(|limits| limits.hard.keys())
                .map(String::as_str)
                .collect();
            let census = cluster
                .accountant
                .census_so_far(&namespace, keys.iter().copied());
            if series.workloads {
                write_workloads(cluster, &namespace, &keys, &census, out);
            }
            for limits in all_limits {
                let balances = census.balances(&limits);
                quotas.push(Quota {
                    cluster,
                    limits,
                    balances,
                });
            }
        }
    }
    write_quotas(&quotas, out);
    rule_metrics::write(state, out);
}

/// None until the view has synced. After that, a namespace that is new or forbidden hides no other.
fn readable_namespaces<K>(view: &View<K>) -> Vec<String> {
    if !view.has_settled() {
        return Vec::new();
    }
    let mut namespaces = view.namespaces();
    namespaces.retain(|namespace| {
        view.status_in(namespace)
            .is_some_and(|status| status.state == State::Synced)
    });
    namespaces
}

fn write_quotas(quotas: &[Quota<'_>], out: &mut Exposition<'_>) {
    out.gauge("watchkeeper_quota_hard", "The limit of a quota key.");
    write_each_key(quotas, out, |_, balance| Some(balance.hard.to_f64()));

    out.gauge(
        "watchkeeper_quota_recorded",
        "The usage in the quota's status.",
    );
    write_each_key(quotas, out, |_, balance| {
        balance.recorded.map(Quantity::to_f64)
    });

    out.gauge(
        "watchkeeper_quota_actual",
        "The usage of the stored objects. Absent while unknown.",
    );
    write_each_key(quotas, out, |_, balance| {
        Some(balance.actual.as_ref().ok()?.to_f64())
    });

    out.counter(
        "watchkeeper_quota_replenishments_total",
        "Corrections of the recorded usage.",
    );
    write_each_key(quotas, out, |quota, balance| {
        let accountant = &quota.cluster.accountant;
        Some(accountant.replenishments(&quota.limits, &balance.key) as f64)
    });
}

fn write_each_key(
    quotas: &[Quota<'_>],
    out: &mut Exposition<'_>,
    value: impl Fn(&Quota<'_>, &Balance) -> Option<f64>,
) {
    for quota in quotas {
        for balance in &quota.balances {
            let Some(value) = value(quota, balance) else {
                continue;
            };
            let labels = [
                ("cluster", quota.cluster.cluster.name()),
                ("namespace", &quota.limits.namespace),
                ("resourcequota", &quota.limits.name),
                ("resource", &balance.key),
            ];
            out.sample(&labels, value);
        }
    }
}

fn write_owners(cluster: &ClusterState, out: &mut Exposition<'_>) {
    for namespace in readable_namespaces(&cluster.pods) {
        // A namespace that has lost its watch since is left out, like one that had before.
        let Ok(pods) = cluster.pods.entries(&Query::namespace(&*namespace)) else {
            continue;
        };
        let mut chains = Chains::new(&cluster.resolver);
        for pod in pods {
            let Chain {
                state,
                owner,
                workload,
            } = chains.of(&pod);
            let labels = [
                ("cluster", cluster.cluster.name()),
                ("namespace", &namespace),
                ("pod", pod.name()),
                ("state", state.as_str()),
                ("owner_group", &owner.group),
                ("owner_kind", &owner.kind),
                ("owner_name", &owner.name),
                ("workload_group", &workload.group),
                ("workload_kind", &workload.kind),
                ("workload_name", &workload.name),
            ];
            out.sample(&labels, 1);
        }
    }
}

fn write_workloads(
    cluster: &ClusterState,
    namespace: &str,
    keys: &BTreeSet<&str>,
    census: &Census,
    out: &mut Exposition<'_>,
) {
    let mut workloads = Workloads::new(&cluster.resolver);
    for key in keys {
        // A key whose usage is unknown has no series.
        let Ok(charges) = census.charges(key) else {
            continue;
        };
        let mut totals = BTreeMap::<usize, Quantity>::new();
        for charge in charges {
            if let Ok(usage) = &charge.usage
                && charge.object.served().name.as_str() == "pods"
            {
                *totals
                    .entry(workloads.number_of(&charge.object))
                    .or_default() += usage.amount(key);
            }
        }
        totals.retain(|_, total| *total != Quantity::ZERO);
        for (workload, number) in &workloads.numbers {
            let Some(total) = totals.get(number) else {
                continue;
            };
            let labels = [
                ("cluster", cluster.cluster.name()),
                ("namespace", namespace),
                ("workload_group", &workload.group),
                ("workload_kind", &workload.kind),
                ("workload_name", &workload.name),
                ("resource", key),
            ];
            out.sample(&labels, total.to_f64());
        }
    }
}

/// The workloads of one namespace, numbered as they are met. A pod is placed once, however many
/// keys count it.
struct Workloads<'a> {
    chains: Chains<'a>,
    numbers: BTreeMap<Labels, usize>,
    /// By the pod's UID.
    placed: HashMap<&'a str, usize>,
}

impl<'a> Workloads<'a> {
    fn new(resolver: &'a Resolver) -> Self {
        Self {
            chains: Chains::new(resolver),
            numbers: BTreeMap::new(),
            placed: HashMap::new(),
        }
    }

    fn number_of(&mut self, pod: &'a Entry) -> usize {
        if let Some(number) = self.placed.get(pod.uid()) {
            return *number;
        }
        let workload = &self.chains.of(pod).workload;
        if !self.numbers.contains_key(workload) {
            self.numbers.insert(workload.clone(), self.numbers.len());
        }
        let number = self.numbers[workload];
        self.placed.insert(pod.uid(), number);
        number
    }
}

/// An object as label values.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Labels {
    group: String,
    kind: String,
    name: String,
}

impl From<&ObjectId> for Labels {
    fn from(id: &ObjectId) -> Self {
        Self {
            group: capped(id.group()).into(),
            kind: capped(&id.kind).into(),
            name: capped(&id.name).into(),
        }
    }
}

/// What the metrics say of the chain above a pod.
struct Chain {
    state: owners::State,
    owner: Labels,
    workload: Labels,
}

/// Resolves the pods of one namespace. Siblings are neighbours, and share one walk.
struct Chains<'a> {
    resolver: &'a Resolver,
    last: Option<Chain>,
    /// The pod that `last` came from, if its siblings would get the same.
    sibling: Option<Entry>,
}

impl<'a> Chains<'a> {
    fn new(resolver: &'a Resolver) -> Self {
        Self {
            resolver,
            last: None,
            sibling: None,
        }
    }

    fn of(&mut self, pod: &Entry) -> &Chain {
        let is_sibling = self
            .sibling
            .as_ref()
            .is_some_and(|sibling| sibling.owners() == pod.owners());
        let chain = match self.last.take() {
            Some(last) if is_sibling => last,
            _ => self.walk(pod),
        };
        self.last.insert(chain)
    }

    fn walk(&mut self, pod: &Entry) -> Chain {
        let found = self.resolver.resolve_cached(pod);
        let depends_on_pod =
            found.workload == found.chain[0] || found.state == owners::State::Cycle;
        self.sibling = if depends_on_pod {
            None
        } else {
            Some(pod.clone())
        };
        Chain {
            state: found.state,
            owner: Labels::from(&found.owner),
            workload: Labels::from(&found.workload),
        }
    }
}
