//! Whether a workload wants more than it has, by its own spec and status.

use serde_json::Value;

use crate::{cache::Entry, cluster::items, connection::ResourceName};

/// A workload whose controller is trying to create something.
pub(in crate::operator) struct Wish {
    pub workload: Entry,
    pub(super) spec: Value,
}

/// A Deployment's pods, with those of a rollout's surge, are wanted by its ReplicaSets.
pub(in crate::operator) fn workload_resources() -> [ResourceName; 6] {
    [
        ("apps", "daemonsets"),
        ("apps", "deployments"),
        ("apps", "replicasets"),
        ("apps", "statefulsets"),
        ("batch", "jobs"),
        ("", "replicationcontrollers"),
    ]
    .map(|(group, plural)| ResourceName::new(group, plural))
}

impl Wish {
    pub fn of(workload: &Entry) -> Option<Self> {
        if workload.is_deleting() {
            return None;
        }
        let mut object = workload.to_value().ok()?;
        let is_wanting = wants_more(&workload.served().kind, &object["spec"], &object["status"]);
        is_wanting.then(|| Self {
            workload: workload.clone(),
            spec: object["spec"].take(),
        })
    }
}

fn wants_more(kind: &str, spec: &Value, status: &Value) -> bool {
    let count = |field: &str| status[field].as_i64().unwrap_or(0);
    let conditions = || items(&status["conditions"]).iter();
    match kind {
        "Deployment" => conditions().any(|found| found["reason"] == "ReplicaSetCreateError"),
        "DaemonSet" => {
            let surge = &spec["updateStrategy"]["rollingUpdate"]["maxSurge"];
            let surges = !surge.is_null() && *surge != 0 && *surge != "0%";
            let present = match surges {
                true => count("updatedNumberScheduled"),
                false => count("currentNumberScheduled"),
            };
            present < count("desiredNumberScheduled")
        }
        "Job" => {
            let ends = ["Complete", "Failed", "FailureTarget", "SuccessCriteriaMet"];
            let is_end = |found: &Value| ends.iter().any(|end| found["type"] == *end);
            let has_ended = conditions().any(|found| is_end(found) && found["status"] == "True");
            let parallelism = spec["parallelism"].as_i64().unwrap_or(1);
            let wanted = match spec["completions"].as_i64() {
                Some(completions) => {
                    parallelism.min(completions.saturating_sub(count("succeeded")))
                }
                // Its first success ends a work queue.
                None if count("succeeded") > 0 => 0,
                None => parallelism,
            };
            !has_ended && spec["suspend"] != true && count("active") < wanted
        }
        _ => count("replicas") < spec["replicas"].as_i64().unwrap_or(1),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_is_asked_in_its_own_terms() {
        let surging = "{updateStrategy: {rollingUpdate: {maxSurge: 1}}}";
        let outdated =
            "{desiredNumberScheduled: 2, currentNumberScheduled: 2, updatedNumberScheduled: 1}";
        for (kind, spec, status, is_wanting) in [
            ("ReplicaSet", "{replicas: 3}", "{replicas: 2}", true),
            ("ReplicaSet", "{replicas: 0}", "{}", false),
            ("StatefulSet", "{replicas: 2}", "{replicas: 2}", false),
            ("Deployment", "{replicas: 3}", "{replicas: 2}", false),
            (
                "Deployment",
                "{}",
                "conditions: [reason: ReplicaSetCreateError]",
                true,
            ),
            ("DaemonSet", "{}", "{desiredNumberScheduled: 1}", true),
            ("DaemonSet", "{}", outdated, false),
            ("DaemonSet", surging, outdated, true),
            (
                "Job",
                "{parallelism: 3, completions: 5}",
                "{active: 2, succeeded: 2}",
                true,
            ),
            (
                "Job",
                "{parallelism: 3, completions: 5}",
                "{active: 2, succeeded: 3}",
                false,
            ),
            (
                "Job",
                "{parallelism: 3}",
                "{active: 1, succeeded: 1}",
                false,
            ),
            ("Job", "{suspend: true}", "{}", false),
            (
                "Job",
                "{}",
                "conditions: [{type: Failed, status: 'True'}]",
                false,
            ),
        ] {
            let parsed = [spec, status].map(|text| serde_saphyr::from_str::<Value>(text).unwrap());
            let answer = wants_more(kind, &parsed[0], &parsed[1]);
            assert_eq!(answer, is_wanting, "{kind} {spec} {status}");
        }
    }
}
