//! Keeps the webhook configuration as narrow as the rules and quotas allow.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::{ByteString, api::admissionregistration::v1::ValidatingWebhookConfiguration};
use kube::{
    Api,
    api::{Patch, PatchParams, PostParams},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::Reserver;
use crate::{
    connection::{ResourceName, Served, explain},
    operator::{Enforcement, MANAGER, rules::Rule, state::OperatorState},
    quota::Usage,
    server::tls::Identity,
};

const LOOK: Duration = Duration::from_millis(500);
/// The configuration is written again this often, which mends it if someone has changed it.
const REASSERT: Duration = Duration::from_secs(30);

/// CEL that is true when a write changes something that a rule may read. One that only touches
/// finalizers never reaches the webhook, and so passes while that is down.
fn changes_content(reads_owners: bool) -> String {
    let mut tests = vec![
        "oldObject == null || size(object) != size(oldObject)".to_owned(),
        "object.exists(k, k != 'metadata' && (!(k in oldObject) || object[k] != oldObject[k]))"
            .into(),
    ];
    for field in ["labels", "annotations"]
        .into_iter()
        .chain(reads_owners.then_some("ownerReferences"))
    {
        let [new, old] = ["object", "oldObject"].map(|side| format!("{side}.metadata.{field}"));
        tests.push(format!(
            "has({new}) != has({old}) || (has({new}) && {new} != {old})"
        ));
    }
    tests.join(" || ")
}

/// How the API server reaches the webhook.
pub(in crate::operator) enum Address {
    /// The chart's Service. The chart then owns the configuration, and it is only ever patched.
    Service,
    Url(String),
}

pub(in crate::operator) struct Registration {
    pub instance: String,
    pub namespace: String,
    pub address: Address,
    pub identity: Arc<Identity>,
    /// The rules that the stored configuration enforces, or why it could not be written.
    pub outcome: Mutex<Result<Vec<Arc<Rule>>, String>>,
}

impl Registration {
    /// Yields after the answer of `covers` may have changed.
    pub fn changes(&self) -> futures::stream::BoxStream<'static, ()> {
        let looks = futures::stream::repeat(LOOK);
        Box::pin(futures::stream::select(
            self.identity.changes(),
            futures::StreamExt::then(looks, sleep),
        ))
    }

    pub fn covers(&self, rule: &Arc<Rule>) -> Result<bool, String> {
        self.outcome
            .lock()
            .as_ref()
            .map(|rules| rules.iter().any(|known| Arc::ptr_eq(known, rule)))
            .map_err(String::clone)
    }

    pub async fn run(self: Arc<Self>, fleet: Arc<OperatorState>, desk: Arc<Reserver>) {
        let mut written = None::<(Value, Instant)>;
        let mut listeners = Vec::<(Arc<Rule>, AbortOnDropHandle<()>)>::new();
        loop {
            sleep(LOOK).await;
            let Ok(rules) = fleet.rules() else { continue };
            let rules: Vec<Arc<Rule>> = rules.enforcing().cloned().collect();
            listeners.retain(|(known, _)| rules.iter().any(|rule| Arc::ptr_eq(rule, known)));
            for rule in &rules {
                if let Some(view) = fleet
                    .local
                    .accountant
                    .view(&rule.evaluator())
                    .filter(|_| !listeners.iter().any(|(known, _)| Arc::ptr_eq(rule, known)))
                {
                    listeners.push((
                        rule.clone(),
                        AbortOnDropHandle::new(tokio::spawn(desk.clone().note_deletes(view))),
                    ));
                }
            }
            let (token, quotas) = (self.identity.token(), fleet.local.accountant.quotas());
            // Without the quotas, the stored configuration is better than an empty one.
            if quotas.status().state.is_failed() && quotas.count() == 0 {
                *self.outcome.lock() = Err(format!("resourcequotas is {}", quotas.status()));
                continue;
            }
            let Some(webhooks) = fleet
                .leadership
                .is_leader()
                .then(|| self.webhooks(&fleet, &rules, &token))
                .flatten()
            else {
                written = None;
                continue;
            };
            if written
                .as_ref()
                .is_none_or(|(known, at)| *known != webhooks || at.elapsed() > REASSERT)
            {
                let write = timeout(REASSERT, self.write(&fleet, &webhooks));
                let Some(result) = fleet.leadership.while_leading(write).await else {
                    continue;
                };
                if let Err(cause) =
                    result.unwrap_or_else(|_| Err("the API server is silent".into()))
                {
                    // A refusal may quote the path.
                    let cause = format!(
                        "cannot write the webhook configuration: {}",
                        cause.replace(&token, "TOKEN")
                    );
                    if std::mem::replace(&mut *self.outcome.lock(), Err(cause.clone()))
                        .err()
                        .as_ref()
                        != Some(&cause)
                    {
                        tracing::warn!("{cause}");
                    }
                    sleep(4 * LOOK).await;
                    continue;
                }
                written = Some((webhooks, Instant::now()));
            }
            self.identity.mark_registered(token);
            *self.outcome.lock() = Ok(rules);
        }
    }

    /// `None` while too little is known: a replica that has just started must not drop what it has not seen yet.
    fn webhooks(&self, fleet: &OperatorState, rules: &[Arc<Rule>], token: &str) -> Option<Value> {
        let (accountant, mut webhooks) = (&fleet.local.accountant, Vec::new());
        let is_settled = |state: crate::cache::State| state.is_ready() || state.is_failed();
        if fleet.check_started().is_err() {
            return None;
        }
        let state = accountant.quotas().status().state;
        if !is_settled(state) || (state.is_failed() && !accountant.quotas().has_settled()) {
            return None;
        }
        let mut targets =
            BTreeMap::<&ResourceName, (Arc<Served>, BTreeMap<String, Enforcement>)>::new();
        for namespace in accountant
            .quotas()
            .namespaces()
            .into_iter()
            .filter(|name| *name != self.namespace && name != "kube-system")
        {
            let quotas = accountant.limits(&namespace);
            if quotas.is_empty() {
                return None;
            }
            let is_limited = |rule: &&Arc<Rule>| {
                quotas.iter().any(|quota| {
                    quota.hard.contains_key(&rule.key) && quota.covers(&Usage::default())
                })
            };
            for rule in rules.iter().filter(is_limited) {
                let view = accountant.view(&rule.evaluator())?;
                match view.served() {
                    None if !is_settled(view.status().state) => return None,
                    Some(served) if served.namespaced && view.status_in(&namespace).is_some() => {
                        let level = targets
                            .entry(&rule.resource)
                            .or_insert((served, BTreeMap::new()))
                            .1
                            .entry(namespace.clone())
                            .or_default();
                        *level = rule.enforcement.max(*level);
                    }
                    _ => {}
                }
            }
        }
        for (served, levels) in targets.values() {
            let reads_owners = rules
                .iter()
                .any(|rule| rule.resource == served.name && rule.reads_owners());
            for level in [Enforcement::Deny, Enforcement::Warn] {
                let namespaces: BTreeSet<_> = levels
                    .iter()
                    .filter(|(_, here)| **here == level)
                    .map(|(name, _)| &**name)
                    .collect();
                webhooks.extend(
                    (!namespaces.is_empty())
                        .then(|| self.webhook(served, level, &namespaces, token, reads_owners)),
                );
            }
        }
        Some(webhooks.into())
    }

    fn webhook(
        &self,
        served: &Served,
        level: Enforcement,
        namespaces: &BTreeSet<&str>,
        token: &str,
        reads_owners: bool,
    ) -> Value {
        let (path, plural) = (format!("/validate/{token}"), served.name.plural());
        let mut client = match &self.address {
            Address::Service => {
                json!({"service": {"namespace": self.namespace, "name": self.instance, "path": path, "port": 443}})
            }
            Address::Url(url) => json!({"url": format!("{}{path}", url.trim_end_matches('/'))}),
        };
        client["caBundle"] = json!(ByteString(self.identity.authorities()));
        let mut resources = vec![plural.to_owned()];
        resources.extend(served.scalable.then(|| format!("{plural}/scale")));
        if served.name.as_str() == "pods" {
            resources.extend(["pods/resize", "pods/ephemeralcontainers"].map(String::from));
        }
        let label = if served.name.as_str().len() <= 200 {
            served.name.to_string()
        } else {
            format!("{:.32x}", Sha256::digest(served.name.as_str()))
        };
        json!({
            "name": format!("{label}.{}.watchkeeper.dev", if level == Enforcement::Deny { "deny" } else { "warn" }),
            "clientConfig": client,
            "rules": [{
                "operations": ["CREATE", "UPDATE"],
                "apiGroups": [served.name.group()],
                // With matchPolicy Equivalent, every version arrives as the one that is counted.
                "apiVersions": [served.version],
                "resources": resources,
                "scope": "Namespaced",
            }],
            "matchPolicy": "Equivalent",
            "namespaceSelector": {"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "In", "values": namespaces}]},
            "matchConditions": [{"name": "changes-content", "expression": changes_content(reads_owners)}],
            "failurePolicy": if level == Enforcement::Deny { "Fail" } else { "Ignore" },
            "sideEffects": "NoneOnDryRun",
            "timeoutSeconds": 10,
            "admissionReviewVersions": ["v1"],
        })
    }

    async fn write(&self, fleet: &OperatorState, webhooks: &Value) -> Result<(), String> {
        let (api, name) = (
            Api::<ValidatingWebhookConfiguration>::all(fleet.local.cluster.client()),
            format!("{}.{}", self.instance, self.namespace),
        );
        let (body, manager) = (
            json!({"metadata": {"name": name}, "webhooks": webhooks}),
            Some(MANAGER.to_owned()),
        );
        // A merge patch cannot create, so an uninstalled configuration stays away.
        let written = match api
            .patch(
                &name,
                &PatchParams {
                    field_manager: manager.clone(),
                    ..PatchParams::default()
                },
                &Patch::Merge(&body),
            )
            .await
        {
            Err(kube::Error::Api(status))
                if status.is_not_found() && matches!(self.address, Address::Url(_)) =>
            {
                let configuration =
                    serde_json::from_value(body).map_err(|error| error.to_string())?;
                api.create(
                    &PostParams {
                        field_manager: manager,
                        ..PostParams::default()
                    },
                    &configuration,
                )
                .await
            }
            patched => patched,
        };
        written.map(drop).map_err(|error| explain(&error))
    }
}
