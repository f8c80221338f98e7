//! Pods: their keys and their scopes. [`compute`] adds up their containers.
//!
//! The structs here are our own, as k8s-openapi's version lacks fields that newer servers count by.

use k8s_openapi::{
    api::core::v1::Affinity,
    jiff::{SignedDuration, Timestamp},
};
use serde::Deserialize;

use super::{
    compute::{self, Container, Resources, Side},
    versions::Counting,
};
use crate::{
    BoxError,
    cache::Entry,
    connection::ResourceName,
    quota::{Evaluator, Usage, evaluators::extended::ClaimLink, values::limits::Amounts},
};

const COMPUTE: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];

pub(super) struct Pods {
    pub counting: Counting,
}

#[derive(Deserialize, Default)]
#[serde(default)]
pub(super) struct Pod {
    metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    deletion_timestamp: Option<String>,
    deletion_grace_period_seconds: Option<i64>,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    pub resources: Resources,
    pub overhead: Amounts,
    active_deadline_seconds: Option<i64>,
    priority_class_name: String,
    affinity: Affinity,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    phase: String,
    qos_class: String,
    pub conditions: Vec<Condition>,
    pub container_statuses: Vec<Container>,
    pub init_container_statuses: Vec<Container>,
    extended_resource_claim_status: Option<ExtendedResourceClaimStatus>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
pub(super) struct Condition {
    pub r#type: String,
    pub reason: String,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct ExtendedResourceClaimStatus {
    resource_claim_name: String,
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
            || self.counting.is_extended_key(key)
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
        if let Some(status) = &pod.status.extended_resource_claim_status {
            usage.claim_link = Some(
                ClaimLink::Names {
                    claim: status.resource_claim_name.clone(),
                }
                .into(),
            );
        }
        let grace_ends = grace_ends(&pod.metadata);
        if matches!(&*pod.status.phase, "Succeeded" | "Failed")
            || grace_ends.is_some_and(|end| now > end)
        {
            return usage;
        }
        usage.changes_at = grace_ends;
        usage.add("pods", 1);
        for (name, amount) in compute::total(pod, Side::Requests, self.counting.resize) {
            let has_short_key = COMPUTE.contains(&&*name) || is_hugepages(&name);
            if has_short_key || self.counting.is_extended(&name) {
                usage.add(format!("requests.{name}"), amount);
            }
            if has_short_key {
                usage.add(name, amount);
            }
        }
        for (name, amount) in compute::total(pod, Side::Limits, self.counting.resize) {
            if COMPUTE.contains(&&*name) {
                usage.add(format!("limits.{name}"), amount);
            }
        }
        usage
    }
}

pub(super) fn is_hugepages(name: &str) -> bool {
    name.starts_with("hugepages-")
}

fn grace_ends(metadata: &Metadata) -> Option<Timestamp> {
    let deleted: Timestamp = metadata.deletion_timestamp.as_ref()?.parse().ok()?;
    deleted
        .checked_add(SignedDuration::from_secs(
            metadata.deletion_grace_period_seconds?,
        ))
        .ok()
}

fn scopes(pod: &Pod) -> [(&'static str, Vec<String>); 6] {
    let flag = |holds: bool| holds.then(String::new).into_iter().collect();
    let (terminating, best_effort) = (
        pod.spec.active_deadline_seconds.is_some(),
        pod.status.qos_class == "BestEffort",
    );
    let priority = Some(pod.spec.priority_class_name.clone()).filter(|name| !name.is_empty());
    [
        ("Terminating", flag(terminating)),
        ("NotTerminating", flag(!terminating)),
        ("BestEffort", flag(best_effort)),
        ("NotBestEffort", flag(!best_effort)),
        (
            "CrossNamespacePodAffinity",
            flag(crosses_namespaces(&pod.spec.affinity)),
        ),
        ("PriorityClass", priority.into_iter().collect()),
    ]
}

fn crosses_namespaces(affinity: &Affinity) -> bool {
    macro_rules! terms {
        ($rules:expr) => {
            $rules.iter().flat_map(|rules| {
                let preferred = rules
                    .preferred_during_scheduling_ignored_during_execution
                    .iter()
                    .flatten();
                let required = rules
                    .required_during_scheduling_ignored_during_execution
                    .iter()
                    .flatten();
                required.chain(preferred.map(|weighted| &weighted.pod_affinity_term))
            })
        };
    }
    let mut terms = terms!(affinity.pod_affinity).chain(terms!(affinity.pod_anti_affinity));
    terms.any(|term| {
        term.namespace_selector.is_some()
            || term
                .namespaces
                .as_ref()
                .is_some_and(|names| !names.is_empty())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn usage(minor: u32, yaml: &str, now: &str) -> Usage {
        Pods {
            counting: Counting::of(minor),
        }
        .usage_of(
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
            (
                34,
                "spec: {containers: [{CPU: 1}}}, {CPU: 2}}}], overhead: {cpu: 1}}",
                4,
            ),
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
            (
                34,
                "{spec: {containers: [{CPU: 1}}}]}, status: {phase: Failed}}",
                0,
            ),
            (34, &format!("{resizing}}}"), 4),
            (34, &infeasible, 2),
            (32, &infeasible, 4),
        ] {
            assert_eq!(
                usage(minor, pod, "2026-01-01T00:00:00Z").amount("requests.cpu"),
                cpu.into(),
                "{pod}"
            );
        }
    }

    #[test]
    fn cpu_that_moves_between_containers_counts_twice_before_1_37() {
        let pod = "spec: {containers: [{name: a, CPU: 3}}}, {name: b, CPU: 1}}}]}
status: {containerStatuses: [{name: a, CPU: 1}}}, {name: b, CPU: 3}}}]}";
        let cpu = |minor| usage(minor, pod, "2026-01-01T00:00:00Z").amount("requests.cpu");
        assert_eq!(
            [32, 33, 36, 37, 38].map(cpu),
            [4, 6, 6, 4, 4].map(Into::into)
        );
    }

    #[test]
    fn the_status_of_a_plain_init_container_counts_from_1_37() {
        let pod = "spec: {initContainers: [{name: a, CPU: 1}}}]}\nstatus: {initContainerStatuses: [{name: a, CPU: 5}}}]}";
        let cpu = |minor| usage(minor, pod, "2026-01-01T00:00:00Z").amount("requests.cpu");
        assert_eq!([36, 37].map(cpu), [1, 5].map(Into::into));
    }

    #[test]
    fn a_pod_stops_counting_when_its_grace_period_is_over() {
        let pod =
            "metadata: {deletionTimestamp: '2026-01-01T00:00:00Z', deletionGracePeriodSeconds: 30}";
        let (during, after) = (
            usage(34, pod, "2026-01-01T00:00:30Z"),
            usage(34, pod, "2026-01-01T00:00:31Z"),
        );
        assert_eq!(
            (during.amount("pods"), during.changes_at),
            (1.into(), "2026-01-01T00:00:30Z".parse().ok())
        );
        assert_eq!(
            (
                after.amount("pods"),
                after.amount("count/pods"),
                after.changes_at
            ),
            (0.into(), 1.into(), None)
        );
    }
}
