//! Objects that many tests need, and ways to arrange them.

use std::fmt::Display;

use super::*;

pub const SETS: &str = "followsets.watchkeeper.dev";
pub const RULES: &str = "quotarules.watchkeeper.dev";
pub const SHARED: &str = "sharedquotas.watchkeeper.dev";

pub const POD: &str = "spec: {containers: [{name: c, image: i}]}";
pub const SIZED_POD: &str =
    "spec: {containers: [{name: c, image: i, resources: {requests: {cpu: 250m, memory: 1Gi}}}]}";

/// The body of a Deployment, or of any of its like, whose pods have the label `app: NAME`.
pub const TEMPLATE: &str = "
spec:
  selector: {matchLabels: {app: NAME}}
  template: {metadata: {labels: {app: NAME}}, spec: {containers: [{name: c, image: i}]}}";

/// [`TEMPLATE`] for one name.
pub fn workload(name: &str) -> String {
    TEMPLATE.replace("NAME", name)
}

/// A controller reference to an object.
pub fn reference(owner: &Value) -> Value {
    json!({
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": owner["metadata"]["name"],
        "uid": owner["metadata"]["uid"],
        "controller": true,
    })
}

/// `body` with an owner reference.
pub fn under(reference: Value, body: &str) -> Value {
    let mut body = yaml(body);
    body["metadata"]["ownerReferences"] = json!([reference]);
    body
}

/// `body` with an object as its controller.
pub fn child_of(owner: &Value, body: &str) -> Value {
    under(reference(owner), body)
}

/// An RBAC rule from `VERBS:RESOURCE` or `VERBS:RESOURCE=NAME`.
fn rbac_rule(rule: &str) -> Value {
    let (rule, names) = match rule.split_once('=') {
        Some((rule, name)) => (rule, vec![name]),
        None => (rule, Vec::new()),
    };
    let (verbs, target) = rule.split_once(':').unwrap();
    let (resource, subresource) = target.split_at(target.find('/').unwrap_or(target.len()));
    let (plural, group) = resource.split_once('.').unwrap_or((resource, ""));
    json!({
        "apiGroups": [group],
        "resources": [format!("{plural}{subresource}")],
        "resourceNames": names,
        "verbs": verbs.split(',').collect::<Vec<_>>(),
    })
}

impl Admin {
    /// The manifest of a CRD named `KINDs.GROUP` with no schema, a status, and these further words:
    /// `Cluster`, `scale`, `v2`.
    pub fn definition(name: &str, options: &str) -> Value {
        let (plural, group) = name.split_once('.').unwrap();
        let kind = plural[..1].to_uppercase() + &plural[1..plural.len() - 1];
        let has = |word| words(options).contains(&word);
        let mut subresources = json!({"status": {}});
        if has("scale") {
            subresources["scale"] = json!({
                "specReplicasPath": ".spec.instances",
                "statusReplicasPath": ".status.instances",
            });
        }
        let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let version = |name, is_served| {
            json!({
                "name": name,
                "served": is_served,
                "storage": is_served,
                "schema": {"openAPIV3Schema": schema},
                "subresources": subresources,
            })
        };
        json!({"spec": {
            "group": group,
            "scope": if has("Cluster") { "Cluster" } else { "Namespaced" },
            "names": {"plural": plural, "kind": kind},
            "versions": [version("v1", !has("v2")), version("v2", has("v2"))],
        }})
    }

    /// Installs a [definition](Self::definition), and waits until it is served.
    pub async fn crd(&self, name: &str, options: &str) {
        self.put("crds", name, Self::definition(name, options))
            .await;
        self.api(name).await;
    }

    /// Sets the rules of the ServiceAccount named like this namespace, here or everywhere. Each is
    /// `VERBS:RESOURCE`, as in `get,list:deployments.apps/scale`, and may end in `=NAME`.
    pub async fn grant(&self, everywhere: bool, rules: &[&str]) {
        let kind = if everywhere { "ClusterRole" } else { "Role" };
        let name = &self.namespace;
        let rules: Vec<Value> = rules.iter().map(|rule| rbac_rule(rule)).collect();
        self.put(kind, name, json!({"rules": rules})).await;
        let binding = json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": name}],
        });
        self.put(&format!("{kind}Binding"), name, binding).await;
    }

    /// A token of the ServiceAccount named like this namespace.
    pub async fn token(&self, plane: &ControlPlane, audiences: &[&str]) -> String {
        let name = &self.namespace;
        self.put("serviceaccounts", name, "{}").await;
        plane.token_of(name, name, audiences).await.unwrap()
    }

    /// Moves etcd's revision on, with writes to a Secret.
    pub async fn write_revisions(&self, count: usize) {
        for _ in 0..count {
            let body = json!({"stringData": {"n": fastrand::u64(..).to_string()}});
            self.put("secrets", "filler", body).await;
        }
    }

    /// The Deployment `web` and its ReplicaSet `web-1`, which is returned.
    pub async fn replica_set(&self) -> Value {
        let deployment = self.put("deployments", "web", workload("web")).await;
        self.put(
            "replicasets",
            "web-1",
            child_of(&deployment, &workload("web")),
        )
        .await
    }

    /// Sets the limits of the quota named `q`, as in `pods: 3, cpu: 2`.
    pub async fn limit(&self, hard: &str) {
        self.put("resourcequotas", "q", format!("spec: {{hard: {{{hard}}}}}"))
            .await;
    }

    /// Writes usage into the status of the quota named `q`.
    pub async fn record(&self, used: &str) {
        self.merge(
            "resourcequotas",
            "q/status",
            format!("status: {{used: {{{used}}}}}"),
        )
        .await;
    }

    /// A FollowSet, QuotaRule or SharedQuota for the operator that lives in this namespace.
    pub async fn declare(&self, resource: &str, name: &str, spec: impl Display) {
        let body = json!({
            "metadata": {"labels": {"test": self.namespace}},
            "spec": yaml(&spec.to_string()),
        });
        self.put(&format!("{resource}.watchkeeper.dev"), name, body)
            .await;
    }

    /// Declares a FollowSet of this namespace and named like it, with fields as in `owners: {}`.
    pub async fn declare_here(&self, fields: &str) {
        let mut spec = yaml(&format!("{{{fields}}}"));
        spec["namespaces"] = json!({"include": [self.namespace]});
        self.declare("followsets", &self.namespace, spec).await;
    }

    /// Declares a FollowSet of the quotas in some namespaces, and waits until it has synced.
    pub async fn follow_quotas(&self, name: &str, pattern: &str, quota: &str) {
        let spec = json!({"namespaces": {"include": [pattern]}, "quota": yaml(quota)});
        self.declare("followsets", name, spec).await;
        self.set_is(name, "Synced").await;
    }

    /// Sets limits that include `pods`, and waits until admission enforces them.
    pub async fn enforce(&self, hard: &str) {
        self.limit(hard).await;
        self.comes_to_use("pods", "0").await;
        // Admission reads quotas through a cache of its own, and nothing shows how far that is.
        tokio::time::sleep(seconds(2)).await;
    }
}
