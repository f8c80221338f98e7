//! Targets as the `webhooks` of a configuration, and back. Nothing here does I/O.

use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use kube::{Resource, core::Selector};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::targets::{ANY_VERSION, Target, Targets, Terms};
use crate::{
    cache::LabelSelector,
    connection::ResourceName,
    crds::{Enforcement, Exempt, FailurePolicy, QuotaRule, QuotaRuleSpec},
    operator::rules::{Active, Compiled},
    webhook::serving::Address,
};

/// Where the first release checks writes. Its replicas admit whatever they have no rule for, so this
/// stays registered only for rules that they are known to enforce.
pub(in crate::operator::admission) const FIRST_ROUTE: &str = "/validate/{token}";
/// Where writes are checked. The first release has no such route, and so cannot answer there.
pub(in crate::operator::admission) const WRITES_ROUTE: &str = "/rules/{revision}/validate/{token}";
/// Where QuotaRules themselves are checked.
pub(in crate::operator::admission) const RULES_ROUTE: &str = "/quotarules/validate/{token}";

/// A webhook's name is at most 253 bytes, with its suffix.
const MAX_LABEL_BYTES: usize = 200;
/// The API server refuses a whole configuration for one expression of more than 100,000 characters.
pub(super) const MAX_CONDITION_BYTES: usize = 90_000;

/// A resource has a webhook for each of these that some namespace has, named by the suffix.
const ALL_TERMS: [(Enforcement, FailurePolicy, &str); 4] = [
    (
        Enforcement::Deny,
        FailurePolicy::Fail,
        ".deny.watchkeeper.dev",
    ),
    (
        Enforcement::Deny,
        FailurePolicy::Ignore,
        ".deny-ignore.watchkeeper.dev",
    ),
    (
        Enforcement::Warn,
        FailurePolicy::Fail,
        ".warn-fail.watchkeeper.dev",
    ),
    (
        Enforcement::Warn,
        FailurePolicy::Ignore,
        ".warn.watchkeeper.dev",
    ),
];

/// What all replicas have in common.
pub(in crate::operator::admission) struct Installation {
    pub instance: String,
    pub namespace: String,
    pub address: Address,
    /// The labels of its own QuotaRules.
    pub selector: LabelSelector,
}

/// What the API server needs to make a call.
pub(super) struct Credentials {
    pub token: String,
    pub authorities: Vec<u8>,
}

impl Installation {
    /// The name of the ValidatingWebhookConfiguration.
    pub(super) fn configuration_name(&self) -> String {
        format!("{}.{}", self.instance, self.namespace)
    }

    /// The configuration's `webhooks`.
    pub(super) fn webhooks(
        &self,
        targets: &Targets,
        rules: &Compiled,
        credentials: &Credentials,
    ) -> Vec<Value> {
        let mut webhooks = Vec::new();
        for (resource, revision) in rules.revisions() {
            let Some(target) = targets.get(resource) else {
                continue;
            };
            let route = if rules.are_inherited(resource) {
                FIRST_ROUTE.into()
            } else {
                WRITES_ROUTE.replace("{revision}", revision)
            };
            let client = self.client_config(&route, credentials);
            let mut own: Vec<&Active> = rules.enforced().collect();
            own.retain(|active| active.rule.resource == *resource);
            let reads_owners = own.iter().any(|active| active.rule.reads_owners());
            let is_exempt = exemption(own.iter().map(|active| &active.spec));
            for mut webhook in webhooks_of(resource, target, reads_owners, &client) {
                let of_exempt = is_exempt
                    .as_deref()
                    .and_then(|is_exempt| split_off_exempt(&mut webhook, is_exempt));
                webhooks.push(webhook);
                webhooks.extend(of_exempt);
            }
        }
        webhooks.extend(self.webhook_of_rules(credentials));
        webhooks
    }

    /// It fails open, so that a rule can be mended or installed while the operator is down. `None`
    /// for a selector that compares numbers, which a configuration cannot express.
    fn webhook_of_rules(&self, credentials: &Credentials) -> Option<Value> {
        let selector = Selector::try_from(self.selector.clone()).ok()?;
        Some(json!({
            "name": "quotarules.watchkeeper.dev",
            "clientConfig": self.client_config(RULES_ROUTE, credentials),
            "rules": [{
                "operations": ["CREATE", "UPDATE"],
                "apiGroups": [QuotaRule::group(&())],
                "apiVersions": [QuotaRule::version(&())],
                "resources": [QuotaRule::plural(&())],
                "scope": "Cluster",
            }],
            "objectSelector": meta::LabelSelector::from(selector),
            // A rule that is broken already can still be labelled, and lose its finalizers.
            "matchConditions": [{
                "name": "changes-spec",
                "expression": "oldObject == null || object.spec != oldObject.spec",
            }],
            "failurePolicy": "Ignore",
            "sideEffects": "None",
            "timeoutSeconds": 5,
            "admissionReviewVersions": ["v1"],
        }))
    }

    pub(super) fn client_config(&self, route: &str, credentials: &Credentials) -> Value {
        let path = route.replace("{token}", &credentials.token);
        self.address.client_config(&path, &credentials.authorities)
    }
}

fn webhooks_of(
    resource: &ResourceName,
    target: &Target,
    reads_owners: bool,
    client: &Value,
) -> Vec<Value> {
    let mut webhooks = Vec::new();
    for (enforcement, failure_policy, suffix) in ALL_TERMS {
        let wanted = Terms {
            enforcement,
            failure_policy,
        };
        let namespaces: Vec<&String> = target
            .namespaces
            .iter()
            .filter(|(_, terms)| **terms == wanted)
            .map(|(name, _)| name)
            .collect();
        if namespaces.is_empty() {
            continue;
        }
        webhooks.push(json!({
            "name": format!("{}{suffix}", label(resource, MAX_LABEL_BYTES)),
            "clientConfig": client,
            "rules": operations(resource, &target.version),
            "matchPolicy": "Equivalent",
            "namespaceSelector": {"matchExpressions": [
                {"key": "kubernetes.io/metadata.name", "operator": "In", "values": namespaces},
            ]},
            "matchConditions": [{"name": "changes-content", "expression": changes_content(reads_owners)}],
            "failurePolicy": failure_policy,
            "sideEffects": "NoneOnDryRun",
            "timeoutSeconds": 10,
            "admissionReviewVersions": ["v1"],
        }));
    }
    webhooks
}

/// CEL that is true for the writers whom each rule that fails closed exempts by the same name.
/// `None` if there are none.
fn exemption<'a>(specs: impl Iterator<Item = &'a QuotaRuleSpec>) -> Option<String> {
    let mut closed = specs.filter(|spec| spec.failure_policy() == FailurePolicy::Fail);
    let mut common = closed.next()?.exempt.clone()?;
    for spec in closed {
        let exempt = spec.exempt.as_ref()?;
        common.users.retain(|user| exempt.users.contains(user));
        common.groups.retain(|group| exempt.groups.contains(group));
    }
    exemption_of(&common)
}

/// CEL that is true for these writers. `None` if there are none, or too many.
pub(super) fn exemption_of(exempt: &Exempt) -> Option<String> {
    // A list of strings in JSON is one in CEL.
    let mut tests = Vec::new();
    if !exempt.users.is_empty() {
        let users = json!(exempt.users);
        tests.push(format!(
            "has(request.userInfo.username) && request.userInfo.username in {users}"
        ));
    }
    if !exempt.groups.is_empty() {
        let groups = json!(exempt.groups);
        tests.push(format!(
            "has(request.userInfo.groups) && {groups}.exists(g, g in request.userInfo.groups)"
        ));
    }
    let expression = tests.join(" || ");
    if expression.is_empty() || expression.len() > MAX_CONDITION_BYTES {
        return None;
    }
    Some(expression)
}

/// Takes the exempt writers out of a webhook that fails closed, and returns one for them that fails
/// open. They are still counted, and an outage does not stop them.
pub(super) fn split_off_exempt(webhook: &mut Value, is_exempt: &str) -> Option<Value> {
    if webhook["failurePolicy"] != json!(FailurePolicy::Fail) {
        return None;
    }
    let mut open = webhook.clone();
    let name = webhook["name"].as_str()?.strip_suffix(".watchkeeper.dev")?;
    open["name"] = format!("{name}-exempt.watchkeeper.dev").into();
    open["failurePolicy"] = json!(FailurePolicy::Ignore);
    let only = json!({"name": "exempt", "expression": is_exempt});
    let others = json!({"name": "not-exempt", "expression": format!("!({is_exempt})")});
    open["matchConditions"].as_array_mut()?.push(only);
    webhook["matchConditions"].as_array_mut()?.push(others);
    Some(open)
}

/// A resource in a webhook's name.
pub(super) fn label(resource: &ResourceName, most_bytes: usize) -> String {
    let name = resource.as_str();
    // The API server would refuse the whole configuration for one name that is no DNS name.
    let is_label = |part: &str| !part.is_empty() && part.trim_matches('-') == part;
    if name.len() <= most_bytes && name.split('.').all(is_label) {
        name.into()
    } else {
        format!("{:.32x}", Sha256::digest(name))
    }
}

/// The writes of the resource, and of those of its subresources that can change a spec.
pub(super) fn operations(resource: &ResourceName, version: &str) -> Value {
    let rule = |version: &str, resources: &[&str]| {
        json!({
            "operations": ["CREATE", "UPDATE"],
            "apiGroups": [resource.group()],
            "apiVersions": [version],
            "resources": resources,
            "scope": "Namespaced",
        })
    };
    let plural = resource.plural();
    if resource.as_str() == "pods" {
        let all = [plural, "pods/resize", "pods/ephemeralcontainers"];
        return json!([rule(version, &all)]);
    }
    // With matchPolicy Equivalent, every version of the object arrives as the one that is counted.
    // A CRD may gain the scale subresource at any time and in any of its versions, and a Scale is
    // the same in all, so that is asked for whether it is served or not.
    let scale = format!("{plural}/scale");
    json!([rule(version, &[plural]), rule(ANY_VERSION, &[&scale])])
}

/// CEL that is true when a write changes something that a rule may read. One that only touches
/// finalizers never reaches the webhook, and so passes while that is down.
pub(super) fn changes_content(reads_owners: bool) -> String {
    let mut fields = vec!["labels", "annotations"];
    if reads_owners {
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

/// The targets in the `webhooks` that any release has stored. Other webhooks are passed over.
pub(super) fn targets_of(webhooks: &Value) -> Targets {
    let mut targets = Targets::new();
    for webhook in webhooks.as_array().into_iter().flatten() {
        let first = |field| webhook["rules"][0][field][0].as_str();
        let name = webhook["name"].as_str().unwrap_or_default();
        let terms = ALL_TERMS.iter().find(|(.., suffix)| name.ends_with(suffix));
        let values = &webhook["namespaceSelector"]["matchExpressions"][0]["values"];
        if let Some(&(enforcement, failure_policy, _)) = terms
            && let Some(group) = first("apiGroups")
            && let Some(version) = first("apiVersions")
            && let Some(plural) = first("resources")
            && let Some(namespaces) = values.as_array()
        {
            let resource = ResourceName::new(group, plural);
            let target = targets.entry(resource).or_insert_with(|| Target {
                version: version.into(),
                namespaces: Default::default(),
            });
            for namespace in namespaces.iter().filter_map(Value::as_str) {
                let terms = Terms {
                    enforcement,
                    failure_policy,
                };
                target.namespaces.insert(namespace.into(), terms);
            }
        }
    }
    targets
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exemption_under(rules: &[Value]) -> Option<String> {
        let spec = |fields: &Value| {
            let mut spec = fields.clone();
            spec["key"] = "x.io/k".into();
            spec["resource"] = "pods".into();
            serde_json::from_value(spec).unwrap()
        };
        exemption(rules.iter().map(spec).collect::<Vec<_>>().iter())
    }

    #[test]
    fn an_outage_spares_only_those_whom_every_rule_that_fails_closed_exempts() {
        let exempting = |users: &[&str]| json!({"enforcement": "Deny", "exempt": {"users": users}});
        let both = exempting(&["ann", "bob"]);
        let warning = json!({"enforcement": "Warn"});
        let common = exemption_under(&[both.clone(), exempting(&["bob"]), warning]).unwrap();
        assert!(common.ends_with(r#"in ["bob"]"#), "{common}");
        assert_eq!(exemption_under(&[both.clone(), exempting(&["cy"])]), None);
        assert_eq!(
            exemption_under(&[both, json!({"enforcement": "Deny"})]),
            None
        );
    }

    #[test]
    fn a_target_is_read_back_from_its_webhooks() {
        let namespaces = ALL_TERMS.map(|(enforcement, failure_policy, suffix)| {
            let terms = Terms {
                enforcement,
                failure_policy,
            };
            (format!("in{suffix}"), terms)
        });
        let target = Target {
            version: "v2".into(),
            namespaces: namespaces.into(),
        };
        for resource in [
            ResourceName::new("", "pods"),
            ResourceName::new("x.io", "things"),
        ] {
            let mut webhooks = webhooks_of(&resource, &target, false, &Value::Null);
            webhooks.extend([json!({"name": "foreign.deny.watchkeeper.dev"}), json!(1)]);
            let expected = Targets::from([(resource, target.clone())]);
            assert_eq!(targets_of(&webhooks.into()), expected);
        }
    }
}
