//! A Deployment with its ReplicaSets.

use std::ops::Range;

use serde_json::{Value, json};

use super::{fields::managed_by, metadata, random::Random, template::template};

pub struct Workload {
    pub number: usize,
    pub namespace: String,
    pub name: String,
    /// The pod-template-hash of the current ReplicaSet.
    pub hash: String,
    pub replica_set_uid: String,
    /// The numbers of its pods.
    pub pods: Range<usize>,
}

impl Workload {
    pub fn new(number: usize, namespace: &str, pods: Range<usize>) -> Self {
        let mut random = Random::new("workload", number);
        let name = format!("{}-{}-{number}", random.word(), random.word());
        let hash = random.suffix(10);
        let replica_set_uid = random.uid();
        Self {
            number,
            namespace: namespace.into(),
            name,
            hash,
            replica_set_uid,
            pods,
        }
    }

    pub fn template(&self) -> Value {
        template(&mut Random::new("template", self.number), &self.name)
    }

    /// The CPU that one pod requests.
    pub fn millicores(&self) -> usize {
        let template = self.template();
        let containers = template["spec"]["containers"]
            .as_array()
            .expect("a template has containers");
        let mut total = 0;
        for container in containers {
            let request = container["resources"]["requests"]["cpu"].as_str();
            let millicores = request.and_then(|cpu| cpu.strip_suffix('m')?.parse::<usize>().ok());
            total += millicores.expect("a container requests CPU in millicores");
        }
        total
    }

    /// The Deployment, its current ReplicaSet, and up to two from earlier rollouts.
    pub fn owners(&self, template: &Value) -> Vec<Value> {
        let mut random = Random::new("owners", self.number);
        let deployment = self.owner(
            &mut random,
            "Deployment",
            &self.name,
            template,
            self.pods.len(),
        );
        let reference = controller("Deployment", &self.name, &deployment["metadata"]["uid"]);
        let mut owners = vec![deployment];
        for age in 0..random.usize(1..=3) {
            let is_current = age == 0;
            let hash = if is_current {
                self.hash.clone()
            } else {
                random.suffix(10)
            };
            let replicas = if is_current { self.pods.len() } else { 0 };
            let mut set = self.owner(
                &mut random,
                "ReplicaSet",
                &format!("{}-{hash}", self.name),
                template,
                replicas,
            );
            set["metadata"]["ownerReferences"] = reference.clone();
            set["spec"]["template"]["metadata"]["labels"]["pod-template-hash"] = hash.into();
            owners.push(set);
        }
        owners[1]["metadata"]["uid"] = self.replica_set_uid.as_str().into();
        owners
    }

    fn owner(
        &self,
        random: &mut Random,
        kind: &str,
        name: &str,
        template: &Value,
        replicas: usize,
    ) -> Value {
        let mut owner = json!({
            "apiVersion": "apps/v1", "kind": kind, "metadata": metadata(random, &self.namespace, name),
            "spec": {
                "replicas": replicas, "selector": {"matchLabels": {"app": self.name}}, "template": template,
            },
            "status": {
                "observedGeneration": 1, "replicas": replicas, "readyReplicas": replicas,
                "availableReplicas": replicas,
            },
        });
        owner["metadata"]["generation"] = 1.into();
        owner["metadata"]["labels"] = template["metadata"]["labels"].clone();
        owner["metadata"]["annotations"] =
            json!({"deployment.kubernetes.io/revision": random.u8(1..).to_string()});
        owner["metadata"]["managedFields"] = json!([
            managed_by(
                "helm",
                &owner,
                &["metadata/labels", "metadata/annotations", "spec"]
            ),
            managed_by("kube-controller-manager", &owner, &["status"]),
        ]);
        owner
    }
}

pub fn controller(kind: &str, name: &str, uid: &Value) -> Value {
    json!([{
        "apiVersion": "apps/v1", "kind": kind, "name": name, "uid": uid,
        "controller": true, "blockOwnerDeletion": true,
    }])
}
