//! Owner and quota series, written from the cache while a scrape is answered.

use std::{collections::BTreeMap, sync::Arc};

use super::{ClusterState, OperatorState};
use crate::{
    cache::{Entry, Query, State, View},
    controller::Exposition,
    owners::{self, ObjectId, Resolver},
    quota::{Balance, Census, Limits, Quantity},
};

/// Owner references can carry a megabyte, and no real name is longer than this.
const MAX_LABEL_BYTES: usize = 253;

/// Group, kind and name.
pub(in crate::operator) type Labels = [String; 3];

#[derive(Clone, Copy)]
pub(in crate::operator) struct Series {
    pub pods: bool,
    pub workloads: bool,
}

pub(in crate::operator) fn write(fleet: &OperatorState, series: Series, out: &mut Exposition<'_>) {
    let sites = fleet.sites();
    if series.pods {
        out.gauge(
            "watchkeeper_pod_owner_info",
            "The top-level owner and the workload of each pod.",
        );
        sites.iter().for_each(|site| write_owners(site, out));
    }
    if series.workloads {
        out.gauge(
            "watchkeeper_workload_usage",
            "What each workload's pods use of a quota key.",
        );
    }
    // A family's series have to stay together, and the few of each quota are cheap to hold back.
    let mut quotas = Vec::<(&ClusterState, Arc<Limits>, Vec<Balance>)>::new();
    for site in &sites {
        for namespace in readable_namespaces(site.accountant.quotas()) {
            let limits = site.accountant.limits(&namespace);
            let census = site.accountant.census(
                &namespace,
                limits
                    .iter()
                    .flat_map(|quota| quota.hard.keys())
                    .map(String::as_str),
            );
            if series.workloads {
                write_workloads(site, &namespace, &limits, &census, out);
            }
            quotas.extend(
                limits
                    .into_iter()
                    .map(|quota| (&**site, quota.clone(), census.balances(&quota))),
            );
        }
    }
    let mut family =
        |name: &str, help, value: &dyn Fn(&ClusterState, &Limits, &Balance) -> Option<f64>| {
            let name = format!("watchkeeper_quota_{name}");
            if name.ends_with("_total") {
                out.counter(&name, help)
            } else {
                out.gauge(&name, help)
            }
            for (site, quota, balances) in &quotas {
                for (key, value) in balances
                    .iter()
                    .filter_map(|balance| Some((&balance.key, value(site, quota, balance)?)))
                {
                    out.sample(
                        &[
                            ("cluster", site.cluster.name()),
                            ("namespace", &quota.namespace),
                            ("resourcequota", &quota.name),
                            ("resource", key),
                        ],
                        value,
                    );
                }
            }
        };
    family("hard", "The limit of a quota key.", &|_, _, balance| {
        Some(balance.hard.to_f64())
    });
    family(
        "recorded",
        "The usage in the quota's status.",
        &|_, _, balance| balance.recorded.map(Quantity::to_f64),
    );
    family(
        "actual",
        "The usage of the stored objects. Absent while unknown.",
        &|_, _, balance| Some(balance.actual.as_ref().ok()?.to_f64()),
    );
    family(
        "replenishments_total",
        "Corrections of the recorded usage.",
        &|site, quota, balance| Some(site.accountant.replenishments(quota, &balance.key) as f64),
    );
}

/// None until the view has synced. After that, a namespace that is new or forbidden hides no other.
fn readable_namespaces<K>(view: &View<K>) -> Vec<String> {
    let is_ready = |namespace: &String| {
        view.status_in(namespace)
            .is_some_and(|status| status.state == State::Synced)
    };
    if view.has_settled() {
        view.namespaces().into_iter().filter(is_ready).collect()
    } else {
        Vec::new()
    }
}

fn write_owners(site: &ClusterState, out: &mut Exposition<'_>) {
    for namespace in readable_namespaces(&site.pods) {
        let mut chains = Chains::new(&site.resolver);
        for pod in site
            .pods
            .entries(&Query::namespace(&*namespace))
            .unwrap_or_default()
        {
            let (state, [owner_group, owner_kind, owner_name], [group, kind, name]) =
                chains.of(&pod);
            let labels = [
                ("cluster", site.cluster.name()),
                ("namespace", &namespace),
                ("pod", pod.name()),
                ("state", state.as_str()),
                ("owner_group", owner_group),
                ("owner_kind", owner_kind),
                ("owner_name", owner_name),
                ("workload_group", group),
                ("workload_kind", kind),
                ("workload_name", name),
            ];
            out.sample(&labels, 1);
        }
    }
}

fn write_workloads(
    site: &ClusterState,
    namespace: &str,
    limits: &[Arc<Limits>],
    census: &Census,
    out: &mut Exposition<'_>,
) {
    let mut keys: Vec<&str> = limits
        .iter()
        .flat_map(|quota| quota.hard.keys())
        .map(String::as_str)
        .collect();
    keys.sort_unstable();
    keys.dedup();
    let (mut chains, mut workloads) = (Chains::new(&site.resolver), Vec::<Labels>::new());
    // Keys of pods all list the same objects, so each pod is placed once.
    let mut placed = Vec::<(&Entry, usize)>::new();
    for key in keys {
        let pods = census
            .charges(key)
            .into_iter()
            .flatten()
            .filter(|charge| charge.object.served().name.as_str() == "pods");
        let mut totals = BTreeMap::<usize, Quantity>::new();
        for (position, charge) in pods.enumerate() {
            if !placed
                .get(position)
                .is_some_and(|(pod, _)| std::ptr::eq(*pod, &charge.object))
            {
                let workload = &chains.of(&charge.object).2;
                if workloads.last() != Some(workload) {
                    workloads.push(workload.clone());
                }
                placed.truncate(position);
                placed.push((&charge.object, workloads.len() - 1));
            }
            *totals.entry(placed[position].1).or_default() += charge
                .usage
                .as_ref()
                .map_or(Quantity::ZERO, |usage| usage.amount(key));
        }
        let mut merged = BTreeMap::<&Labels, Quantity>::new();
        totals.into_iter().for_each(|(workload, total)| {
            *merged.entry(&workloads[workload]).or_default() += total
        });
        for ([group, kind, name], total) in merged
            .into_iter()
            .filter(|(_, total)| *total != Quantity::ZERO)
        {
            let workload = [
                ("workload_group", &**group),
                ("workload_kind", kind),
                ("workload_name", name),
            ];
            let labels = [
                ("cluster", site.cluster.name()),
                ("namespace", namespace),
                workload[0],
                workload[1],
                workload[2],
                ("resource", key),
            ];
            out.sample(&labels, total.to_f64());
        }
    }
}

/// Resolves the pods of one namespace. Siblings are neighbours, and share one walk.
struct Chains<'a> {
    resolver: &'a Resolver,
    /// The pod that `answer` came from, if its siblings would get the same.
    model: Option<Entry>,
    answer: (owners::State, Labels, Labels),
}

impl<'a> Chains<'a> {
    fn new(resolver: &'a Resolver) -> Self {
        Self {
            resolver,
            model: None,
            answer: (owners::State::Pending, Labels::default(), Labels::default()),
        }
    }

    /// The state, the owner and the workload.
    fn of(&mut self, pod: &Entry) -> &(owners::State, Labels, Labels) {
        if !self
            .model
            .as_ref()
            .is_some_and(|model| model.owners() == pod.owners())
        {
            let found = self.resolver.resolve_cached(pod);
            let is_shared = found.workload != found.chain[0] && found.state != owners::State::Cycle;
            (self.model, self.answer) = (
                is_shared.then(|| pod.clone()),
                (found.state, labels(&found.owner), labels(&found.workload)),
            );
        }
        &self.answer
    }
}

fn labels(id: &ObjectId) -> Labels {
    [id.group(), &id.kind, &id.name]
        .map(|text| text[..text.floor_char_boundary(MAX_LABEL_BYTES)].into())
}
