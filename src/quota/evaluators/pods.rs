//! Pods and their compute resources.

use k8s_openapi::{
    api::core::v1::Affinity,
    jiff::{SignedDuration, Timestamp},
};
use serde::Deserialize;

use crate::{
    BoxError,
    cache::Entry,
    connection::ResourceName,
    quota::{Evaluator, Quantity, Usage, limits::Amounts},
};

const COMPUTE: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];

pub(super) struct Pods {
    pub minor: u32,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Pod {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    deletion_timestamp: Option<String>,
    deletion_grace_period_seconds: Option<i64>,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    resources: Resources,
    overhead: Amounts,
    active_deadline_seconds: Option<i64>,
    priority_class_name: String,
    affinity: Affinity,
}

/// A container, or its status.
#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: String,
    restart_policy: String,
    resources: Option<Resources>,
    allocated_resources: Amounts,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Resources {
    requests: Amounts,
    limits: Amounts,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    qos_class: String,
    conditions: Vec<Condition>,
    container_statuses: Vec<Container>,
    init_container_statuses: Vec<Container>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Condition {
    r#type: String,
    reason: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Requests,
    Limits,
}

impl Resources {
    fn of(&self, side: Side) -> &Amounts {
        if side == Side::Requests { &self.requests } else { &self.limits }
    }
}

impl Evaluator for Pods {
    fn resource(&self) -> ResourceName {
        ResourceName::new("", "pods")
    }

    fn counts(&self, key: &str) -> bool {
        let (requested, limited) = (key.strip_prefix("requests."), key.strip_prefix("limits."));
        matches!(key, "pods" | "count/pods")
            || COMPUTE.contains(&requested.or(limited).unwrap_or(key))
            || is_hugepages(requested.unwrap_or(key))
            // After 1.34, device claims may count towards extended resources too.
            || (self.minor <= 34 && requested.is_some_and(is_extended))
    }

    fn usage(&self, object: &Entry, now: Timestamp) -> Result<Usage, BoxError> {
        Ok(self.usage_of(&object.decode()?, now))
    }
}

impl Pods {
    fn usage_of(&self, pod: &Pod, now: Timestamp) -> Usage {
        let mut usage = Usage::default();
        usage.add("count/pods", 1);
        usage.scopes.extend(scopes(pod));
        let grace_ends = grace_ends(&pod.metadata);
        if matches!(&*pod.status.phase, "Succeeded" | "Failed") || grace_ends.is_some_and(|end| now > end) {
            return usage;
        }
        usage.changes_at = grace_ends;
        usage.add("pods", 1);
        for (name, amount) in self.total(pod, Side::Requests) {
            let has_short_key = COMPUTE.contains(&&*name) || is_hugepages(&name);
            if has_short_key || is_extended(&name) {
                usage.add(format!("requests.{name}"), amount);
            }
            if has_short_key {
                usage.add(name, amount);
            }
        }
        for (name, amount) in
            self.total(pod, Side::Limits).into_iter().filter(|(name, _)| COMPUTE.contains(&&**name))
        {
            usage.add(format!("limits.{name}"), amount);
        }
        usage
    }

    fn total(&self, pod: &Pod, side: Side) -> Amounts {
        let (mut running, mut peak) = (Amounts::new(), Amounts::new());
        for container in &pod.spec.init_containers {
            if container.restart_policy == "Always" {
                add(&mut running, &self.resized(pod, container, side));
            } else {
                let mut step = running.clone();
                container.resources.iter().for_each(|resources| add(&mut step, resources.of(side)));
                raise(&mut peak, &step);
            }
        }
        pod.spec
            .containers
            .iter()
            .for_each(|container| add(&mut running, &self.resized(pod, container, side)));
        raise(&mut running, &peak);

        let pod_level = pod
            .spec
            .resources
            .of(side)
            .iter()
            .filter(|(name, _)| matches!(&***name, "cpu" | "memory") || is_hugepages(name));
        running.extend(pod_level.map(|(name, amount)| (name.clone(), *amount)));
        for (name, overhead) in &pod.spec.overhead {
            // No limit stays no limit.
            if side == Side::Requests || running.get(name).is_some_and(|limit| *limit != Quantity::ZERO) {
                *running.entry(name.clone()).or_default() += *overhead;
            }
        }
        running
    }

    /// During a resize a container holds the most of what it wants, has, and has been promised.
    fn resized(&self, pod: &Pod, container: &Container, side: Side) -> Amounts {
        let wanted =
            container.resources.as_ref().map(|resources| resources.of(side).clone()).unwrap_or_default();
        let mut statuses = pod.status.container_statuses.iter().chain(&pod.status.init_container_statuses);
        let status = statuses.find(|status| status.name == container.name).filter(|_| self.minor >= 33);
        let Some(Container { resources: Some(held), allocated_resources, .. }) = status else {
            return wanted;
        };
        let pending = pod.status.conditions.iter().find(|condition| condition.r#type == "PodResizePending");
        let mut most = if pending.is_some_and(|pending| pending.reason == "Infeasible") {
            Amounts::new()
        } else {
            wanted
        };
        raise(&mut most, held.of(side));
        if side == Side::Requests {
            raise(&mut most, allocated_resources);
        }
        most
    }
}

fn add(total: &mut Amounts, more: &Amounts) {
    more.iter().for_each(|(name, amount)| *total.entry(name.clone()).or_default() += *amount);
}

fn raise(most: &mut Amounts, other: &Amounts) {
    for (name, amount) in other {
        most.entry(name.clone()).and_modify(|most| *most = (*amount).max(*most)).or_insert(*amount);
    }
}

fn is_hugepages(name: &str) -> bool {
    name.starts_with("hugepages-")
}

fn is_extended(name: &str) -> bool {
    name.contains('/') && !name.contains("kubernetes.io/") && !name.starts_with("requests.")
}

fn grace_ends(metadata: &Metadata) -> Option<Timestamp> {
    let deleted: Timestamp = metadata.deletion_timestamp.as_ref()?.parse().ok()?;
    deleted.checked_add(SignedDuration::from_secs(metadata.deletion_grace_period_seconds?)).ok()
}

fn scopes(pod: &Pod) -> [(&'static str, Vec<String>); 6] {
    let flag = |holds: bool| holds.then(String::new).into_iter().collect();
    let (terminating, best_effort) =
        (pod.spec.active_deadline_seconds.is_some(), pod.status.qos_class == "BestEffort");
    let priority = Some(pod.spec.priority_class_name.clone()).filter(|name| !name.is_empty());
    [
        ("Terminating", flag(terminating)),
        ("NotTerminating", flag(!terminating)),
        ("BestEffort", flag(best_effort)),
        ("NotBestEffort", flag(!best_effort)),
        ("CrossNamespacePodAffinity", flag(crosses_namespaces(&pod.spec.affinity))),
        ("PriorityClass", priority.into_iter().collect()),
    ]
}

fn crosses_namespaces(affinity: &Affinity) -> bool {
    macro_rules! terms {
        ($rules:expr) => {
            $rules.iter().flat_map(|rules| {
                let preferred = rules.preferred_during_scheduling_ignored_during_execution.iter().flatten();
                let required = rules.required_during_scheduling_ignored_during_execution.iter().flatten();
                required.chain(preferred.map(|weighted| &weighted.pod_affinity_term))
            })
        };
    }
    let mut terms = terms!(affinity.pod_affinity).chain(terms!(affinity.pod_anti_affinity));
    terms.any(|term| {
        term.namespace_selector.is_some() || term.namespaces.as_ref().is_some_and(|names| !names.is_empty())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn usage(minor: u32, yaml: &str, now: &str) -> Usage {
        Pods { minor }.usage_of(
            &serde_saphyr::from_str(&yaml.replace("CPU", "resources: {requests: {cpu")).unwrap(),
            now.parse().unwrap(),
        )
    }

    #[test]
    fn cpu_is_counted_as_the_scheduler_would() {
        let resizing = "spec: {containers: [{name: a, CPU: 4}}}]}\nstatus: {containerStatuses: [{name: a, CPU: 1}}, allocatedResources: {cpu: 2}}]";
        let infeasible =
            format!("{resizing}, conditions: [{{type: PodResizePending, reason: Infeasible}}]}}");
        for (minor, pod, cpu) in [
            (34, "spec: {containers: [{CPU: 1}}}, {CPU: 2}}}], overhead: {cpu: 1}}", 4),
            (
                34,
                "spec: {containers: [{CPU: 1}}}], initContainers: [{CPU: 3}}}, {restartPolicy: Always, CPU: 1}}}]}",
                3,
            ),
            (
                34,
                "spec: {containers: [{CPU: 1}}}], initContainers: [{restartPolicy: Always, CPU: 1}}}, {CPU: 3}}}]}",
                4,
            ),
            (34, "spec: {containers: [{CPU: 1}}}], CPU: 5}}}", 5),
            (34, "{spec: {containers: [{CPU: 1}}}]}, status: {phase: Failed}}", 0),
            (34, &format!("{resizing}}}"), 4),
            (34, &infeasible, 2),
            (32, &infeasible, 4),
        ] {
            assert_eq!(usage(minor, pod, "2026-01-01T00:00:00Z").amount("requests.cpu"), cpu.into(), "{pod}");
        }
    }

    #[test]
    fn a_pod_stops_counting_when_its_grace_period_is_over() {
        let pod = "metadata: {deletionTimestamp: '2026-01-01T00:00:00Z', deletionGracePeriodSeconds: 30}";
        let (during, after) =
            (usage(34, pod, "2026-01-01T00:00:30Z"), usage(34, pod, "2026-01-01T00:00:31Z"));
        assert_eq!(
            (during.amount("pods"), during.changes_at),
            (1.into(), "2026-01-01T00:00:30Z".parse().ok())
        );
        assert_eq!(
            (after.amount("pods"), after.amount("count/pods"), after.changes_at),
            (0.into(), 1.into(), None)
        );
    }
}
