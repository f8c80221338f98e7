//! The webhooks to register: as narrow as the rules and quotas allow. Nothing here does I/O.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::ByteString;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{
    cache::State,
    connection::{ResourceName, Served},
    operator::{Enforcement, rules::Rule},
    quota::{Accountant, Limits, Usage},
};

/// A webhook's name is at most 253 bytes, with its suffix.
const MAX_LABEL_BYTES: usize = 200;

/// How the API server reaches the webhook.
pub(in crate::operator) enum Address {
    /// The chart's Service. The chart then owns the configuration, and it is only ever patched.
    Service,
    Url(String),
}

/// What all replicas have in common.
pub(super) struct Installation {
    pub instance: String,
    pub namespace: String,
    pub address: Address,
}

/// The writes of one resource that have to be checked.
pub(super) struct Target {
    served: Arc<Served>,
    reads_owners: bool,
    /// Each with the strictest rule that is limited there.
    namespaces: BTreeMap<String, Enforcement>,
}

impl Installation {
    /// The name of the ValidatingWebhookConfiguration.
    pub fn configuration_name(&self) -> String {
        format!("{}.{}", self.instance, self.namespace)
    }

    /// `None` while too little is known: a replica that has just started must not drop what it has
    /// not seen yet.
    pub fn targets(&self, accountant: &Accountant, rules: &[Arc<Rule>]) -> Option<Vec<Target>> {
        let state = accountant.quotas().status().state;
        if !is_settled(state) || (state.is_failed() && !accountant.quotas().has_settled()) {
            return None;
        }
        let mut targets = BTreeMap::<&ResourceName, Target>::new();
        for namespace in accountant.quotas().namespaces() {
            // A webhook that is down must not keep itself or the cluster from coming back.
            if namespace == self.namespace || namespace == "kube-system" {
                continue;
            }
            let quotas = accountant.limits(&namespace);
            // The accountant has not caught up with its view.
            if quotas.is_empty() {
                return None;
            }
            for rule in rules.iter().filter(|rule| is_limited(rule, &quotas)) {
                let view = accountant.view(&rule.evaluator())?;
                let served = match view.served() {
                    None if !is_settled(view.status().state) => return None,
                    Some(served) if served.namespaced && view.status_in(&namespace).is_some() => {
                        served
                    }
                    _ => continue,
                };
                let target = targets
                    .entry(&rule.resource)
                    .or_insert_with(|| Target::new(served, rules));
                let strictest = target.namespaces.entry(namespace.clone()).or_default();
                *strictest = rule.enforcement.max(*strictest);
            }
        }
        Some(targets.into_values().collect())
    }

    /// The configuration's `webhooks`. `Deny` fails closed and `Warn` open, so each has its own.
    pub fn webhooks(&self, targets: &[Target], token: &str, authorities: Vec<u8>) -> Value {
        let client = self.client_config(token, authorities);
        let mut webhooks = Vec::new();
        for target in targets {
            for enforcement in [Enforcement::Deny, Enforcement::Warn] {
                webhooks.extend(target.webhook(enforcement, &client));
            }
        }
        webhooks.into()
    }

    fn client_config(&self, token: &str, authorities: Vec<u8>) -> Value {
        let path = format!("/validate/{token}");
        let bundle = ByteString(authorities);
        match &self.address {
            Address::Service => json!({
                "service": {"namespace": self.namespace, "name": self.instance, "path": path, "port": 443},
                "caBundle": bundle,
            }),
            Address::Url(url) => json!({
                "url": format!("{}{path}", url.trim_end_matches('/')),
                "caBundle": bundle,
            }),
        }
    }
}

fn is_settled(state: State) -> bool {
    state.is_ready() || state.is_failed()
}

/// A quota with scopes counts nothing for a rule's key.
fn is_limited(rule: &Rule, quotas: &[Arc<Limits>]) -> bool {
    quotas
        .iter()
        .any(|quota| quota.hard.contains_key(&rule.key) && quota.covers(&Usage::default()))
}

impl Target {
    fn new(served: Arc<Served>, rules: &[Arc<Rule>]) -> Self {
        let reads_owners = rules
            .iter()
            .any(|rule| rule.resource == served.name && rule.reads_owners());
        Self {
            served,
            reads_owners,
            namespaces: BTreeMap::new(),
        }
    }

    /// `None` if no namespace has this enforcement.
    fn webhook(&self, enforcement: Enforcement, client: &Value) -> Option<Value> {
        let namespaces: Vec<&String> = self
            .namespaces
            .iter()
            .filter(|(_, strictest)| **strictest == enforcement)
            .map(|(name, _)| name)
            .collect();
        if namespaces.is_empty() {
            return None;
        }
        let denies = enforcement == Enforcement::Deny;
        let suffix = if denies { "deny" } else { "warn" };
        Some(json!({
            "name": format!("{}.{suffix}.watchkeeper.dev", self.label()),
            "clientConfig": client,
            "rules": [{
                "operations": ["CREATE", "UPDATE"],
                "apiGroups": [self.served.name.group()],
                // With matchPolicy Equivalent, every version arrives as the one that is counted.
                "apiVersions": [self.served.version],
                "resources": self.resources(),
                "scope": "Namespaced",
            }],
            "matchPolicy": "Equivalent",
            "namespaceSelector": {"matchExpressions": [
                {"key": "kubernetes.io/metadata.name", "operator": "In", "values": namespaces},
            ]},
            "matchConditions": [{"name": "changes-content", "expression": self.changes_content()}],
            "failurePolicy": if denies { "Fail" } else { "Ignore" },
            "sideEffects": "NoneOnDryRun",
            "timeoutSeconds": 10,
            "admissionReviewVersions": ["v1"],
        }))
    }

    fn label(&self) -> String {
        let name = self.served.name.as_str();
        if name.len() <= MAX_LABEL_BYTES {
            name.into()
        } else {
            format!("{:.32x}", Sha256::digest(name))
        }
    }

    /// The resource, and those of its subresources that can change a spec.
    fn resources(&self) -> Vec<String> {
        let plural = self.served.name.plural();
        let mut resources = vec![plural.to_owned()];
        if self.served.scalable {
            resources.push(format!("{plural}/scale"));
        }
        if self.served.name.as_str() == "pods" {
            resources.extend(["pods/resize", "pods/ephemeralcontainers"].map(String::from));
        }
        resources
    }

    /// CEL that is true when a write changes something that a rule may read. One that only touches
    /// finalizers never reaches the webhook, and so passes while that is down.
    fn changes_content(&self) -> String {
        let mut fields = vec!["labels", "annotations"];
        if self.reads_owners {
            fields.push("ownerReferences");
        }
        let mut tests = vec![
            "oldObject == null || size(object) != size(oldObject)".to_owned(),
            "object.exists(k, k != 'metadata' && (!(k in oldObject) || object[k] != oldObject[k]))"
                .into(),
        ];
        for field in fields {
            let new = format!("object.metadata.{field}");
            let old = format!("oldObject.metadata.{field}");
            tests.push(format!(
                "has({new}) != has({old}) || (has({new}) && {new} != {old})"
            ));
        }
        tests.join(" || ")
    }
}
