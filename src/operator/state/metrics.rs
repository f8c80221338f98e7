//! Owner and quota series, written from the cache while a scrape is answered.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    chains::{Chain, Chains},
    cluster::{ALWAYS_REPORTED, ClusterState},
    operator::OperatorState,
    rule_metrics, workload_metrics,
};
use crate::{
    cache::{Query, State, View},
    controller::Exposition,
    quota::{
        Census, Limits, Quantity,
        shared::{SharedCensus, SharedLimits},
    },
};

/// Which of the families that grow with the cluster are written.
#[derive(Clone, Copy)]
pub(in crate::operator) struct Series {
    pub pods: bool,
    pub workloads: bool,
}

/// One quota at the time of the scrape. It has no more than its samples, as all are held at once.
struct Quota<'a> {
    cluster: &'a str,
    namespace: Box<str>,
    name: Box<str>,
    keys: Box<[QuotaKey]>,
}

struct QuotaKey {
    key: Box<str>,
    hard: f64,
    recorded: Option<f64>,
    actual: Option<f64>,
    replenishments: u64,
}

impl<'a> Quota<'a> {
    fn new(cluster: &'a ClusterState, limits: &Limits, census: &Census) -> Self {
        let balances = census.balances(limits);
        let keys = balances.iter().map(|balance| QuotaKey {
            key: balance.key.as_str().into(),
            hard: balance.hard.to_f64(),
            recorded: balance.recorded.map(Quantity::to_f64),
            actual: balance.actual.as_ref().ok().map(|actual| actual.to_f64()),
            replenishments: cluster.accountant.replenishments(limits, &balance.key),
        });
        Self {
            cluster: cluster.cluster.name(),
            namespace: limits.namespace.as_str().into(),
            name: limits.name.as_str().into(),
            keys: keys.collect(),
        }
    }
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
            "What each workload's objects use of a quota key.",
        );
    }
    let checked = state.shared.checked().unwrap_or_default();
    let mut shared = Vec::new();
    for one in checked.in_force() {
        shared.push((&**one, state.shared.table.census_so_far(one).ok()));
    }
    // A family's series have to stay together, and the few of each quota are cheap to hold back.
    let mut quotas = Vec::new();
    for cluster in &clusters {
        let with_quotas = readable_namespaces(cluster.accountant.quotas());
        quotas.reserve(with_quotas.len());
        // Each with whether it has quotas.
        let mut namespaces = BTreeMap::from_iter(with_quotas.into_iter().map(|name| (name, true)));
        if series.workloads {
            let mut further = cluster.reported_namespaces();
            if state.is_local(cluster) {
                let members = shared.iter().flat_map(|(_, census)| census);
                further.extend(members.flat_map(|census| census.namespaces.keys().cloned()));
            }
            for namespace in further {
                namespaces.entry(namespace).or_default();
            }
        }
        for (namespace, has_quotas) in namespaces {
            let mut all_limits = Vec::new();
            if has_quotas {
                all_limits = cluster.accountant.limits(&namespace);
            }
            let named = all_limits.iter().flat_map(|limits| limits.hard.keys());
            let mut keys = BTreeSet::from_iter(named.map(String::as_str));
            if series.workloads {
                keys.extend(ALWAYS_REPORTED);
                for (shared, census) in &shared {
                    let is_member =
                        |census: &SharedCensus| census.namespaces.contains_key(&namespace);
                    if state.is_local(cluster) && census.as_ref().is_some_and(is_member) {
                        keys.extend(shared.keys());
                    }
                }
            }
            let census = cluster
                .accountant
                .census_so_far(&namespace, keys.iter().copied());
            if series.workloads {
                workload_metrics::write_usage(cluster, &namespace, &keys, &census, out);
            }
            for limits in all_limits {
                quotas.push(Quota::new(cluster, &limits, &census));
            }
        }
    }
    write_quotas(&quotas, out);
    write_shared(state.local.cluster.name(), &shared, out);
    if series.workloads {
        out.gauge(
            "watchkeeper_workload_blocked",
            "A workload that wants a pod which does not fit in a quota's key.",
        );
        for cluster in &clusters {
            workload_metrics::write_blocked(state, cluster, &shared, out);
        }
    }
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
    write_each_key(quotas, out, |key| Some(key.hard));

    out.gauge(
        "watchkeeper_quota_recorded",
        "The usage in the quota's status.",
    );
    write_each_key(quotas, out, |key| key.recorded);

    out.gauge(
        "watchkeeper_quota_actual",
        "The usage of the stored objects. Absent while unknown.",
    );
    write_each_key(quotas, out, |key| key.actual);

    out.counter(
        "watchkeeper_quota_replenishments_total",
        "Corrections of the recorded usage.",
    );
    write_each_key(quotas, out, |key| Some(key.replenishments as f64));
}

fn write_shared(
    cluster: &str,
    all: &[(&SharedLimits, Option<SharedCensus>)],
    out: &mut Exposition<'_>,
) {
    let sample = |out: &mut Exposition<'_>, name: &str, key: &str, value: Quantity| {
        let labels = [
            ("cluster", cluster),
            ("sharedquota", name),
            ("resource", key),
        ];
        out.sample(&labels, value.to_f64());
    };
    out.gauge(
        "watchkeeper_shared_quota_hard",
        "The limit of a SharedQuota's key.",
    );
    for (shared, _) in all {
        for (key, hard) in &shared.limits.hard {
            sample(out, shared.name(), key, *hard);
        }
    }
    out.gauge(
        "watchkeeper_shared_quota_used",
        "The usage of all of its namespaces. Absent while unknown.",
    );
    for (shared, census) in all {
        for key in shared.keys() {
            if let Some(Ok(used)) = census
                .as_ref()
                .map(|census| census.used(&shared.limits, key))
            {
                sample(out, shared.name(), key, used);
            }
        }
    }
}

fn write_each_key(
    quotas: &[Quota<'_>],
    out: &mut Exposition<'_>,
    value: impl Fn(&QuotaKey) -> Option<f64>,
) {
    for quota in quotas {
        for key in &quota.keys {
            let Some(value) = value(key) else {
                continue;
            };
            let labels = [
                ("cluster", quota.cluster),
                ("namespace", &quota.namespace),
                ("resourcequota", &quota.name),
                ("resource", &key.key),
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
                ..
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
