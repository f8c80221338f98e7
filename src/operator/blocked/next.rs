//! The objects that a workload would create next, as quota would see them: after the API server's
//! defaults and a LimitRange's, and with what was injected into its newest pod.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::wish::Wish;
use crate::{
    cache::Entry,
    cluster::items,
    connection::{ResourceName, Served},
    quota::{Census, Quantity},
};

const CONTAINERS: [&str; 2] = ["initContainers", "containers"];

/// What else is in a workload's namespace.
pub(in crate::operator) struct Surroundings {
    /// `None` if they cannot be read.
    pub(super) limit_ranges: Option<Vec<Value>>,
    pods: Vec<Entry>,
    claims: Vec<Entry>,
}

impl Surroundings {
    /// The keys by which a census has the pods and the claims.
    pub const KEYS: [&str; 2] = ["count/pods", "persistentvolumeclaims"];

    /// Pods and claims that cannot be read are taken not to be there.
    pub fn new(census: &Census, limit_ranges: Option<Vec<Entry>>) -> Self {
        let [pods, claims] = Self::KEYS.map(|key| {
            let charges = census.charges(key).into_iter().flatten();
            charges.map(|charge| charge.object.clone()).collect()
        });
        let decode = |all: Vec<Entry>| all.iter().map(|one| one.to_value().ok()).collect();
        Self {
            limit_ranges: limit_ranges.and_then(decode),
            pods,
            claims,
        }
    }
}

impl Wish {
    pub(super) fn next_objects(&self, around: &Surroundings) -> Vec<(Served, Value)> {
        let mut objects = Vec::new();
        match self.workload.served().kind.as_str() {
            "Deployment" => objects.push(self.object("apps", "ReplicaSet", &json!({}))),
            "StatefulSet" => objects.extend(self.missing_claims(around)),
            _ => {}
        }
        let (served, mut pod) = self.object("", "Pod", &self.spec["template"]);
        let related = around
            .pods
            .iter()
            .filter(|pod| self.controls(pod) || self.succeeds(pod));
        let sibling = related.max_by_key(|pod| (self.controls(pod), pod.created()));
        let sibling = sibling
            .and_then(|pod| pod.to_value().ok())
            .unwrap_or_default();
        let limit_ranges = around.limit_ranges.as_deref().unwrap_or_default();
        complete(&mut pod, &sibling["spec"], limit_ranges);
        objects.push((served, pod));
        objects
    }

    fn controls(&self, pod: &Entry) -> bool {
        let controller = pod.controller();
        controller.is_some_and(|owner| owner.uid == self.workload.uid())
    }

    /// Whether a pod is of an earlier ReplicaSet of the same Deployment, as its name tells.
    fn succeeds(&self, pod: &Entry) -> bool {
        let (Some(deployment), Some(set)) = (self.workload.controller(), pod.controller()) else {
            return false;
        };
        let hash = pod.label("pod-template-hash").unwrap_or_default();
        set.name == format!("{}-{hash}", deployment.name)
    }

    /// The claims of a StatefulSet's first missing pod that do not exist yet.
    fn missing_claims(&self, around: &Surroundings) -> Vec<(Served, Value)> {
        let set = self.workload.name();
        let pods = BTreeSet::from_iter(around.pods.iter().map(Entry::name));
        let mut ordinal = self.spec["ordinals"]["start"].as_i64().unwrap_or(0);
        while pods.contains(format!("{set}-{ordinal}").as_str()) {
            ordinal += 1;
        }
        let mut missing = Vec::new();
        for template in items(&self.spec["volumeClaimTemplates"]) {
            let name = template["metadata"]["name"].as_str().unwrap_or_default();
            let stored = |ordinal: i64| {
                let name = format!("{name}-{set}-{ordinal}");
                around.claims.iter().find(|claim| claim.name() == name)
            };
            if stored(ordinal).is_some() {
                continue;
            }
            let (served, mut claim) = self.object("", "PersistentVolumeClaim", template);
            // It will get the default class, as the one before it has.
            if let Some(Ok(before)) = stored(ordinal - 1).map(Entry::to_value) {
                fill_in(&mut claim["spec"], "storageClassName", &before["spec"]);
            }
            missing.push((served, claim));
        }
        missing
    }

    fn object(&self, group: &str, kind: &str, template: &Value) -> (Served, Value) {
        let singular = kind.to_lowercase();
        let served = Served {
            name: ResourceName::new(group, &format!("{singular}s")),
            version: "v1".into(),
            kind: kind.into(),
            singular,
            short_names: Vec::new(),
            namespaced: true,
            watchable: true,
            scalable: false,
        };
        let fields = |name: &str| template[name].as_object().cloned().unwrap_or_default();
        let mut object = json!({"metadata": fields("metadata"), "spec": fields("spec")});
        object["metadata"]["name"] = self.workload.name().into();
        object["metadata"]["namespace"] = self.workload.namespace().into();
        (served, object)
    }
}

/// Does to a pod what happens before quota sees it. `sibling` is the spec of a stored one.
fn complete(pod: &mut Value, sibling: &Value, limit_ranges: &[Value]) {
    let spec = &mut pod["spec"];
    for field in ["overhead", "priorityClassName"] {
        fill_in(spec, field, sibling);
    }
    let mut is_best_effort = !has_compute(&spec["resources"]);
    for field in CONTAINERS {
        let mut containers = items(&spec[field]).to_vec();
        let is_own = |name: &Value| items(&spec[field]).iter().any(|own| own["name"] == *name);
        let stored = items(&sibling[field]);
        // If the sibling lacks one of ours, its others may be no more than that one's old name.
        if containers
            .iter()
            .all(|own| stored.iter().any(|other| other["name"] == own["name"]))
        {
            containers.extend(
                stored
                    .iter()
                    .filter(|other| !is_own(&other["name"]))
                    .cloned(),
            );
        }
        for container in containers.iter_mut().filter_map(Value::as_object_mut) {
            let resources = with_defaults(container.get("resources"), limit_ranges);
            is_best_effort &= !has_compute(&resources);
            container.insert("resources".into(), resources);
        }
        spec[field] = containers.into();
    }
    pod["status"] = json!({"qosClass": if is_best_effort { "BestEffort" } else { "Burstable" }});
}

fn with_defaults(resources: Option<&Value>, limit_ranges: &[Value]) -> Value {
    let stated = resources.unwrap_or(&Value::Null);
    let mut limits = vec![&stated["limits"]];
    // A request that is left out is first taken from the container's own limit.
    let mut requests = vec![&stated["requests"], &stated["limits"]];
    for range in limit_ranges {
        for item in items(&range["spec"]["limits"]) {
            if item["type"] == "Container" {
                limits.push(&item["default"]);
                requests.push(&item["defaultRequest"]);
            }
        }
    }
    json!({"requests": first_of_each(&requests), "limits": first_of_each(&limits)})
}

fn first_of_each(sources: &[&Value]) -> Map<String, Value> {
    let mut amounts = Map::new();
    for (name, amount) in sources.iter().filter_map(|one| one.as_object()).flatten() {
        amounts.entry(name).or_insert_with(|| amount.clone());
    }
    amounts
}

fn has_compute(resources: &Value) -> bool {
    let is_stated = |amount: &Value| {
        serde_json::from_value::<Quantity>(amount.clone())
            .is_ok_and(|amount| amount > Quantity::ZERO)
    };
    let sides = [&resources["requests"], &resources["limits"]];
    sides
        .iter()
        .any(|side| is_stated(&side["cpu"]) || is_stated(&side["memory"]))
}

/// `fields` has to be an object.
fn fill_in(fields: &mut Value, name: &str, source: &Value) {
    if fields.get(name).is_none() && !source[name].is_null() {
        fields[name] = source[name].clone();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn yaml(text: &str) -> Value {
        serde_saphyr::from_str(text).unwrap()
    }

    fn completed(spec: &str, sibling: &str, limit_range: &str) -> Value {
        let mut pod = json!({"spec": yaml(spec)});
        complete(&mut pod, &yaml(sibling), &[yaml(limit_range)]);
        pod
    }

    #[test]
    fn a_containers_own_limit_comes_before_a_default_request() {
        let range = "spec: {limits: [{type: Container, default: {memory: 1Gi}, defaultRequest: {cpu: 100m, memory: 64Mi}}]}";
        let pod = completed("containers: [resources: {limits: {cpu: 2}}]", "{}", range);
        let expected = "{requests: {cpu: 2, memory: 64Mi}, limits: {cpu: 2, memory: 1Gi}}";
        assert_eq!(pod["spec"]["containers"][0]["resources"], yaml(expected));
        assert_eq!(pod["status"]["qosClass"], "Burstable");
    }

    #[test]
    fn what_was_injected_into_a_sibling_is_expected_again() {
        let sibling = "{containers: [{name: app, image: old}, name: proxy], overhead: {cpu: 1}}";
        let pod = completed("containers: [name: app]", sibling, "{}");
        let names = items(&pod["spec"]["containers"])
            .iter()
            .map(|one| &one["name"]);
        assert_eq!(Vec::from_iter(names), ["app", "proxy"]);
        assert_eq!(pod["spec"]["containers"][0].get("image"), None);
        assert_eq!(pod["spec"]["overhead"], yaml("cpu: 1"));
        assert_eq!(pod["status"]["qosClass"], "BestEffort");
    }
}
